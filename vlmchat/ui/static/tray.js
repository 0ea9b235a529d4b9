// The draft's images: number, tile grid, cost and detail for each, and their order.
import { fill, h, iconButton, number, segmented } from "./dom.js";
import { addImages, changeDraft, changeImage, moveImage, removeImages } from "./draft.js";
import { t } from "./i18n.js";
import { pickParts } from "./pickers.js";
import { detailControl, sizeText, thumbnail } from "./picture.js";
import { costOf, emit, on, state } from "./state.js";
import { openViewer } from "./viewer.js";
import { noticeText, tilesText, tokens } from "./wording.js";

const DRAG_PX = 6;

export function tray() {
  const element = h("ul.tray", { "aria-label": t("Attached images") });
  const head = h(".tray-head");
  let drawn;
  on("draft budget uploads model", () => {
    const { images } = state.draft;
    const wanted = JSON.stringify([
      images,
      images.map(costOf),
      state.uploads,
      state.model.details,
      state.budget?.exact,
    ]);
    if (wanted === drawn) return;
    drawn = wanted;
    const before = element.children.length;
    fill(
      element,
      images.map((image, index) => card(image, index, element)),
      state.uploads.map(pending),
    );
    element.hidden = !element.children.length;
    head.hidden = images.length < 2;
    fill(head, !head.hidden && forAll(images));
    if (before && element.children.length > before)
      element.lastChild.scrollIntoView({ block: "nearest", inline: "nearest" });
  });
  return [head, element];
}

/** The controls that act on every image of the draft. */
function forAll(images) {
  const { details = [], unsupported } = state.model;
  const levels = details.map((value) => ({ value, label: String(value), name: t("Detail {n} for all", { n: value }) }));
  const [shared, ...others] = new Set(images.map((image) => image.detail ?? null));
  const remove = () => (removeImages(...images.map((image) => image.number)), emit("writing"));
  return [
    h("span.muted.count", {}, t("{n} images", { n: number(images.length) })),
    levels.length > 1 &&
      !unsupported.detail &&
      h(
        ".detail",
        {},
        h("span.muted", {}, t("Detail of all")),
        segmented(
          t("Detail of all"),
          [{ value: null, label: t("Auto"), name: t("Auto for all") }, ...levels],
          others.length ? undefined : shared,
          (detail) => changeDraft({ images: state.draft.images.map((image) => ({ ...image, detail })) }),
        ),
      ),
    h("button.btn.quiet", { onclick: remove }, t("Remove all")),
  ];
}

function card(image, index, list) {
  const n = image.number;
  const cost = costOf(image);
  const move = (to, key) => {
    moveImage(index, to);
    if (key) list.querySelector(`[data-key="${key}:${to}"]`)?.focus();
  };
  const picture = thumbnail(image, {
    cost,
    onclick: () => picture.dataset.dragged || openViewer(image),
    "data-key": `picture:${index}`,
  });
  picture.addEventListener("keydown", (event) => {
    const step = event.altKey && { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!step) return;
    event.preventDefault();
    move(index + step, "picture");
  });
  dragToReorder(picture, list, move);
  const count = state.draft.images.length;
  const arrow = (name, label, to) =>
    iconButton(name, label, () => move(to, name), { "data-key": `${name}:${index}`, disabled: to < 0 || to >= count });
  return h(
    "li.card",
    {},
    picture,
    h(
      ".about",
      {},
      h(
        ".card-head",
        {},
        h("b.name", { title: image.name }, image.name),
        iconButton("crop", t("Crop image {n}", { n }), () => openViewer(image, { cropping: true })),
        iconButton("close", t("Remove image {n}", { n }), () => removeImages(n), { "data-key": `remove:${index}` }),
      ),
      h("span.muted.size", {}, sizeText(image, cost)),
      image.left_out
        ? h("button.btn", { onclick: () => changeImage(n, { left_out: false }) }, t("Left out. Include it"))
        : [
            h(
              "span.cost",
              {},
              cost
                ? [tokens(cost.total_tokens, state.budget.exact), h("span.muted", {}, ` · ${tilesText(cost)}`)]
                : "…",
            ),
            detailControl(image, cost, (detail) => changeImage(n, { detail }), { auto: true }),
          ],
    ),
    count > 1 &&
      h(
        ".card-tools",
        {},
        arrow("left", t("Move image {n} earlier", { n }), index - 1),
        arrow("right", t("Move image {n} later", { n }), index + 1),
      ),
    image.notices?.map((notice) => h("p.reason", {}, noticeText(notice))),
    image.source &&
      h(
        "button.btn.parts",
        { onclick: () => takeParts(image) },
        image.source.kind === "page" ? t("Choose pages") : t("Choose frames"),
      ),
  );
}

/** An animation or a TIFF is attached as one picture, which its frames or pages can replace. */
async function takeParts({ source, number: replacing }) {
  const parts = await pickParts(source);
  if (!parts.length) return;
  removeImages(replacing);
  addImages(parts, { replacing });
}

const pending = (name) =>
  h(
    "li.card.pending",
    {},
    h(".thumb"),
    h(".about", {}, h("b.name", {}, name), h("span.muted", { role: "status" }, t("Reading…"))),
  );

/** Pointer events, so that it works with a finger too. */
function dragToReorder(handle, list, moveTo) {
  let start;
  const cardAt = (event) =>
    document
      .elementsFromPoint(event.clientX, event.clientY)
      .find((found) => found.parentElement === list && !found.contains(handle));
  const mark = (target) => [...list.children].forEach((other) => other.classList.toggle("target", other === target));
  const release = (event) => {
    const target = start && handle.dataset.dragged && event.type === "pointerup" && cardAt(event);
    start = null;
    handle.style.translate = "";
    mark(null);
    setTimeout(() => delete handle.dataset.dragged); // after the click that follows
    if (target) moveTo([...list.children].indexOf(target));
  };
  handle.addEventListener("pointerdown", (event) => {
    start = event;
    handle.setPointerCapture(event.pointerId);
  });
  handle.addEventListener("pointermove", (event) => {
    if (!start) return;
    const [x, y] = [event.clientX - start.clientX, event.clientY - start.clientY];
    if (!handle.dataset.dragged && Math.hypot(x, y) < DRAG_PX) return;
    handle.dataset.dragged = "yes";
    handle.style.translate = `${x}px ${y}px`;
    mark(cardAt(event));
  });
  handle.addEventListener("pointerup", release);
  handle.addEventListener("pointercancel", release);
}
