// The list of chats: search, rename, delete, export and import.
import { get, post, postFile, url } from "./api.js";
import { changeChat, openChat } from "./chat.js";
import { composing, dialog, fill, h, icon, iconButton, number, reporting, toast } from "./dom.js";
import { language, t } from "./i18n.js";
import { latest } from "./pacing.js";
import { emit, isBusy, on, state, update } from "./state.js";

const PAGE = 60;
const DAY_MS = 86_400_000;

export function sidebar() {
  let limit = PAGE;
  const list = h(".chat-list");
  const refresh = reporting(
    latest(async () => {
      const chats = await get("chats", { query: search.value.trim(), limit: limit + 1 });
      if (list.querySelector("input")) return; // a chat is being renamed
      const more =
        chats.length > limit && h("button.btn.quiet", { onclick: () => ((limit += PAGE), refresh()) }, t("Show more"));
      const none =
        !chats.length &&
        h("p.muted", {}, search.value.trim() ? t("No chat matches.") : t("Your chats will be listed here."));
      fill(list, grouped(chats.slice(0, limit)), more, none);
    }),
  );
  const search = h("input.field", {
    type: "search",
    placeholder: t("Search chats"),
    "aria-label": t("Search chats"),
    oninput: () => ((limit = PAGE), refresh()),
  });
  const picker = h("input", {
    type: "file",
    id: "import-file",
    accept: ".zip",
    hidden: true,
    onchange: () => importArchive(picker),
  });
  on("chats opened", refresh);
  return h(
    "aside",
    { id: "chats", "aria-label": t("Chats") },
    h("h1", {}, "vlmchat"),
    h("button.btn.new-chat", { onclick: () => openChat(null) }, icon("plus"), t("New chat")),
    search,
    list,
    h(
      ".transfer",
      {},
      h("button.btn.quiet", { onclick: () => picker.click() }, icon("upload"), t("Import")),
      picker,
      h("a.btn.quiet", { href: url("export"), download: true }, icon("download"), t("Export all")),
    ),
    keeping(),
  );
}

function grouped(chats) {
  let last;
  return chats.map((chat) => {
    const heading = period(chat.updated * 1000);
    return [heading !== last && h("h2.caption", {}, (last = heading)), row(chat)];
  });
}

function period(time) {
  const days = Math.round((new Date().setHours(0, 0, 0, 0) - new Date(time).setHours(0, 0, 0, 0)) / DAY_MS);
  if (days < 7) return days < 1 ? t("Today") : days < 2 ? t("Yesterday") : t("Last 7 days");
  return new Date(time).toLocaleDateString(language(), { year: "numeric", month: "long" });
}

function row(chat) {
  const title = chat.title || t("Untitled");
  const action = (name, label, onclick) => iconButton(name, label, onclick, { "data-key": `${name}:${chat.id}` });
  const element = h(
    ".chat-row",
    { "aria-current": chat.id === state.chat.id },
    h(
      "button.title",
      { title, "data-key": chat.id, onclick: () => open(chat) },
      h("span", {}, title),
      chat.snippet && chat.snippet !== title && h("span.muted", {}, chat.snippet),
    ),
    h(
      ".row-actions",
      {},
      action("edit", t("Rename"), () => rename(chat, element)),
      action("download", t("Export"), () => offerExports(chat)),
      action("trash", t("Delete"), () => confirmDelete(chat, title)),
    ),
  );
  return element;
}

/** A search may have found its match on a branch that is not the one shown. */
async function open({ id, message }) {
  await openChat(id);
  if (message === null || state.chat.id !== id) return;
  if (!isBusy() && !state.chat.messages.some((shown) => shown.id === message)) await changeChat("branch", { message });
  update({ found: message });
}

function rename(chat, element) {
  let finished = false;
  async function finish(keep) {
    if (finished) return;
    finished = true;
    const title = input.value.trim();
    const changed = keep && title && title !== chat.title;
    const restored = row(changed ? { ...chat, title } : chat);
    const focused = document.activeElement === input;
    element.replaceWith(restored);
    if (focused) restored.firstChild.focus();
    if (changed) await post(`chats/${chat.id}/rename`, { title }).finally(() => emit("chats"));
  }
  const onkeydown = (event) => {
    if (composing(event) || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    event.stopPropagation();
    return finish(event.key === "Enter");
  };
  const input = h("input.field", {
    value: chat.title,
    maxlength: 200,
    "aria-label": t("Chat title"),
    onkeydown,
    onblur: () => finish(true),
  });
  fill(element, input);
  input.focus();
  input.select();
}

function offerExports(chat) {
  const link = (kind, name, about) =>
    h(
      "a.entry",
      { href: url(`chats/${chat.id}/export/${kind}`), download: true, onclick: () => box.close() },
      h("span.name", {}, name),
      h("span.muted", {}, about),
    );
  const box = dialog(
    t("Export this chat"),
    h(
      ".catalog",
      {},
      link("markdown", "Markdown", t("The text, for notes and editors")),
      link("html", t("Web page"), t("One file with the images, to share")),
      link("archive", t("Archive"), t("Every branch and image, to import again")),
    ),
  );
}

function confirmDelete(chat, title) {
  async function remove() {
    if (chat.id === state.chat.id) await openChat(null, { replace: true });
    await post(`chats/${chat.id}/delete`);
    box.close();
    emit("chats");
  }
  const box = dialog(
    t("Delete this chat?"),
    h("p", {}, t("“{title}” and the images that only it uses will be deleted for good.", { title })),
    h(
      ".dialog-actions",
      {},
      h("button.btn", { onclick: () => box.close() }, t("Cancel")),
      h("button.btn.danger", { onclick: remove }, t("Delete")),
    ),
  );
}

async function importArchive(picker) {
  const [file] = picker.files;
  picker.value = "";
  if (!file) return;
  const [id] = await postFile("import", file);
  await openChat(id ?? null);
  toast(t("Imported"));
}

function keeping() {
  const { shared, expiry_hours: hours, quota_bytes: quota } = state.app;
  return (
    shared &&
    h(
      "p.keeping",
      {},
      [
        t("This app is shared. Other visitors cannot see your chats."),
        hours && t("They are deleted {hours} hours after your last visit.", { hours: number(hours) }),
        quota && t("You can store up to {size} MiB.", { size: number(quota / 2 ** 20) }),
      ]
        .filter(Boolean)
        .join(" "),
    )
  );
}
