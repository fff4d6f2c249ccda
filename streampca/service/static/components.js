// The scree plot, and the components: as images with a slider each, or by the images at their ends.
import { json, picture } from "./api.js";
import { $, latest, make, percent, refill, show } from "./dom.js";
import { model, projection, queryOf } from "./query.js";
import { section } from "./sections.js";
import { hasModel, set, state } from "./state.js";
import { tile } from "./tiles.js";

const PAGE = 12;
const REACH = 4; // In standard deviations.
let fitted = null;
let nWanted = PAGE;
let steps = []; // Each slider's place, in standard deviations.

const deviation = (i) => Math.sqrt(fitted.explained_variance[i]);
const mixture = ({ explained_variance }) => ({ code: explained_variance.slice(0, steps.length).map((variance, i) => (steps[i] ?? 0) * Math.sqrt(variance)) });

// If it fails, the store has changed or is away, and the section is drawn again once that is known.
const mix = latest(() => picture("synthesize", {}, mixture(fitted)).then((blob) => show($("mixed"), blob), () => {}));

function slider(i) {
  const range = make("input", { type: "range", min: -REACH, max: REACH, step: 0.1 });
  range.ariaLabel = `Component ${i + 1}, in standard deviations`;
  range.oninput = () => {
    steps[i] = Number(range.value);
    caption(i);
    mix();
  };
  return make("figure", {}, make("img", { alt: `Component ${i + 1}` }), range, make("figcaption", {}, make("b", {}, make("bdi", {}, `Component ${i + 1}`)), make("span"), make("span")));
}

function caption(i) {
  const figure = $("basis").children[i];
  const [share, place] = figure.querySelectorAll("span");
  figure.querySelector("input").value = steps[i] ?? 0;
  share.textContent = `${percent(fitted.explained_variance[i] / fitted.total_variance)} of variance`;
  place.textContent = `slider at ${(steps[i] ?? 0).toFixed(1)}\u03c3`;
}

function setSteps(values) {
  steps = values;
  [...$("basis").children].forEach((_, i) => caption(i));
  mix();
}

async function loadBasis(current, wanted) {
  const n = Math.min(wanted, current.n_components);
  const paths = ["mean", ...Array.from({ length: n }, (_, i) => `components/${i + 1}`)];
  const [mean, ...components] = await Promise.all(paths.map((path) => picture(`model/${path}`)));
  return () => {
    // Sliders are kept when the model changes, as one may be in the user's hand.
    const figures = $("basis").children;
    while (figures.length > n) figures[n].remove();
    while (figures.length < n) $("basis").append(slider(figures.length));
    show($("mean"), mean);
    components.forEach((blob, i) => show(figures[i].firstChild, blob));
    $("more").hidden = n === current.n_components;
    setSteps(steps);
  };
}

// No picture can be made from embeddings.
async function loadEnds() {
  const { components } = await json("model/ends");
  const gallery = (images) => make("div", { className: "gallery" }, ...images.map((image) => tile(image)));
  return () => refill($("ends"), components.flatMap(({ share, lowest, highest }, i) => [
    make("h3", {}, `Component ${i + 1}, ${percent(share)} of the variance: the lowest scores, then the highest`),
    make("div", { className: "ends" }, gallery(lowest), gallery(highest)),
  ]));
}

section($("components"), {
  inputs: ({ store }) => (hasModel(store) ? { nWanted, isEmbedded: Boolean(store.embed) } : null),
  async load({ nWanted, isEmbedded }) {
    const [current, curve] = await Promise.all([model(), picture("model/curve")]);
    const drawRest = await (isEmbedded ? loadEnds() : loadBasis(current, nWanted));
    return () => {
      fitted = current;
      $("preparation").textContent = current.preparation.join(" ");
      show($("curve"), curve);
      drawRest();
    };
  },
});

// The search says what is wrong with a query that cannot be projected.
$("to-query").onclick = () => projection(queryOf(state)).then(({ code }) => setSteps(code.slice(0, fitted.n_components).map((value, i) => value / deviation(i))), () => {});
$("to-mean").onclick = () => setSteps([]);
$("more").onclick = () => {
  nWanted += PAGE;
  set({});
};
