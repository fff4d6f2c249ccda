// Starts the page, and follows the store as it changes.
import { json } from "./api.js";
import { showComponents } from "./components.js";
import { $, count, latest, make, percent } from "./dom.js";
import { showScatter } from "./scatter.js";
import { project, showSearch } from "./search.js";
import { startSurveys } from "./surveys.js";

const FOLLOW_MS = 3000;
let known = null;

function showFacts(info) {
  const [height, width, channels] = info.shape ?? [];
  const facts = {
    Images: count(info.n_images),
    Each: info.shape && `${[width, height, channels].filter(Boolean).join("\u00d7")} ${info.dtype}`,
    Network: info.embed,
    Components: info.n_components ?? "no model yet",
    "Variance explained": info.n_components && percent(info.explained_variance_ratio),
    "Not yet in the model": info.n_components && info.n_pending && count(info.n_pending),
    Version: info.version,
  };
  const shown = Object.entries(facts).filter(([, value]) => value);
  $("facts").replaceChildren(...shown.map(([name, value]) => make("div", {}, make("dt", {}, name), make("dd", {}, value))));
  $("title").textContent = info.store.split("/").pop();
  document.title = `${$("title").textContent} \u00b7 streampca`;
  document.body.classList.toggle("no-model", !info.n_components);
  document.body.classList.toggle("embedded", Boolean(info.embed));
}

const follow = latest(async () => {
  const [before, info] = [known, await json("info")];
  if (info.version === before?.version) return;
  showFacts(info);
  await showSearch(info);
  if (info.n_components && info.n_images && info.model_version !== before?.model_version) {
    const model = await json("model");
    showComponents(model, info);
    showScatter(model);
    if (before) project();
  }
  if (!before) startSurveys(info);
  known = info;
});

$("alert-close").onclick = () => ($("alert").hidden = true);
follow();
setInterval(() => document.hidden || follow(), FOLLOW_MS);
