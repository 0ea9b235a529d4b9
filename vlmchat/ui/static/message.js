// One turn in the transcript, with what can be done to it.
import { boxesOf } from "./boxes.js";
import { carryOn, changeChat, retry } from "./chat.js";
import { copy, fill, h, iconButton, number, paint } from "./dom.js";
import { beginEdit } from "./draft.js";
import { t } from "./i18n.js";
import { withMentions } from "./mentions.js";
import { thumbnail } from "./picture.js";
import { openSeen } from "./seen.js";
import { changeSettings } from "./settings.js";
import { isBusy, sentImages, state } from "./state.js";
import { openViewer } from "./viewer.js";
import { noticeText, tokens } from "./wording.js";

const PENALTY_STEP = 0.15;
const sources = new WeakMap(); // a block of a reply -> its HTML as it came

export function drawMessage(message, last) {
  const mine = message.role === "user";
  return h(
    `article.message.${message.role}${message.left_out ? ".left-out" : ""}`,
    { "aria-label": mine ? t("You") : t("The model") },
    mine ? question(message) : answer(message, last),
  );
}

const action = (label, onclick) => h("button.btn.quiet", { onclick }, label);
/** These wait until the running reply has ended. */
const idleAction = (label, onclick, attributes = {}) =>
  h("button.btn.quiet.when-idle", { onclick: () => isBusy() || onclick(), ...attributes }, label);

function question(message) {
  const known = sentImages().filter(({ number: n }) => n <= message.last_image);
  const chip = ({ number: n }) =>
    paint(h("button.chip", { "data-image": n, "aria-label": t("Image {n}", { n }) }, String(n)), n);
  const picture = (image) =>
    thumbnail(image, { unseen: image.left_out || message.left_out, onclick: () => openViewer(image) });
  return [
    h(
      ".bubble",
      {},
      message.images.length > 0 && h(".pictures", {}, message.images.map(picture)),
      message.text && h(".said", {}, withMentions(message.text, known, chip)),
    ),
    h(
      ".actions",
      {},
      branches(message),
      message.text && action(t("Copy"), () => copy(message.text)),
      idleAction(t("Edit"), () => beginEdit(message)),
    ),
  ];
}

function answer(message, last) {
  const body = h(".reply");
  showHtml(body, message.html);
  if (message.running) return [body, h(".status", { role: "status" })];
  return [
    body,
    boxesOf(message),
    ending(message, last),
    message.info.notices?.map((notice) => h(".note.warn", {}, noticeText(notice))),
    h(
      ".actions",
      {},
      action(t("Copy"), () => copy(message.text)),
      idleAction(t("Retry"), () => retry(message)),
      branches(message),
      action(t("What the model saw"), () => openSeen(message)),
      figures(message.info),
    ),
  ];
}

/** Show how far the running reply has come. `reply` is absent when another window is receiving it. */
export function drawProgress(node, reply = {}) {
  if (reply.html != null) showHtml(node.querySelector(".reply"), reply.html, { growing: true });
  const status = node.querySelector(".status");
  const text = reply.stopping
    ? t("Stopping…")
    : reply.place
      ? t("Waiting for the model. You are number {n} in line.", { n: reply.place })
      : reply.loading
        ? t("Waiting for the model to load…")
        : node.querySelector(".reply").children.length
          ? ""
          : t("Reading…");
  if (status.textContent !== text) fill(status, text);
}

/** The server's renderer escapes everything. Blocks that have not changed stay, and so does a selection in them. */
function showHtml(body, html, { growing = false } = {}) {
  const template = document.createElement("template");
  template.innerHTML = html;
  const blocks = [...template.content.children];
  blocks.forEach((block, index) => {
    const old = body.children[index];
    const source = block.outerHTML;
    if (sources.get(old) === source) return;
    const shown = decorated(block);
    sources.set(shown, source);
    if (shown.matches("details")) shown.open = growing && Boolean(old?.open);
    if (old) old.replaceWith(shown);
    else body.append(shown);
  });
  while (body.children.length > blocks.length) body.lastElementChild.remove();
}

