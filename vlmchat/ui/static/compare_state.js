// What the Compare many tab knows. Its events are "compare-form", "compare-images" and "compare-run".
import { get, post } from "./api.js";
import { emit, state } from "./state.js";

const POLL_MS = 400;
const RETRY_MS = 3000;
const SAVED = "vlmchat-compare";

export const many = {
  form: { text: "", choices: "", detail: null, references: [], targets: [] },
  uploading: 0, // files on their way
  run: null, // the server's latest batch: {id, form, rows, running, error, notices, seconds_left}
};

let polling;

export const request = () => ({ form: many.form, settings: state.settings });

export function changeForm(changes) {
  Object.assign(many.form, changes);
  emit("compare-form");
  if (changes.references || changes.targets) emit("compare-images");
}

/** The form as this window left it, or else as the last batch had it. */
export async function restore() {
  await refresh();
  Object.assign(many.form, many.run?.form);
  try {
    Object.assign(many.form, JSON.parse(sessionStorage.getItem(SAVED)));
    addEventListener("pagehide", () => sessionStorage.setItem(SAVED, JSON.stringify(many.form)));
  } catch {
    // A framed page may be refused storage. The form then lasts until a reload.
  }
}

/** `action` is start, stop or forget. */
export async function command(action) {
  await post(`compare/${action}`, action === "start" ? request() : {});
  await refresh();
}

async function refresh() {
  const asked = many.run;
  let wait = POLL_MS;
  try {
    const news = await get("compare/progress", { id: asked?.id, have: asked?.rows.length });
    if (asked !== many.run) return; // another answer came first, and keeps the polling going
    many.run = news.id && (news.form ? news : { ...asked, ...news, rows: [...asked.rows, ...news.rows] });
  } catch (error) {
    if (!many.run?.running) throw error;
    many.run.error = error.message;
    wait = RETRY_MS;
  }
  clearTimeout(polling);
  if (many.run?.running) polling = setTimeout(refresh, wait);
  emit("compare-run");
}
