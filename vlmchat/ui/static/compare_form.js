// The Compare many tab's form: references, targets, the question, choices and detail.
import { imageUrl } from "./api.js";
import { addReferences, addTargets, applyList, named } from "./compare_files.js";
import { changeForm, many } from "./compare_state.js";
import { badge, fill, h, icon, iconButton, number, paint, segmented } from "./dom.js";
import { t } from "./i18n.js";
import { on, state } from "./state.js";

const SHOWN_TARGETS = 5;

/** A file that could not be read, or is no longer kept, shows an outline. */
export function preview({ digest, name }) {
  const onerror = ({ target }) => target.replaceWith(icon("image"));
  return h("span.many-preview", { title: name }, digest ? h("img", { src: imageUrl(digest), alt: "", loading: "lazy", onerror }) : icon("image"));
}

export const imageLists = () => h(".many-lists", {}, references(), targets());

function picker(id, label, take, attributes = {}) {
  function onchange() {
    const files = named(input.files);
    input.value = ""; // so that the same file can be picked again
    return take(files);
  }
  const input = h("input", { id, type: "file", hidden: true, onchange, ...attributes });
  return [input, h("button.btn", { onclick: () => input.click() }, label)];
}

function references() {
  const strip = h(".many-strip");
  const add = picker("compare-references", [icon("plus"), t("Reference")], addReferences, { multiple: true });
  function remove(image) {
    changeForm({ references: many.form.references.filter((other) => other !== image) });
    add[1].focus();
  }
  on("compare-images", () => fill(strip, many.form.references.map((image, index) =>
    h(".many-reference", {}, preview(image), badge(index + 1), iconButton("close", t("Remove {name}", { name: image.name }), () => remove(image)))),
    !many.form.references.length && h("p.muted", {}, t("Optional: what each target is compared with."))));
  return h(".many-references", { role: "group", "aria-label": t("References") }, h("h3.caption", {}, t("References")), strip, h(".many-buttons", {}, add));
}

function targets() {
  const [strip, mark, count] = [h(".many-strip"), h("span"), h("span.muted", { role: "status" })];
  const add = picker("compare-targets", [icon("plus"), t("Images")], addTargets, { multiple: true });
  const list = picker("compare-list", t("Use a CSV list"), ([{ file }]) => applyList(file));
  const clear = h("button.btn.quiet", { onclick: () => (changeForm({ targets: [] }), add[1].focus()) }, t("Remove all"));
  on("compare-images", () => {
    const { references, targets: all } = many.form;
    const unreadable = all.filter((image) => image.error).length;
    const more = all.length - SHOWN_TARGETS;
    fill(mark, paint(h("span.badge", {}, `@${references.length + 1}`), references.length + 1));
    fill(count, many.uploading ? t("Adding… {n} to go", { n: number(many.uploading) })
      : all.length > 0 && [all.length === 1 ? t("1 image") : t("{n} images", { n: number(all.length) }), unreadable > 0 && ` · ${t("{n} unreadable", { n: number(unreadable) })}`]);
    fill(strip, all.slice(0, more > 0 ? SHOWN_TARGETS - 1 : SHOWN_TARGETS).map(preview), more > 0 && h("span.many-preview.muted", {}, `+${number(more + 1)}`),
      !all.length && h("p.muted", {}, t("Drop images or a folder here. Each gets its own answer.")));
    clear.hidden = list[1].hidden = !all.length;
  });
  return h(".many-targets", { role: "group", "aria-label": t("Targets") }, h(".many-heading", {}, h("h3.caption", {}, t("Targets")), mark, count, clear), strip,
    h(".many-buttons", {}, add, picker("compare-folder", [icon("plus"), t("Folder")], addTargets, { webkitdirectory: true }), list));
}

export function questionFields() {
  const text = h("textarea.field", { id: "compare-question", rows: 2, "aria-describedby": "compare-hint", oninput: () => changeForm({ text: text.value }) }, many.form.text);
  const choices = h("input.field", { id: "compare-choices", value: many.form.choices, placeholder: t("For example: Yes, No"), "aria-describedby": "compare-choices-hint", oninput: () => changeForm({ choices: choices.value }) });
  const [hint, choicesHint, detail] = [h("p.muted", { id: "compare-hint" }), h("p.muted", { id: "compare-choices-hint" }), h(".many-detail")];
  on("compare-form model", () => {
    const count = many.form.references.length;
    const { unsupported, details = [] } = state.model;
    if (text.value !== many.form.text) text.value = many.form.text;
    text.placeholder = count ? t("Is @{n} the same coat as @1, apart from colour?", { n: count + 1 }) : t("Describe this image in one sentence.");
    fill(hint, count ? t("Name a reference by its number, such as @1. @{n} is each target in turn.", { n: count + 1 }) : t("@1 is each target in turn."));
    choices.disabled = Boolean(unsupported.choices) && !many.form.choices;
    fill(choicesHint, unsupported.choices ?? t("Each answer is then one of these, with its probability."));
    const levels = details.map((value) => ({ value, label: String(value), name: t("Detail {n}", { n: value }) }));
    fill(detail, h("span.many-label", {}, t("Detail")),
      segmented(t("Detail"), [{ value: null, label: t("Auto") }, ...levels], many.form.detail, (value) => changeForm({ detail: value }), { disabled: Boolean(unsupported.detail) }),
      h("p.muted", {}, unsupported.detail ?? t("The most tiles an image may use.")));
  });
  return h(".many-fields", {},
    h(".many-question", {}, h("label.many-label", { for: text.id }, t("Question")), text, hint),
    h("", {}, h("label.many-label", { for: choices.id }, t("Choices (optional)")), choices, choicesHint), detail);
}
