// The token meter: asks the server what the draft costs, and draws the answer with its fixes.
import { post } from "./api.js";
import { showChat } from "./chat.js";
import { fill, h, number, paint } from "./dom.js";
import { changeDraft } from "./draft.js";
import { t } from "./i18n.js";
import { latest } from "./pacing.js";
import { changeSettings } from "./settings.js";
import { isBusy, on, state, update } from "./state.js";
import { fixText, noticeText, tokens } from "./wording.js";

const FIXES_SHOWN = 2; // of different kinds; the others are a click away

const question = () => ({ chat: state.chat.id, draft: state.draft, settings: state.settings });

/** Resolves once `state.budget` is the price of the draft as it stands. */
export const measure = latest(async () => {
  const asked = question();
  const budget = state.model.context
    ? await post("meter", asked).catch((error) => ({ error: error.message, unreachable: error.unreachable }))
    : null;
  if (asked.chat === state.chat.id) update({ budget });
});

export const canFit = () =>
  Boolean(state.budget?.context) && !state.budget.excess && !state.budget.notices.some((notice) => notice.blocks);

export function meter() {
  const stack = h(".stack", { role: "meter", "aria-label": t("Context used"), "aria-valuemin": 0, "aria-valuenow": 0 });
  const parts = h("span.parts.muted");
  const total = h("span.total");
  const notes = h(".notes", { "aria-live": "polite" });
  let noted;
  on("draft settings model", measure);
  on("budget problems replies", () => {
    const budget = state.budget?.context ? state.budget : null;
    drawStack(stack, budget);
    drawFigures(parts, total, budget);
    const wanted = JSON.stringify([
      state.problems,
      state.budget?.error,
      budget?.notices,
      budget?.excess,
      budget?.fixes,
      isBusy(),
    ]);
    if (wanted !== noted) fill(notes, problems(), budget?.excess > 0 && excess(budget), budget?.notices.map(notice));
    noted = wanted;
  });
  return { stack, parts, total, notes };
}

function drawStack(stack, budget) {
  if (!budget) return fill(stack);
  const used = budget.prompt_tokens + budget.reply_tokens;
  const whole = Math.max(used, budget.context);
  const part = (kind, count, name) =>
    h(`span.${kind}`, { style: `flex-grow:${count}`, title: `${name}: ${tokens(count, budget.exact)}` });
  stack.setAttribute("aria-valuemax", budget.context);
  stack.setAttribute("aria-valuenow", Math.min(used, budget.context));
  stack.setAttribute(
    "aria-valuetext",
    t("{used} of {context} tokens", { used: number(used), context: number(budget.context) }),
  );
  stack.classList.toggle("crowded", budget.images.length > 24);
  fill(
    stack,
    part("text", budget.text_tokens, t("Text")),
    budget.images.map((image) =>
      paint(part("image", image.total_tokens, t("Image {n}", { n: image.number })), image.number),
    ),
    part("reply-room", budget.reply_tokens, t("Kept for the reply")),
    used < whole && part("free", whole - used, t("Free")),
    budget.excess > 0 && h("i.limit", { style: `left:${(100 * budget.context) / whole}%` }),
  );
}

function drawFigures(parts, total, budget) {
  total.classList.toggle("over", budget?.excess > 0);
  if (!budget) return [parts, total].forEach((element) => fill(element));
  const { prompt_tokens: prompt, text_tokens: text, reply_tokens: reply, context, exact } = budget;
  fill(
    parts,
    t("Text {text} · images {images} · reply {reply}", {
      text: number(text),
      images: number(prompt - text),
      reply: number(reply),
    }),
  );
  fill(
    total,
    !exact && h("span.tag", { title: t("This server does not give an exact count.") }, t("Estimate")),
    `${exact ? "" : "≈ "}${number(prompt + reply)} / ${number(context)}`,
  );
}

function problems() {
  const dismiss = (text) => update({ problems: state.problems.filter((other) => other !== text) });
  const error = state.budget?.error;
  return [
    state.problems.map((text) =>
      h(
        ".note.error",
        { role: "alert" },
        h("span", {}, text),
        h("button.btn", { onclick: () => dismiss(text) }, t("Dismiss")),
      ),
    ),
    error && !state.problems.includes(error) && h(".note.error", {}, h("span", {}, t(error))),
  ];
}

const notice = (one) => h(one.blocks ? ".note.error" : ".note.warn", {}, h("span", {}, noticeText(one)));

function excess({ excess: count, fixes }) {
  const button = (fix) =>
    h(
      fix.enough ? "button.btn.fix" : "button.btn.fix.partial",
      { title: !fix.enough && t("Not enough alone"), disabled: isBusy(), onclick: () => apply(fix) },
      `${fixText(fix)} (−${number(fix.saves)})`,
    );
  const kinds = fixes.filter((fix, index) => fixes.findIndex(({ kind }) => kind === fix.kind) === index);
  const first = kinds.slice(0, FIXES_SHOWN);
  const rest = fixes.filter((fix) => !first.includes(fix)).map(button);
  const more = h("button.btn.quiet", { onclick: () => (more.replaceWith(...rest), rest[0].focus()) }, t("More"));
  return h(
    ".note.error.excess",
    {},
    h("b", {}, t("{tokens} too many.", { tokens: tokens(count) })),
    first.map(button),
    rest.length > 0 && more,
    !fixes.length && h("span", {}, t("Shorten the text, or lower the reply limit.")),
  );
}

async function apply(fix) {
  if (fix.kind === "max_tokens") return changeSettings({ max_tokens: fix.value });
  const { chat, images } = await post("fix", { ...question(), fix });
  if (chat.id !== state.chat.id) return;
  changeDraft({
    images: state.draft.images.map((image) => ({ ...image, ...images.find(({ number }) => number === image.number) })),
  });
  showChat(chat);
}
