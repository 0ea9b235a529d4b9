// The boxes that a reply points at, drawn on their images. Where the reply names no image, the user does.
import { changeChat } from "./chat.js";
import { badge, h, paint, segmented } from "./dom.js";
import { t } from "./i18n.js";
import { framed } from "./picture.js";
import { sentImages } from "./state.js";
import { openViewer } from "./viewer.js";

export function drawBox({ label, fractions: [left, top, right, bottom] }) {
  const style = `left:${100 * left}%;top:${100 * top}%;width:${100 * (right - left)}%;height:${100 * (bottom - top)}%`;
  return h("span.box", { style }, label && h("span", {}, label));
}

export function boxesOf({ id, boxes, candidates }) {
  if (!boxes.length) return null;
  const figures = sentImages().map((image) => {
    const own = boxes.filter((box) => box.image === image.number);
    const label = t("View image {n} with its boxes", { n: image.number });
    return (
      own.length > 0 &&
      paint(
        h(
          "button.boxed",
          { "data-image": image.number, onclick: () => openViewer(image, { boxes: own }) },
          h("span.unseen", {}, label),
          framed(image, "view", own.map(drawBox)),
          badge(image.number),
        ),
        image.number,
      )
    );
  });
  const options = candidates.map((n) => ({ value: n, label: badge(n), name: t("Image {n}", { n }) }));
  const choice = (ask, chosen, box) =>
    h(
      ".box-choice",
      {},
      h("span", {}, ask),
      segmented(ask, options, chosen, (image) => changeChat("box", { message: id, box, image }), {
        key: `${id}:${box}`,
      }),
    );
  const each = boxes.map(
    ({ label, image, certain }, index) =>
      !certain &&
      choice(t("Which image is “{label}” in?", { label: label || t("box {n}", { n: index + 1 }) }), image, index),
  );
  const open = boxes.filter((box) => !box.certain);
  const common = open.every((box) => box.image === open[0].image) ? open[0]?.image : null;
  return h(
    ".boxes",
    {},
    h(".box-figures", {}, figures),
    open.length < 2
      ? each
      : [
          choice(t("Which image are these {n} boxes in?", { n: open.length }), common, null),
          h("details", {}, h("summary", {}, t("Choose for each box")), each),
        ],
  );
}
