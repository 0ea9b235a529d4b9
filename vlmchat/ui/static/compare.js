// The Compare many tab: one question over many images.
import "./compare_chinese.js";
import { costPanel } from "./compare_cost.js";
import { acceptDrops } from "./compare_files.js";
import { imageLists, questionFields } from "./compare_form.js";
import { results } from "./compare_results.js";
import { restore } from "./compare_state.js";
import { h } from "./dom.js";
import { t } from "./i18n.js";
import { emit } from "./state.js";

export async function mount(container) {
  await restore();
  container.replaceChildren(h(".many", {},
    h(".many-intro", {}, h("h2", {}, t("One question, many images")),
      h("p.muted", {}, t("The model sees the references and one target at a time. The references are read only once."))),
    h(".many-form", {}, imageLists(), questionFields(), costPanel()),
    results()));
  acceptDrops(container);
  emit("compare-images", "compare-form", "compare-run");
}
