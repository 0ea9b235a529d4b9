// One image or two side by side, with zoom, cropping, and the detail that the model gets.
import { imageUrl, post } from "./api.js";
import { drawBox } from "./boxes.js";
import { changeChat } from "./chat.js";
import { badge, dialog, fill, h, icon, iconButton, number, paint, segmented } from "./dom.js";
import { addImages, changeImage } from "./draft.js";
import { t } from "./i18n.js";
import { measure } from "./meter.js";
import { detailControl, framed, sizeText, tileGrid } from "./picture.js";
import { regionOn } from "./region.js";
import { costOf, emit, knownImages, sentImages, state } from "./state.js";
import { tilesText, tokens } from "./wording.js";

const MOST_ZOOM = 32;
const STEP = 1.5;
const VIEW_SIDE = 2048; // pixels of the picture that is shown until the user zooms in
const same = (one, other) => one.number === other.number && one.digest === other.digest;

export function openViewer(image, { cropping = false, boxes = [] } = {}) {
  const view = { zoom: 1, tool: "select", panes: [], close: () => box.close(), zoomBy };
  const panes = h(".panes");
  const tools = h("span");
  const level = h("button.btn.quiet.level", { title: t("Fit to the window"), onclick: () => zoomBy(0) });
  const others = [
    ...new Map([...sentImages(), ...knownImages()].map((other) => [other.number, other])).values(),
  ].filter((other) => !same(other, image));
  const beside = h(
    "select.field",
    { "aria-label": t("Show another image beside it"), onchange: () => show(others[beside.value]) },
    h("option", { value: "" }, t("Side by side with…")),
    others.map((other, index) => h("option", { value: index }, `${other.number} · ${other.name}`)),
  );

  /** Zoom every pane about the same point: `at`, as fractions of the pane. */
  function zoomBy(factor, at = [0.5, 0.5]) {
    const zoom = Math.min(MOST_ZOOM, Math.max(1, view.zoom * factor));
    const places = view.panes.map((one) => one.placeUnder(at));
    panes.style.setProperty("--zoom", (view.zoom = zoom));
    view.panes.forEach((one, index) => one.bringUnder(places[index], at));
    if (zoom > 1) view.panes.forEach((one) => one.sharpen());
    fill(level, zoom > 1 ? `${number(zoom, 1)}×` : t("Fit"));
  }
  function show(second) {
    view.panes = [view.panes[0] ?? pane(image, view, boxes), second && pane(second, view, [])].filter(Boolean);
    fill(
      panes,
      view.panes.map((one) => one.element),
    );
    zoomBy(0);
  }
  function useTool(tool) {
    panes.dataset.tool = view.tool = tool;
    fill(
      tools,
      segmented(
        t("Dragging"),
        [
          { value: "select", label: t("Select") },
          { value: "move", label: t("Move") },
        ],
        tool,
        useTool,
      ),
    );
  }

  const box = dialog(
    t("Image {n}", { n: image.number }),
    h(
      ".viewer-tools",
      {},
      iconButton("minus", t("Zoom out"), () => zoomBy(1 / STEP)),
      level,
      iconButton("plus", t("Zoom in"), () => zoomBy(STEP)),
      tools,
      h("span.muted.hint", {}, t("Drag over a region to ask about it.")),
      others.length > 0 && beside,
    ),
    panes,
  );
  box.classList.add("viewer");
  box.addEventListener("keydown", (event) => {
    const factor = { "+": STEP, "=": STEP, "-": 1 / STEP, 0: 0 }[event.key];
    if (factor !== undefined && !event.ctrlKey && !event.metaKey && !event.target.matches("select")) zoomBy(factor);
  });
  useTool("select");
  show();
  if (cropping) view.panes[0].region.propose();
}

