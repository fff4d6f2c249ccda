// How a part of the page keeps to the state. What it shows is always for the present view, and is
// either from the present store or marked as out of date.
import { latest, make } from "./dom.js";
import { follow, state } from "./state.js";

const AT_ONCE_UP_TO = 20000; // Images. On a larger store, a survey of them all waits to be asked for.

// `inputs(state)` gives all that the section depends on besides the store, or null if it has nothing
// to show. `load(inputs, options)` fetches, and gives a function that draws. A survey has a `button`
// that asks for it, and its drawing function returns the version that it drew.
export function section(element, { inputs, load, button = null }) {
  const notice = make("p", { className: "notice", role: "status" });
  element.querySelector(".body").before(notice);
  let tried = null; // The state at the last try, and any error that it met.
  let drawnVersion = null;
  let isAsked = false;
  let isForced = false;

  const waits = () => Boolean(button) && state.store.n_images > AT_ONCE_UP_TO;
  const isOld = () => drawnVersion !== null && drawnVersion < state.store.version;

  function mark() {
    const isBusy = element.ariaBusy === "true";
    element.classList.toggle("failed", Boolean(tried?.error));
    element.classList.toggle("old", Boolean(button) && isOld());
    let text = tried?.error?.message ?? "";
    if (button && isBusy) text = `${isOld() ? "The store has changed. " : ""}Reading the store\u2026`;
    else if (button && !text && isOld()) text = "Out of date: the store has changed since. Refresh this before you act on it.";
    if (notice.textContent !== text) notice.textContent = text;
  }

  function isDue() {
    const wanted = inputs(state);
    if (wanted === null || (waits() && !isAsked)) return false;
    if (isForced || tried?.key !== JSON.stringify(wanted)) return true;
    if (waits() && !tried.error) return false;
    return tried.version !== state.store.version || tried.nOutages !== state.nOutages;
  }

  const run = latest(async () => {
    while (isDue()) {
      const [wanted, again] = [inputs(state), isForced];
      const attempt = { key: JSON.stringify(wanted), version: state.store.version, nOutages: state.nOutages, error: null };
      // Another page of a large survey comes from the one on show, and does not start it again.
      const version = waits() && !again ? drawnVersion : null;
      isForced = false;
      element.ariaBusy = "true";
      mark();
      try {
        const draw = await load(wanted, { version, again });
        if (JSON.stringify(inputs(state)) === attempt.key) drawnVersion = draw() ?? attempt.version;
        else attempt.key = null;
        // A survey that began before the last change is shown, and then made again.
        attempt.version = Math.min(attempt.version, drawnVersion ?? Infinity);
        if (button) button.textContent = "Refresh";
      } catch (error) {
        [attempt.error, drawnVersion] = [error, null];
      }
      tried = attempt;
      element.ariaBusy = "false";
      mark();
    }
  });

  follow(() => {
    if (!state.store) return;
    if (inputs(state) === null) [tried, drawnVersion] = [null, null];
    element.classList.toggle("idle", tried === null && !isDue() && element.ariaBusy !== "true");
    mark();
    run();
  });
  button?.addEventListener("click", () => {
    isAsked = isForced = true;
    element.classList.remove("idle");
    run();
  });
}

// A function whose last result is reused while its arguments and the store stay the same.
export function remembered(fetch) {
  let last = null;
  return (...given) => {
    const key = JSON.stringify([given, state.store.version]);
    if (last?.key !== key) {
      const own = (last = { key, result: fetch(...given) });
      own.result.catch(() => last === own && (last = null));
    }
    return last.result;
  };
}
