// `@N` in the user's text: finding it, colouring it, and the menu that completes it.
import { imageUrl } from "./api.js";
import { badge, fill, h } from "./dom.js";
import { t } from "./i18n.js";
import { knownImages } from "./state.js";

// The same rule as the server's, in prompt.py. A mention after a backslash is plain text.
const MENTION = /(?<![A-Za-z0-9_@\\])[@＠]([0-9０-９]{1,4})(?![0-9０-９A-Za-z_]|\.[0-9A-Za-z])/g;
const BEGUN = /(?<![A-Za-z0-9_@\\])[@＠]([0-9]{0,4})$/;
const valueOf = (digits) => Number(digits.normalize("NFKC"));

export const mentioned = (text) => [...text.matchAll(MENTION)].map((match) => valueOf(match[1]));

/** `moves` maps old numbers to new ones. */
export const followMoves = (text, moves) =>
  text.replace(MENTION, (whole, digits) => {
    const number = valueOf(digits);
    return (moves.get(number) ?? number) === number ? whole : `${whole[0]}${moves.get(number)}`;
  });

/** The first `count` numbers after `last` that are not `reserved`. */
export function freeNumbers(last, count, reserved = []) {
  const numbers = [];
  for (let number = last + 1; numbers.length < count; number++) if (!reserved.includes(number)) numbers.push(number);
  return numbers;
}

/** The text in pieces, with `draw(image, typed)` in place of each mention of one of `images`. */
export function withMentions(text, images, draw) {
  const pieces = [];
  let end = 0;
  for (const match of text.matchAll(MENTION)) {
    const image = images.find(({ number }) => number === valueOf(match[1]));
    if (!image) continue;
    pieces.push(text.slice(end, match.index), draw(image, match[0]));
    end = match.index + match[0].length;
  }
  return [...pieces, text.slice(end)];
}

/** `takesKey(event)` says whether the open menu used the key. */
export function mentionMenu(input) {
  const element = h(".mention-menu", { id: "mention-menu", role: "listbox", "aria-label": t("Images"), hidden: true });
  let options = [];
  let active = 0;
  const begun = () => BEGUN.exec(input.value.slice(0, input.selectionStart));

  function show(images, index = 0) {
    options = images;
    active = index;
    element.hidden = !options.length;
    fill(
      element,
      options.map((image, place) =>
        h(
          ".option",
          {
            id: `mention-${place}`,
            role: "option",
            "aria-selected": place === active,
            onpointerdown: (event) => (event.preventDefault(), choose(image)),
          },
          badge(image.number),
          h("img", { src: imageUrl(image.digest), alt: "" }),
          h("span", {}, image.name),
        ),
      ),
    );
    element.children[active]?.scrollIntoView({ block: "nearest" });
    if (options.length) input.setAttribute("aria-activedescendant", `mention-${active}`);
    else input.removeAttribute("aria-activedescendant");
  }

  function choose(image) {
    const match = begun();
    if (!match) return show([]);
    input.setRangeText(`@${image.number} `, match.index, input.selectionStart, "end");
    input.dispatchEvent(new Event("input"));
  }

  function takesKey({ key }) {
    const step = { ArrowDown: 1, ArrowUp: options.length - 1 }[key];
    if (!options.length) return false;
    if (step !== undefined) show(options, (active + step) % options.length);
    else if (key === "Enter" || key === "Tab") choose(options[active]);
    else if (key === "Escape") show([]);
    else return false;
    return true;
  }

  input.setAttribute("aria-controls", element.id);
  input.addEventListener("blur", () => show([]));
  input.addEventListener("input", () => {
    const digits = begun()?.[1];
    const images = digits === undefined ? [] : knownImages().filter((image) => String(image.number).startsWith(digits));
    show(images.some((image) => String(image.number) === digits) ? [] : images); // a whole number needs no menu, and Enter sends
  });
  return { element, takesKey };
}
