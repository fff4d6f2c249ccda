// The mean, the basis images, and a slider along each of them.
import { json, picture } from "./api.js";
import { $, complain, latest, make, percent, show } from "./dom.js";
import { queryCode } from "./search.js";
import { tile } from "./tiles.js";

const PAGE = 12;
const REACH = 4; // In standard deviations.
let model = null;
let code = [];

const deviation = (i) => Math.sqrt(model.explained_variance[i]);
const load = (img, path) => picture(path).then((blob) => show(img, blob), complain);

const mix = latest(async () => {
  const known = Array.from(code.slice(0, model.n_components), (value) => value ?? 0);
  show($("mixed"), await picture("synthesize", {}, { code: known }));
});

function slider(i) {
  const range = make("input", { type: "range", min: -REACH, max: REACH, step: 0.1 });
  range.ariaLabel = `Component ${i + 1}, in standard deviations`;
  range.oninput = () => {
    code[i] = range.value * deviation(i);
    caption(i);
    mix();
  };
  const img = make("img", { alt: `Component ${i + 1}` });
  return make("figure", {}, img, range, make("figcaption", {}, make("span")));
}

function caption(i) {
  const tile = $("basis").children[i];
  const steps = (code[i] ?? 0) / deviation(i);
  const share = percent(model.explained_variance[i] / model.total_variance);
  tile.querySelector("input").value = steps;
  tile.querySelector("span").textContent = `${i + 1} \u00b7 ${share} \u00b7 ${steps.toFixed(1)}\u03c3`;
}

// Sliders are kept when the model changes, as one may be in the user's hand.
function showBasis(wanted, firstToLoad) {
  const tiles = $("basis").children;
  const n = Math.min(wanted, model.n_components);
  while (tiles.length > n) tiles[n].remove();
  while (tiles.length < n) $("basis").append(slider(tiles.length));
  for (let i = firstToLoad; i < n; i++) {
    load(tiles[i].firstChild, `model/components/${i + 1}`);
    caption(i);
  }
  $("more").hidden = n === model.n_components;
}

function setCode(values) {
  code = [...values];
  [...$("basis").children].forEach((_, i) => caption(i));
  mix();
}

// No picture can be made from embeddings, so their components are shown by the images at each end.
const showEnds = latest(async () => {
  const gallery = (images) => make("div", { className: "gallery" }, ...images.map((image) => tile(image)));
  const rows = (await json("model/ends")).components.flatMap(({ share, lowest, highest }, i) => [
    make("h3", {}, `Component ${i + 1} \u00b7 ${percent(share)} \u00b7 the lowest scores, then the highest`),
    make("div", { className: "ends" }, gallery(lowest), gallery(highest)),
  ]);
  $("ends").replaceChildren(...rows);
});

export function showComponents(current, info) {
  model = current;
  $("preparation").textContent = model.preparation.join(" ");
  load($("curve"), "model/curve");
  if (info.embed) return showEnds();
  load($("mean"), "model/mean");
  showBasis(Math.max(PAGE, $("basis").children.length), 0);
  mix();
}

$("to-query").onclick = () => setCode(queryCode());
$("to-mean").onclick = () => setCode([]);
$("more").onclick = () => showBasis($("basis").children.length + PAGE, $("basis").children.length);
