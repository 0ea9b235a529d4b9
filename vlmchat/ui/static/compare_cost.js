// What a batch will cost, and the button that starts or stops it.
import { post } from "./api.js";
import { command, many, request } from "./compare_state.js";
import { fill, h, number, paint } from "./dom.js";
import { t } from "./i18n.js";
import { latest } from "./pacing.js";
import { on } from "./state.js";
import { noticeText, tokens } from "./wording.js";

export function costPanel() {
  const stack = h(".stack", { role: "meter", "aria-label": t("Context used by one row"), "aria-valuemin": 0, "aria-valuenow": 0 });
  const [figures, notes] = [h(".many-figures"), h(".many-notes", { "aria-live": "polite" })];
  const button = h("button.btn.primary", { id: "compare-go", onclick: startOrStop });
  let cost = {};
  let priced; // the run's state at the last pricing, since finished rows need not be paid for again
  const price = latest(async () => {
    cost = await post("compare/price", request()).catch((error) => ({ error: error.message }));
    drawStack(stack, cost);
    fill(figures, cost.context && figuresOf(cost));
    fill(notes, notesOf(cost));
    drawButton(button, cost);
  });
  on("compare-form settings model", price);
  on("compare-run compare-images", () => {
    drawButton(button, cost);
    const stage = `${many.run?.id} ${many.run?.running}`;
    if (stage !== priced) price();
    priced = stage;
  });
  return h(".many-cost", {}, stack, h(".many-go", {}, figures, button), notes);
}

async function startOrStop({ currentTarget: button }) {
  if (many.run?.running) return command("stop");
  await command("start");
  button.closest(".many-cost").scrollIntoView({ block: "start" }); // the rows appear below it
}

function drawButton(button, cost) {
  const ready = many.form.text.trim() && !many.uploading && cost.missing > cost.too_large;
  button.disabled = !many.run?.running && !ready;
  fill(button, many.run?.running ? t("Stop") : cost.kept && cost.missing ? t("Continue") : t("Start"));
}

function drawStack(stack, { context, total, references, target, prompt_tokens: prompt, reply_tokens: reply }) {
  if (!total) return fill(stack);
  const images = [...references, target];
  const part = (kind, count) => h(`span.${kind}`, { style: `flex-grow:${count}` });
  const used = prompt + reply;
  stack.setAttribute("aria-valuemax", context);
  stack.setAttribute("aria-valuenow", Math.min(used, context));
  fill(stack, part("text", images.reduce((rest, count) => rest - count, prompt)), images.map((count, index) => paint(part("image", count), index + 1)),
    part("reply-room", reply), used < context ? part("free", context - used) : h("i.limit", { style: `left:${(100 * context) / used}%` }));
}

function figuresOf(cost) {
  if (!cost.total) return h("span.muted", {}, t("Add targets to see the cost"));
  const once = cost.references.reduce((sum, count) => sum + count, 0);
  const values = { once: number(once), row: number(cost.prompt_tokens - once), used: number(cost.prompt_tokens + cost.reply_tokens), context: number(cost.context) };
  const total = tokens(cost.total, cost.total_exact);
  return [
    h("b", {}, cost.missing ? (cost.kept ? t("{tokens} for the remaining {n}", { tokens: total, n: number(cost.missing) }) : t("{tokens} in all", { tokens: total }))
      : many.form.targets.some((target) => target.error) ? t("Every readable target has its answer") : t("Every target has its answer")),
    h("span.muted", {}, once > 0 && `${t("References {once}, once", values)} · `, t("Each row up to {row} · context {used} / {context}", values)),
  ];
}

function notesOf({ error, too_large: large, missing, kept, notices = [] }) {
  const note = (kind, text) => h(`.note.${kind}`, {}, h("span", {}, text));
  const replaces = missing > 0 && !kept && !many.run?.running && many.run?.rows.some((row) => !row.error);
  return [
    error && note("error", t(error)),
    large > 0 && note(large < missing ? "warn" : "error", t("Targets that do not fit the context: {n}. Lower the detail or the reply limit, or remove a reference.", { n: number(large) })),
    notices.map((notice) => note("warn", noticeText(notice))),
    replaces && h("p.muted", {}, t("Starting replaces the results below. Download them first to keep them.")),
  ];
}