function pane(image, view, boxes) {
  const grid = h("span.grid-holder", { hidden: true });
  const frame = framed(image, "view", grid, boxes.map(drawBox));
  const stage = h(".stage", { tabindex: 0, role: "group", "aria-label": image.name }, frame);
  const crop = h("button.btn", { onclick: () => (region.value ? attachRegion() : region.propose()) });
  const region = regionOn(frame, {
    enabled: () => view.tool === "select",
    changed: labelCrop,
    confirmed: attachRegion,
  });
  const pixels = () => region.value.map((share, index) => Math.round(share * (index % 2 ? image.height : image.width)));

  function labelCrop() {
    const [left, top, right, bottom] = region.value ? pixels() : [];
    crop.classList.toggle("primary", Boolean(region.value));
    fill(
      crop,
      icon("crop"),
      region.value
        ? t("Attach region ({width} × {height})", { width: right - left, height: bottom - top })
        : t("Select a region"),
    );
  }
  async function attachRegion() {
    if (crop.disabled) return;
    crop.disabled = true;
    const name = t("Crop of image {n}", { n: image.number });
    addImages([
      await post(`images/${image.digest}/crop`, { box: region.value, name }).finally(() => (crop.disabled = false)),
    ]);
    view.close();
    emit("writing");
  }

  const size = () => [stage.clientWidth, stage.clientHeight];
  const placeUnder = (at) => {
    const [box, outer] = [frame.getBoundingClientRect(), stage.getBoundingClientRect()];
    return [
      (outer.left + at[0] * size()[0] - box.left) / box.width,
      (outer.top + at[1] * size()[1] - box.top) / box.height,
    ];
  };
  let placed; // where this pane was put by code, which must not move the other pane in turn
  const bringUnder = (place, at) => {
    stage.scrollTo(place[0] * frame.offsetWidth - at[0] * size()[0], place[1] * frame.offsetHeight - at[1] * size()[1]);
    placed = `${stage.scrollLeft},${stage.scrollTop}`;
  };
  stage.addEventListener("scroll", () => {
    if (placed === `${stage.scrollLeft},${stage.scrollTop}`) return;
    for (const other of view.panes) if (other.region !== region) other.bringUnder(placeUnder([0.5, 0.5]), [0.5, 0.5]);
  });
  stage.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      const outer = stage.getBoundingClientRect();
      view.zoomBy(Math.exp(-event.deltaY / (event.ctrlKey ? 100 : 400)), [
        (event.clientX - outer.left) / outer.width,
        (event.clientY - outer.top) / outer.height,
      ]);
    },
    { passive: false },
  );
  stage.addEventListener("pointermove", (event) => {
    if (view.tool === "move" && event.buttons && event.pointerType === "mouse")
      stage.scrollBy(-event.movementX, -event.movementY);
  });

  function sharpen() {
    const [picture, full] = [frame.firstChild, imageUrl(image.digest, "full")];
    if (Math.max(image.width, image.height) > VIEW_SIDE && picture.src !== full) picture.src = full;
  }

  labelCrop();
  const element = paint(h(".pane", {}, stage, h(".pane-foot", {}, facts(image, grid), crop)), image.number);
  return { element, region, placeUnder, bringUnder, sharpen };
}

/** What the image costs, and the ways to change that. Its number stays. */
function facts(opened, grid) {
  const element = h(".facts");
  async function change(changes) {
    if (state.draft.images.some((image) => same(image, opened))) changeImage(opened.number, changes);
    else await changeChat("image", { number: opened.number, ...changes });
    await measure();
    draw();
  }
  function draw() {
    const image = knownImages().find((known) => same(known, opened));
    const cost = image && costOf(image);
    const inDraft = state.draft.images.includes(image);
    const inOldTurn =
      !inDraft && state.chat.messages.some((message) => message.left_out && message.images.includes(image));
    fill(grid, cost && tileGrid(cost));
    fill(
      element,
      badge(opened.number),
      h("b.name", {}, opened.name),
      h(
        "span.muted",
        {},
        [
          sizeText(opened, cost),
          cost && tilesText(cost),
          cost && tokens(cost.total_tokens, state.budget.exact),
          inOldTurn && t("Left out"),
        ]
          .filter(Boolean)
          .join(" · "),
      ),
      image &&
        !inOldTurn &&
        h(
          ".choices",
          {},
          !image.left_out && detailControl(image, cost, (detail) => change({ detail }), { auto: inDraft }),
          cost?.tiles > 1 &&
            h(
              "button.btn",
              {
                "aria-pressed": !grid.hidden,
                "data-key": "tiles",
                onclick: () => ((grid.hidden = !grid.hidden), draw()),
              },
              t("Tiles"),
            ),
          h(
            "button.btn",
            { "data-key": "leave", onclick: () => change({ left_out: !image.left_out }) },
            image.left_out ? t("Left out. Include it") : t("Leave out"),
          ),
        ),
    );
  }
  draw();
  return element;
}
