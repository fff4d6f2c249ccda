// The page's one state. Every section follows it, and nothing else tells a section to redraw.
//
// `store` is the service's last word on the store. `view` is all that the user has chosen, and lives
// in the URL, so that Back, reload and bookmarks work. `nOutages` counts the times that the service has
// come back, after each of which everything is fetched again.

const DEFAULTS = {
  image: "", file: "", page: "1", left: "0", top: "0", // The query: a stored image's id, or a part of a file.
  metric: "ssd", space: "full", n: "12", label: "", under: "", within: "", others: "", k: "",
  across: "1", up: "2", box: "", mark: "", // The scatter.
  by: "overall", groups: "1",
};
const WRITE_AFTER_MS = 250; // Browsers limit how often the URL may be replaced.
const listeners = [];
let pendingWrite = null;

function viewInUrl() {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(Object.entries(DEFAULTS).map(([name, usual]) => [name, given.get(name) ?? usual]));
}

function urlOf(view) {
  const chosen = Object.entries(view).filter(([name, value]) => value !== DEFAULTS[name]);
  return `#${new URLSearchParams(chosen)}`;
}

export const state = { store: null, view: viewInUrl(), isOffline: false, nOutages: 0 };

export const hasModel = (store) => Boolean(store.n_images && store.n_components);

export function follow(listener) {
  listeners.push(listener);
}

export function set(changes) {
  Object.assign(state, changes);
  for (const listener of listeners) listener(state);
}

function writeUrl() {
  clearTimeout(pendingWrite);
  history.replaceState(null, "", urlOf(state.view));
}

// Change the view, and null puts a part of it back to its default. A step that Back should not stop
// at, such as dragging a slider, is `inPlace`.
export function go(changes, { inPlace = false } = {}) {
  const view = { ...state.view };
  for (const [name, value] of Object.entries(changes)) view[name] = value === null ? DEFAULTS[name] : String(value);
  if (urlOf(view) === urlOf(state.view)) return;
  if (inPlace) {
    clearTimeout(pendingWrite);
    pendingWrite = setTimeout(writeUrl, WRITE_AFTER_MS);
  } else {
    writeUrl();
    history.pushState(null, "", urlOf(view));
  }
  set({ view });
}

// Make a stored image's id, or the key of a file, the query.
export function ask({ image = null, file = null, left = null, top = null }, options = {}) {
  go({ image, file, page: null, left, top }, options);
}

addEventListener("popstate", () => {
  clearTimeout(pendingWrite);
  set({ view: viewInUrl() });
});

// A control with `data-view` shows that part of the view, and changes it. It is set only when that
// part changes, so a text that is being typed stays.
for (const control of document.querySelectorAll("[data-view]")) {
  const name = control.dataset.view;
  const isBox = control.type === "checkbox";
  let shown = null;
  control.onchange = () => go({ [name]: isBox ? (control.checked ? "1" : null) : control.value.trim() || null });
  follow(({ view }) => {
    if (view[name] === shown) return;
    shown = view[name];
    if (control.options && ![...control.options].some((option) => option.value === shown)) control.add(new Option(shown));
    if (isBox) control.checked = Boolean(shown);
    else control.value = shown;
  });
}
