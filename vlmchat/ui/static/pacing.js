// Keeps bursts of changes from becoming bursts of requests.

/** Saves at most once in `ms`, in order, and once more when the page goes away. `save` takes options for fetch. */
export function debounced(save, ms) {
  let timer = null;
  let last = Promise.resolve();
  const cancel = () => {
    clearTimeout(timer);
    timer = null;
    return last;
  };
  const flush = () => (timer === null ? last : (last = cancel().then(() => save({}))));
  addEventListener("pagehide", () => timer !== null && save({ keepalive: true }));
  return { request: () => (timer ??= setTimeout(flush, ms)), flush, cancel };
}

/** Runs `task` at once, or straight after the run in progress, so that the last run always sees the last change. */
export function latest(task) {
  let running = null;
  let again = false;
  async function run() {
    try {
      do {
        again = false;
        await task();
      } while (again);
    } finally {
      running = null;
    }
  }
  return () => {
    again = true;
    return (running ??= run());
  };
}
