// Lays out the page and starts its parts.
import { get, url } from "./api.js";
import { acceptFiles } from "./attach.js";
import { followChat } from "./chat.js";
import { composer } from "./composer.js";
import { h, iconButton, reporting, root } from "./dom.js";
import { setLanguage, t } from "./i18n.js";
import { followModel, modelBanner, modelControls } from "./model.js";
import { settingsPanel } from "./settings.js";
import { sidebar } from "./sidebar.js";
import { emit, on, state } from "./state.js";
import { transcript } from "./transcript.js";

export async function start() {
  const page = root();
  try {
    const [{ app, model, settings }] = await Promise.all([get("state"), loadStyles()]);
    Object.assign(state, { app, model, settings });
    setLanguage(settings.language);
    await followChat();
  } catch (error) {
    return page.replaceChildren(h(".note.error.fatal", { role: "alert" }, error.message));
  }
  const chat = h("section", { id: "chat", "aria-label": t("Chat") }, transcript(), composer());
  const compare = h("section", { id: "compare", "aria-label": t("Compare many"), hidden: true });
  const header = h(
    "header",
    {},
    drawerButton("chats", "menu", t("Show chats")),
    tabs(chat, compare),
    modelControls(),
    drawerButton("settings", "sliders", t("Show settings")),
  );
  page.replaceChildren(
    sidebar(),
    h(".centre", {}, header, modelBanner(), chat, compare),
    settingsPanel(),
    h(".scrim", { onclick: () => openDrawer(null) }),
  );
  page.addEventListener(
    "keydown",
    (event) => event.key === "Escape" && !event.target.closest("dialog") && openDrawer(null),
  );
  on("opened", () => openDrawer(null));
  acceptFiles(chat);
  followModel();
  emit("model", "settings", "chats", "chat", "draft", "opened");
}

function loadStyles() {
  return new Promise((done) =>
    document.head.append(h("link", { rel: "stylesheet", href: url("style.css"), onload: done, onerror: done })),
  );
}

function tabs(chat, compare) {
  let mounted;
  const buttons = new Map(
    [chat, compare].map((section) => [section, h("button.tab", { onclick: () => show(section) }, section.ariaLabel)]),
  );
  async function show(chosen) {
    for (const [section, button] of buttons) {
      section.hidden = section !== chosen;
      button.setAttribute("aria-current", section === chosen);
    }
    if (chosen === compare) await (mounted ??= import("./compare.js").then((module) => module.mount(compare)));
  }
  on(
    "opened",
    reporting(() => show(chat)),
  );
  return h("nav.tabs", { "aria-label": t("Views") }, [...buttons.values()]);
}

/** On a narrow screen the side panels slide over the chat. */
function drawerButton(name, picture, label) {
  return iconButton(picture, label, () => openDrawer(name), {
    "data-opens": name,
    "aria-controls": name,
    "aria-expanded": false,
  });
}

function openDrawer(name) {
  const page = root();
  const before = page.dataset.drawer;
  if (!name && !before) return;
  page.dataset.drawer = name ?? "";
  page.querySelector(".centre").inert = Boolean(name);
  for (const button of page.querySelectorAll("[data-opens]"))
    button.setAttribute("aria-expanded", button.dataset.opens === name);
  page.querySelector(name ? `#${name} button` : `[data-opens=${before}]`).focus();
}

addEventListener("resize", () => innerWidth > 1180 && root() && openDrawer(null));
