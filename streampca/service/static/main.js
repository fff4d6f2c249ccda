// Starts the page, and keeps the state's `store` current.
import { checkStore } from "./api.js";
import "./adding.js";
import "./arrows.js";
import "./components.js";
import { $, count, counted, figure, make, percent } from "./dom.js";
import "./outliers.js";
import "./scatter.js";
import "./scores.js";
import "./search.js";
import "./copies.js"; // Last, as surveys take turns and this is the slowest.
import { follow, hasModel } from "./state.js";

const FOLLOW_MS = 2000;
let described = null;

function facts(store) {
  const [height, width, channels] = store.shape ?? [];
  const all = {
    Images: count(store.n_images),
    Each: store.shape && `${[width, height, channels].filter(Boolean).join("\u00d7")} ${store.dtype}`,
    "Shown from black to white": store.display_range?.map(figure).join(" to "),
    Network: store.embed,
    Components: store.n_components ?? "no model yet",
    "Variance explained": store.n_components && percent(store.explained_variance_ratio),
    Version: store.version,
  };
  const known = Object.entries(all).filter(([, value]) => value);
  return known.map(([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, String(value))));
}

function nextStep(store) {
  // A name is quoted for the shell, as the command is there to be copied.
  const name = /^[\w./:@+-]+$/.test(store.store) ? store.store : `'${store.store.replaceAll("'", "'\\''")}'`;
  const command = (words) => make("code", {}, `streampca ${words}`);
  if (!store.n_images) {
    const or = store.writable ? ", or drop files on this page." : ".";
    return ["This store holds no images yet. To add some, run ", command(`index ${name} FOLDER`), or];
  }
  if (!store.n_components) {
    return ["This store has no model yet. For components, the scatter and outliers, run ", command(`fit ${name}`), "."];
  }
  if (store.n_pending) {
    const changed = `The model lacks ${counted(store.n_pending, "added or removed image")}, though searches are up to date. `;
    return [changed, "To bring it up to date too, run ", command(`update ${name}`), "."];
  }
  return [];
}

follow(({ store, isOffline }) => {
  $("offline").hidden = !isOffline;
  if (!store || store === described) return;
  described = store;
  $("title").textContent = store.store.split("/").pop();
  document.title = `${$("title").textContent} \u00b7 streampca`;
  $("facts").replaceChildren(...facts(store));
  $("next-step").replaceChildren(...nextStep(store));
  const kinds = { "no-images": !store.n_images, "no-model": !hasModel(store), embedded: store.embed };
  for (const [name, holds] of Object.entries(kinds)) document.body.classList.toggle(name, Boolean(holds));
});

// The URL's fragment holds the view, so the links to sections cannot use it.
for (const link of $("sections").children) {
  link.onclick = () => {
    $(link.dataset.to).scrollIntoView();
    $(link.dataset.to).querySelector("h2").focus({ preventScroll: true });
  };
}

checkStore();
setInterval(() => document.hidden || checkStore(), FOLLOW_MS);
document.addEventListener("visibilitychange", () => document.hidden || checkStore());
