// Building blocks. Strings always become text nodes, never markup.
import { language, t } from "./i18n.js";

// Each has a contrast of at least 4.5 with white lettering.
const COLOURS = [
  "#2563eb",
  "#0b8060",
  "#b45309",
  "#8b3fd9",
  "#c81e6b",
  "#0e7490",
  "#5b7c0a",
  "#5448d8",
  "#a21caf",
  "#8a6116",
];
const ICONS = {
  plus: "M12 5v14M5 12h14",
  minus: "M5 12h14",
  close: "M6 6l12 12M18 6L6 18",
  menu: "M4 7h16M4 12h16M4 17h16",
  sliders: "M4 7h9M17 7h3M15 4v6M4 17h3M11 17h9M9 14v6",
  down: "M6 9l6 6 6-6",
  left: "M15 6l-6 6 6 6",
  right: "M9 6l6 6-6 6",
  crop: "M7 3v14h14M3 7h14v14",
  edit: "M4 20l1-4L16 5l3 3L8 19zM14 7l3 3",
  trash: "M5 7h14M10 7V4h4v3M7 7l1 13h8l1-13",
  download: "M12 4v11M7 11l5 5 5-5M5 20h14",
  upload: "M12 16V5M7 9l5-5 5 5M5 20h14",
  image: "M4 5h16v14H4zM4 16l5-5 4 4 2-2 5 5M15.5 9h.01",
};

export const root = () => document.getElementById("vlmchat");
export const number = (value, digits = 0) =>
  value.toLocaleString(language(), { minimumFractionDigits: digits, maximumFractionDigits: digits });
export const gigabytes = (bytes) =>
  bytes < 2 ** 27 ? `${number(bytes / 2 ** 20)} MiB` : `${number(bytes / 2 ** 30, 1)} GiB`;

/** h("button.btn", {onclick, "aria-label": "…"}, ...children). Null and false are skipped everywhere. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  if (classes.length) element.className = classes.join(" ");
  if (tag === "button") element.type = "button";
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), reporting(value));
    else if (name.startsWith("aria-") && value != null) element.setAttribute(name, value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...present(children));
  return element;
}

/** Replace an element's children. Focus stays on the control that has the same `data-key`. */
export function fill(element, ...children) {
  keepingFocus(element, () => element.replaceChildren(...present(children)));
  return element;
}

export function keepingFocus(element, change) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  change();
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

const present = (children) =>
  children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");

/** A handler whose failure is shown to the user, at most until its next outcome. */
export function reporting(handler) {
  let shown;
  return async (...values) => {
    const earlier = shown;
    try {
      const result = await handler?.(...values);
      earlier?.remove();
      return result;
    } catch (error) {
      if (earlier?.textContent !== error.message) earlier?.remove();
      shown = toast(error.message, { error: true });
      if (!error.expected) console.error(error);
    }
  };
}

export function icon(name) {
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("icon");
  svg.appendChild(document.createElementNS(svg.namespaceURI, "path")).setAttribute("d", ICONS[name]);
  return svg;
}

export const iconButton = (name, label, onclick, attributes = {}) =>
  h("button.btn.quiet.square", { "aria-label": label, title: label, onclick, ...attributes }, icon(name));

/** Give an element the colour of image `n`, as `--image`. */
export function paint(element, n) {
  element.style.setProperty("--image", COLOURS[(n - 1) % COLOURS.length]);
  return element;
}

export const badge = (n) => paint(h("span.badge", {}, String(n)), n);

/** One choice among a few. Each option is {value, label, name?}. */
export function segmented(label, options, chosen, choose, { disabled = false, key = label } = {}) {
  const button = ({ value, label: text, name }) =>
    h(
      "button",
      {
        "aria-pressed": value === chosen,
        "aria-label": name,
        "data-key": `${key}:${value}`,
        disabled,
        onclick: () => choose(value),
      },
      text,
    );
  return h(".segmented", { role: "group", "aria-label": label }, options.map(button));
}

export function bar(fraction, label) {
  const known = fraction != null;
  const percent = Math.round(100 * Math.min(1, fraction));
  return h(
    known ? ".bar" : ".bar.waiting",
    { role: "progressbar", "aria-label": label, "aria-valuenow": known ? percent : null },
    h("span", { style: known && `width:${percent}%` }),
  );
}

/** Open a modal dialog. It is removed when it closes. */
export function dialog(title, ...children) {
  const element = h(
    "dialog",
    { "aria-label": title, onclose: () => element.remove() },
    h(
      ".dialog-head",
      {},
      h("h2", {}, title),
      iconButton("close", t("Close"), () => element.close()),
    ),
    h(".dialog-body", {}, children),
  );
  element.addEventListener("pointerdown", (event) => event.target === element && element.close());
  root().append(element);
  element.showModal();
  return element;
}

export function toast(text, { error = false } = {}) {
  const host = [...root().querySelectorAll("dialog[open]")].at(-1) ?? root(); // all else is inert behind a dialog
  const stack = host.querySelector(":scope > .toasts") ?? host.appendChild(h(".toasts"));
  const same = [...stack.children].find((other) => other.textContent === text);
  if (same) return same;
  const element = h(
    error ? ".toast.error" : ".toast",
    { role: error ? "alert" : "status" },
    h("span", {}, text),
    iconButton("close", t("Dismiss"), () => element.remove()),
  );
  stack.append(element);
  setTimeout(() => element.remove(), error ? 12000 : 2500);
  return element;
}

export async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    // Pages on plain HTTP have no clipboard API, unless they are on this machine.
    const focused = document.activeElement;
    const holder = focused.parentElement.appendChild(h("textarea.unseen", {}, text));
    holder.select();
    document.execCommand("copy");
    holder.remove();
    focused.focus();
  }
  toast(t("Copied"));
}

/** Safari ends a composition before the key event, and marks that event only by its code. */
export const composing = (event) => event.isComposing || event.keyCode === 229;
