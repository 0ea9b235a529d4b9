// Opening and changing the chat on screen, and receiving its replies.
import { get, lines, post, refusal } from "./api.js";
import { reporting, toast } from "./dom.js";
import { addImages, changeDraft, contents, emptyDraft, finishDraft, followHistory, joined, saveDraft } from "./draft.js";
import { t } from "./i18n.js";
import { emit, isBusy, state, update } from "./state.js";

const WATCH_MS = 1000;
let opening = 0;
let watching;

const idInAddress = () => new URLSearchParams(location.hash.slice(1)).get("chat");
const addressOf = (id) => location.pathname + location.search + (id ? `#chat=${id}` : "");

/** Open the chat that the address names, and keep up with the address and with other windows. */
export async function followChat() {
  const open = () =>
    openChat(idInAddress(), { replace: true }).catch((error) =>
      error.status === 404 ? openChat(null, { replace: true }) : Promise.reject(error),
    );
  await open();
  addEventListener("hashchange", reporting(open));
  addEventListener("focus", () =>
    refreshChat().then(
      () => emit("chats"),
      () => {},
    ),
  );
}

/** Null opens the new chat. The browser's Back leads to the chat that was shown, unless this is to `replace` it. */
export async function openChat(id, { replace = false } = {}) {
  const turn = ++opening;
  await saveDraft();
  const { chat, draft } = await get("chat", { id });
  await saveDraft();
  if (turn !== opening) return;
  if (!replace && chat.id !== idInAddress()) window.history.pushState(null, "", addressOf(chat.id));
  Object.assign(state, { draft: { ...emptyDraft(), ...draft }, budget: null, problems: [] });
  showChat(chat);
  emit("budget", "problems", "opened");
}

/** Give a draft a chat of its own, so that it meets no other. `options` are those of `openChat`. */
export async function openInChat(draft, title, options) {
  const { id } = await post("chats", { title, draft });
  await openChat(id, options);
}

export function showChat(chat) {
  state.chat = chat;
  followHistory();
  window.history.replaceState(null, "", addressOf(chat.id));
  emit("chat", "draft");
  clearTimeout(watching);
  if (isBusy() && !state.replies.has(chat.id)) watch();
}

/** Look again soon at a reply that another window is receiving, or whose connection was lost. */
function watch() {
  watching = setTimeout(() => refreshChat().catch(watch), WATCH_MS);
}

async function refreshChat() {
  const before = state.chat;
  if (!before.id || state.replies.has(before.id)) return;
  const { chat } = await get("chat", { id: before.id }).catch((error) =>
    error.status === 404 ? {} : Promise.reject(error),
  );
  if (state.chat !== before || state.replies.has(before.id)) return;
  if (chat) return showChat(chat);
  const draft = joined(state.draft, state.draft.aside);
  await (draft.text || draft.images.length
    ? openInChat(draft, "", { replace: true })
    : openChat(null, { replace: true }));
  toast(t("This chat was deleted in another window. Your draft is kept."), { error: true });
}

/** Ask the server to change the chat on screen. */
export async function changeChat(action, body) {
  const chat = await post(`chats/${state.chat.id}/${action}`, body);
  if (chat.id === state.chat.id) showChat(chat);
}

export const send = () => receive("send", { draft: state.draft, after: state.chat.messages.at(-1)?.id }, state.draft);
export const retry = (message) => receive("retry", { message: message.id });
export const carryOn = (message) => receive("continue", { message: message.id });

export async function stop() {
  const reply = state.replies.get(state.chat.id);
  if (reply) Object.assign(reply, { stopping: true });
  emit("replies");
  if (reply?.begun !== false) await post(`chats/${state.chat.id}/stop`);
}

/** Follow one reply to its end, whichever chat is on screen meanwhile. `sent` is the draft that it answers. */
async function receive(action, body, sent) {
  if (isBusy()) return;
  let id = state.chat.id;
  const reply = { begun: false, stopping: false, place: 0, html: null };
  const shown = () => state.chat.id === id;
  state.replies.set(id, reply);
  update({ problems: [] });
  emit("replies");
  let last;
  try {
    await saveDraft();
    for await (last of lines(action, { ...body, chat: id, settings: state.settings })) {
      if (last.type === "start") {
        const here = shown();
        state.replies.delete(id);
        state.replies.set((id = last.chat.id), Object.assign(reply, { begun: true }));
        if (here) began(last.chat, sent);
        if (reply.stopping) await post(`chats/${id}/stop`);
        emit("chats");
      } else if (last.type === "progress") {
        Object.assign(reply, last);
        emit("replies");
      }
    }
    if (last?.type !== "end") throw refusal(t("The connection was lost. The reply is kept as far as it came."));
  } catch (error) {
    if (!error.expected) throw error;
    last = { error: error.message };
  } finally {
    state.replies.delete(id);
    emit("replies");
  }
  if (shown()) await ended(last);
  emit("chats");
}

function began(chat, sent) {
  state.chat = chat;
  if (sent) {
    // Anything added since Send was pressed belongs to the next message.
    const { text, images } = state.draft;
    const added = images.filter(({ number }) => !sent.images.some((image) => image.number === number));
    finishDraft();
    if (text !== sent.text)
      changeDraft({ text: state.draft.text + (text.startsWith(sent.text) ? text.slice(sent.text.length) : text) });
    if (added.length) addImages(added);
  }
  showChat(chat);
  emit("sent");
}

/** `draft` comes back when the model gave no reply and the turn was taken back. */
async function ended({ chat, draft, error }) {
  if (error) update({ problems: [error] });
  if (!chat) return refreshChat().catch(watch);
  state.chat = chat;
  if (draft)
    changeDraft(
      draft.editing
        ? { ...draft, aside: contents(state.draft) }
        : { ...draft, ...joined(draft, state.draft) },
    );
  showChat(chat);
}
