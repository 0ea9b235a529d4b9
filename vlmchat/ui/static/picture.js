// The small views of an image that the tray, the transcript and the viewer share.
import { imageUrl } from "./api.js";
import { badge, h, paint, segmented } from "./dom.js";
import { t } from "./i18n.js";
import { state } from "./state.js";

/** The whole image, never cut, so that a grid or a box laid over it is in the right place. */
export function framed(image, size, ...overlays) {
  return h(
    "span.frame",
    { style: `--ratio:${image.width / image.height}` },
    h("img", {
      src: imageUrl(image.digest, size),
      alt: "",
      draggable: "false",
      loading: size === "thumb" ? "lazy" : null,
    }),
    overlays,
  );
}

export const tileGrid = ({ cols, rows }) =>
  cols * rows > 1 && h("span.grid", { style: `--cols:${cols};--rows:${rows}` });

export function thumbnail(image, { cost, unseen = image.left_out, ...attributes }) {
  const label =
    t("View image {n}: {name}", { n: image.number, name: image.name }) + (unseen ? ` (${t("Left out")})` : "");
  return paint(
    h(
      unseen ? "button.thumb.unseen-image" : "button.thumb",
      { "aria-label": label, title: image.name, "data-image": image.number, ...attributes },
      framed(image, "thumb", cost && tileGrid(cost)),
      badge(image.number),
      unseen && h("span.tag", {}, t("Left out")),
    ),
    image.number,
  );
}

/** The image's own size, and the size that the model is given. */
export const sizeText = (image, cost) =>
  `${image.width} × ${image.height}` + (cost ? ` → ${cost.width} × ${cost.height}` : "");

export function detailControl(image, cost, choose, { auto = false } = {}) {
  const reason = state.model.unsupported.detail;
  const offered = state.model.details ?? [];
  if (offered.length < 2 && !reason) return null;
  const chosen = image.detail && Math.min(image.detail, state.model.max_detail);
  const levels = [...new Set([...offered, chosen].filter(Boolean))].sort((a, b) => a - b);
  const options = levels.map((value) => ({ value, label: String(value), name: t("Detail {n}", { n: value }) }));
  const element = segmented(
    t("Detail of image {n}", { n: image.number }),
    auto ? [{ value: null, label: t("Auto") }, ...options] : options,
    chosen,
    choose,
    { disabled: Boolean(reason) },
  );
  element.title = t("The most tiles that this image may use");
  if (auto && !chosen && cost && levels.includes(cost.detail))
    element.children[levels.indexOf(cost.detail) + 1].classList.add("picked");
  return [h(".detail", {}, h("span.muted", {}, t("Detail")), element), reason && h("p.reason", {}, reason)];
}