function decorated(block) {
  const holder = h("div", {}, block);
  for (const chip of holder.querySelectorAll(".chip")) paint(chip, +chip.dataset.image);
  for (const summary of holder.querySelectorAll(".thinking > summary")) fill(summary, t("Thinking"));
  for (const wide of holder.querySelectorAll("pre, table, math[display=block]")) {
    const code = wide.matches("pre");
    const frame = h(
      code ? ".code" : ".wide",
      { tabindex: code ? null : 0 },
      code && action(t("Copy code"), () => copy(wide.textContent)),
    );
    if (code) wide.tabIndex = 0;
    wide.replaceWith(frame);
    frame.append(wide);
  }
  return holder.firstChild;
}

function branches({ id, siblings, role }) {
  if (siblings.length < 2) return null;
  const at = siblings.indexOf(id);
  const flip = (name, label, to) =>
    iconButton(name, label, () => isBusy() || changeChat("branch", { message: siblings[to] }), {
      "aria-disabled": !(to in siblings),
      disabled: !(to in siblings),
      "data-key": `${role}:${siblings[0]}:${name}`,
    });
  return h(
    "span.branches.when-idle",
    {},
    flip("left", t("Previous version"), at - 1),
    `${at + 1} / ${siblings.length}`,
    flip("right", t("Next version"), at + 1),
  );
}

function ending(message, last) {
  const { finish_reason: finish, error } = message.info;
  const { unsupported } = state.model;
  const offer = (label, onclick, reason) => [
    h("button.btn.when-idle", { disabled: Boolean(reason), onclick: () => isBusy() || onclick() }, label),
    reason && h("p.reason", {}, reason),
  ];
  if (finish === "loop") {
    const penalty = Math.min(
      2,
      Math.round(100 * (Math.max(1, message.info.repetition_penalty ?? 1) + PENALTY_STEP)) / 100,
    );
    const again = () => {
      changeSettings({ repetition_penalty: Math.max(penalty, state.settings.repetition_penalty) });
      return retry(message);
    };
    return h(
      ".note.warn.ending",
      {},
      h("span", {}, t("Stopped, because the model was repeating itself.")),
      offer(t("Retry with repetition penalty {n}", { n: number(penalty, 2) }), again, unsupported.repetition_penalty),
    );
  }
  const why = {
    length: t("Cut off at the token limit."),
    cancelled: t("Stopped."),
    interrupted: t("Interrupted: the app closed during this reply."),
    error,
  }[finish];
  return (
    why &&
    h(
      finish === "error" ? ".note.error.ending" : ".note.ending",
      {},
      h("span", {}, why),
      last && message.text && offer(t("Continue"), () => carryOn(message), unsupported.continue),
    )
  );
}

function figures(info) {
  if (info.completion_tokens == null) return null;
  const ended = { stop: t("finished"), length: t("cut off"), loop: t("loop"), cancelled: t("stopped") }[
    info.finish_reason
  ];
  const seconds =
    info.first_token_s < 1 ? `${number(1000 * info.first_token_s)} ms` : `${number(info.first_token_s, 1)} s`;
  const parts = [
    tokens(info.completion_tokens),
    t("{cached} of {prompt} cached", { cached: number(info.cached_tokens), prompt: number(info.prompt_tokens) }),
    t("first token {time}", { time: seconds }),
    info.tokens_per_s > 0 && t("{n} tokens/s", { n: number(info.tokens_per_s, info.tokens_per_s < 10 ? 1 : 0) }),
    ended,
  ];
  return h(
    "span.figures",
    { title: info.model },
    parts
      .filter(Boolean)
      .flatMap((part) => ["\u00a0· ", h("span", {}, part)])
      .slice(1),
  );
}
