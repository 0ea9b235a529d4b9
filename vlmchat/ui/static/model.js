// The model's state: its name, loading, the sight check, and the picker.
import { get, post } from "./api.js";
import { bar, dialog, fill, gigabytes, h, icon, number } from "./dom.js";
import { t } from "./i18n.js";
import { on, state, update } from "./state.js";

const SETTLING_MS = 400;
const SETTLED_MS = 5000; // another window may switch the model
let timer;
let away = false;

const isLoading = () => !["ready", "failed"].includes(state.model.stage);

export function followModel() {
  clearTimeout(timer);
  timer = setTimeout(
    async () => {
      if (!document.hidden) await get("model").then(take, () => (away = true));
      followModel();
    },
    !away && (isLoading() || state.model.sight?.state === "running") ? SETTLING_MS : SETTLED_MS,
  );
}

/** When the server is back, the announcement makes the meter ask again. */
function take(model) {
  if (away || state.budget?.unreachable || JSON.stringify(model) !== JSON.stringify(state.model)) update({ model });
  away = false;
}

async function ask(path, body) {
  take(await post(path, body));
  followModel();
}

export function modelControls() {
  const element = h(".model-controls");
  on("model", () => {
    const { name, reason, notes = [], sight } = state.model;
    const short = h("span", {}, name ? name.split(/[\\/]/).filter(Boolean).at(-1) : t("No model"));
    const title = [name, reason, ...notes].filter(Boolean).join("\n");
    fill(
      element,
      sight && sightStatus(sight),
      state.app.can_switch
        ? h(
            "button.btn.model-name",
            {
              title,
              "aria-label": t("Model: {name}", { name: short.textContent }),
              "aria-haspopup": "dialog",
              "data-key": "model",
              onclick: openPicker,
            },
            short,
            icon("down"),
          )
        : h("span.model-name", { title }, short),
    );
  });
  return element;
}

function sightStatus({ state: outcome, detail }) {
  const text = { running: t("Checking sight…"), passed: t("Sight check passed"), failed: t("Sight check failed") }[
    outcome
  ];
  return h(`span.sight.${outcome}`, { role: "status", title: detail || text }, h("span", {}, text));
}

export function modelBanner() {
  const element = h(".banner");
  on("model", () => {
    const { name, stage, detail, fraction, reason, sight } = state.model;
    if (stage === "failed") {
      fill(
        element,
        h(
          ".note.error",
          { role: "alert" },
          h("span", {}, h("b", {}, t("The model did not load.")), " ", detail),
          h("button.btn", { onclick: () => ask("model/retry") }, t("Try again")),
          state.app.can_switch && h("button.btn", { onclick: openPicker }, t("Choose another model")),
        ),
      );
    } else if (isLoading()) {
      const doing =
        stage === "downloading"
          ? t("Downloading {name}", { name })
          : name
            ? t("Loading {name}", { name })
            : t("Choosing a model");
      const share = fraction == null ? "" : ` · ${number(100 * fraction)}%`;
      fill(
        element,
        h(
          ".note.loading",
          {},
          h(
            "span",
            {},
            h("b", {}, doing + share),
            " ",
            h("span.muted", {}, [detail, reason].filter(Boolean).join(" · ")),
          ),
          bar(fraction, doing),
        ),
      );
    } else {
      fill(
        element,
        sight?.state === "failed" &&
          h(
            ".note.warn",
            { role: "alert" },
            h(
              "span",
              {},
              h("b", {}, t("This model failed the sight check, so its answers may not follow your images.")),
              " ",
              sight.detail,
            ),
          ),
      );
    }
  });
  return element;
}

async function openPicker() {
  const choose = async (name) => {
    await ask("model", { name });
    box.close();
  };
  const list = h(".catalog", {}, bar(null, t("Loading")));
  const input = h("input.field", {
    id: "other-model",
    required: true,
    placeholder: "OpenGVLab/InternVL3-2B",
    autocomplete: "off",
    spellcheck: "false",
  });
  const other = h(
    "form.other-model",
    { onsubmit: (event) => (event.preventDefault(), choose(input.value)) },
    h("label.caption", { for: "other-model" }, t("Any Hub id or folder")),
    input,
    h("button.btn.primary", { type: "submit" }, t("Load")),
  );
  const box = dialog(t("Choose a model"), list, other);
  const { machine, entries } = await get("catalog");
  fill(
    list,
    h(
      "p.muted",
      {},
      t("This machine: {name}, {memory}. The chat is kept and priced again.", {
        name: machine.name,
        memory: gigabytes(machine.memory),
      }),
    ),
    entries.map(({ id, size, fits, slow }) =>
      h(
        "button.entry",
        { "aria-current": id === state.model.name, onclick: () => choose(id) },
        h("span.name", {}, id),
        h("span.muted", {}, gigabytes(size)),
        id === state.model.name
          ? h("span.tag", {}, t("In use"))
          : !fits
            ? h("span.tag.bad", {}, t("Too large"))
            : slow
              ? h("span.tag", {}, t("Fits, but slow on a CPU"))
              : h("span.tag.good", {}, t("Fits")),
      ),
    ),
  );
}
