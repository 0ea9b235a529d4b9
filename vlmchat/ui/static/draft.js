// The message being written. When its images change their numbers, the mentions in its text follow the pictures.
import { post } from "./api.js";
import { followMoves, mentioned } from "./mentions.js";
import { saver } from "./pacing.js";
import { emit, history, state, update } from "./state.js";

export const emptyDraft = () => ({ text: "", images: [], editing: null, aside: null });
export const isEmpty = (draft) => !draft.text.trim() && !draft.images.some((image) => !image.left_out);

const saving = saver((options) => post("draft", { chat: state.chat.id, draft: state.draft }, options));
export const saveDraft = saving.flush;

export function changeDraft(changes) {
  update({ draft: { ...state.draft, ...changes } });
  saving.request();
}

const highest = (images) => Math.max(0, ...images.map((image) => image.number));
const lastSent = () => highest(history().flatMap((message) => message.images));

function numbered({ text, images }, numberAt) {
  const moves = new Map(images.map((image, index) => [image.number, numberAt(index)]));
  return {
    text: followMoves(text, moves),
    images: images.map((image, index) => ({ ...image, number: numberAt(index) })),
  };
}

/** Number the draft's images straight after those sent. Needed whenever the history before it changes. */
export function followHistory() {
  if (state.draft.editing && !state.chat.messages.some(({ id }) => id === state.draft.editing)) {
    const { aside, ...edit } = state.draft; // its branch is no longer shown, so the edit becomes a new message
    state.draft = { ...emptyDraft(), ...joined(edit, aside) };
  }
  const first = lastSent() + 1;
  const { images, editing } = state.draft;
  if (images.length && (editing ? images[0].number < first : images[0].number !== first)) {
    state.draft = { ...state.draft, ...numbered(state.draft, (index) => first + index) };
  }
}

/** Two drafts as one. */
export function joined(first, second) {
  if (!second) return { text: first.text, images: first.images };
  const start = Math.max(lastSent(), highest(first.images)) + 1;
  const { text, images } = numbered(second, (index) => start + index);
  return { text: [first.text, text].filter(Boolean).join("\n"), images: [...first.images, ...images] };
}

export function addImages(images) {
  const first = Math.max(lastSent(), highest(state.draft.images)) + 1;
  const added = images.map((image, index) => ({ detail: null, ...image, left_out: false, number: first + index }));
  changeDraft({ images: [...state.draft.images, ...added] });
}

export function changeImage(number, changes) {
  changeDraft({
    images: state.draft.images.map((image) => (image.number === number ? { ...image, ...changes } : image)),
  });
}

/** Later images move up, unless they have been sent before or the text still names the one that went. */
export function removeImage(number) {
  const { text, images, editing } = state.draft;
  const kept = images.filter((image) => image.number !== number);
  const stay = editing || mentioned(text).includes(number);
  changeDraft(stay ? { images: kept } : numbered({ text, images: kept }, (index) => images[index].number));
}

export function moveImage(from, to) {
  const { text, images } = state.draft;
  if (to < 0 || to >= images.length || to === from) return;
  const moved = images.toSpliced(from, 1).toSpliced(to, 0, images[from]);
  changeDraft(numbered({ text, images: moved }, (index) => images[index].number));
}

/** Load a sent turn into the draft. What was being written is set aside until the edit ends. */
export function beginEdit({ id, text, images }) {
  const aside = state.draft.editing ? state.draft.aside : { text: state.draft.text, images: state.draft.images };
  changeDraft({ text, images, editing: id, aside });
  emit("writing");
}

/** Empty the draft, or go back to the one that an edit set aside. */
export function finishDraft() {
  state.draft = { ...emptyDraft(), ...state.draft.aside };
  followHistory();
  changeDraft({});
}
