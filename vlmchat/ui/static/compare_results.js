// A batch's progress, warnings and rows.
import { imageUrl, url } from "./api.js";
import { openInChat } from "./chat.js";
import { naturally } from "./compare_files.js";
import { preview } from "./compare_form.js";
import { command, many } from "./compare_state.js";
import { bar, dialog, fill, h, icon, keepingFocus, number } from "./dom.js";
import { t } from "./i18n.js";
import { on } from "./state.js";
import { noticeText } from "./wording.js";

// Among choices, the order runs from the surest first choice to the surest last one.
const rank = (row, options) => options.indexOf(row.answer) + (row.answer === options[0] ? 1 - row.probability : row.probability) / 2;
const ORDERS = {
  file: (one, other) => naturally(one.file, other.file),
  answer: (one, other, options) => (options.length ? rank(one, options) - rank(other, options) : naturally(one.answer ?? "", other.answer ?? "")),
  probability: (one, other) => one.probability - other.probability,
};

export function results() {
  const [status, progress, notes, head, body] = [h("span.muted"), h(""), h(".many-notes", { "aria-live": "polite" }), h("tr"), h("tbody")];
  const forget = h("button.btn.quiet", { onclick: () => command("forget") }, t("Clear"));
  const save = (kind) => h("a.btn", { href: url(`compare/rows.${kind}`), download: true, "aria-label": t("Download {kind}", { kind: kind.toUpperCase() }) }, icon("download"), kind.toUpperCase());
  const element = h("section.many-results", { "aria-label": t("Results") },
    h(".many-heading", {}, h("h3", {}, t("Results")), status, h(".many-buttons", {}, forget, save("csv"), save("jsonl"))),
    progress, notes, h("table", {}, h("thead", {}, head), body));
  let sorting = null; // {key, sign}
  let drawn = { id: null };

  function heading(key, label) {
    const sign = sorting?.key === key ? sorting.sign : 0;
    const sort = () => {
      sorting = { key, sign: sign ? -sign : key === "probability" ? -1 : 1 };
      drawHead();
      drawRows();
    };
    return h(`th.many-${key}`, { scope: "col", "aria-sort": ["descending", null, "ascending"][sign + 1] }, h("button", { "data-key": key, onclick: sort }, label, icon("down")));
  }
  const unseen = (label) => h("th.many-narrow", { scope: "col" }, h("span.unseen", {}, label));
  const drawHead = () => fill(head, unseen(t("Picture")), heading("file", t("File")), heading("answer", t("Answer")),
    many.run.form.options.length > 0 && heading("probability", t("Probability")), unseen(t("Actions")));

  /** Rows already on the page stay there, so that thousands of them cost little and keep the focus. */
  function drawRows() {
    const { rows, form } = many.run;
    const failedLast = (one, other) => (sorting.key === "file" ? 0 : Boolean(one.error) - Boolean(other.error));
    const order = (one, other) => (sorting && (failedLast(one, other) || sorting.sign * ORDERS[sorting.key](one, other, form.options))) || one.place - other.place;
    keepingFocus(body, () => {
      let next = body.firstChild;
      for (const row of rows.toSorted(order)) {
        const line = (drawn.lines[row.place] ??= drawRow(row, form));
        if (line === next) next = next.nextSibling;
        else body.insertBefore(line, next);
      }
    });
  }

  on("compare-run", () => {
    const { run } = many;
    element.hidden = !run;
    if (!run) return;
    if (drawn.id !== run.id) {
      drawn = { id: run.id, lines: [] };
      fill(body);
      drawHead();
    }
    forget.hidden = run.running;
    fill(status, statusOf(run));
    fill(progress, run.running && bar(run.rows.length ? run.rows.length / run.form.targets.length : null, t("Progress")));
    const wanted = JSON.stringify([run.error, run.notices]);
    if (wanted !== drawn.notes) {
      drawn.notes = wanted;
      fill(notes, run.error && h(".note.error", {}, h("span", {}, run.error)),
        run.notices.length > 0 && h(".note.warn", {}, h("span", {}, run.notices.map(noticeText).join("\n"))));
    }
    drawRows();
  });
  return element;
}

function statusOf({ rows, form, running, seconds_left: left }) {
  const failed = rows.filter((row) => row.error).length;
  const waiting = rows.length < form.targets.length;
  return [
    t("{done} of {total}", { done: number(rows.length), total: number(form.targets.length) }),
    failed > 0 && t("{n} failed", { n: number(failed) }),
    waiting && !running && t("Stopped"),
    waiting && running && left != null && (left < 90 ? t("about {n} s left", { n: Math.ceil(left) }) : t("about {n} min left", { n: number(left / 60) })),
  ].filter(Boolean).join(" · ");
}

function drawRow(row, form) {
  const target = form.targets[row.place];
  const endings = { length: t("Cut off"), loop: t("Loop") };
  const images = [...form.references.map((image, index) => ({ ...image, detail: form.details[index] })), { ...target, detail: form.detail }];
  const open = () => openInChat({ text: form.text, images: images.map((image, index) => ({ ...image, number: index + 1 })) }, row.file);
  const control = (selector, key, label, onclick, ...children) => h(selector, { "data-key": `${key}:${row.place}`, "aria-label": label, onclick }, children);
  return h("tr", {},
    h("td.many-picture", {}, target.digest ? control("button", "view", t("View {name}", { name: row.file }), () => enlarge(images, row), preview(target)) : preview(target)),
    h("td.many-file", {}, row.file),
    h("td.many-answer", {}, row.answer, endings[row.finish_reason] && h("span.tag", {}, endings[row.finish_reason]), row.error && h("p.many-error", {}, row.error)),
    form.options.length > 0 && h("td.many-probability", {}, row.probability != null &&
      [`${number(100 * row.probability, 1)}%`, h(".bar", { "aria-hidden": true }, h("span", { style: `width:${100 * row.probability}%` }))]),
    h("td.many-open", {}, target.digest && control("button.btn.quiet", "open", `${t("Open in chat")}: ${row.file}`, open, t("Open in chat"))));
}

/** The target beside the references, to judge the answer by. */
function enlarge(images, row) {
  dialog(row.file, h(".many-large", {}, images.map((image) => h("img", { src: imageUrl(image.digest, "view"), alt: image.name }))),
    h("p.many-said", {}, row.answer ?? row.error));
}
