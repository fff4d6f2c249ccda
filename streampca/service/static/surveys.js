// Outliers and duplicates. They read the whole store, so on a large one they wait to be asked for.
import { json } from "./api.js";
import { $, count, figure, latest, make } from "./dom.js";
import { tile } from "./tiles.js";

const AT_ONCE_UP_TO = 20000; // Images.

// `build` gives the section's note and its children.
function survey(name, n, build) {
  const run = latest(async () => {
    const note = $(`${name}-note`);
    note.textContent = "Reading the store\u2026";
    const found = await json(name, { n }).finally(() => note.replaceChildren());
    const [text, children] = build(found);
    note.textContent = text;
    $(name).replaceChildren(...children);
    $(`find-${name}`).textContent = "Refresh";
  });
  $(`find-${name}`).onclick = run;
  return run;
}

const outliers = survey("outliers", 16, (found) => [
  "The images that belong least, with their scores.",
  found.outliers.map((one) => tile(one, one.kind ?? figure(one.score))),
]);

function member(image) {
  return tile(image, image.width ? `${image.role} ${image.width}x${image.height}` : image.role);
}

function group({ n_images, images }) {
  const tiles = make("div", { className: "gallery" }, ...images.map(member));
  return make("div", {}, make("h3", {}, `${count(n_images)} images`), tiles);
}

const duplicates = survey("duplicates", 24, ({ n_groups, groups }) => [
  n_groups
    ? `The largest groups of copies, each with the one to keep first: ${groups.length} of ${count(n_groups)}.`
    : "No image is a copy of another.",
  groups.map(group),
]);

export function startSurveys(info) {
  if (!info.n_images || info.n_images > AT_ONCE_UP_TO) return;
  if (info.n_components) outliers();
  duplicates();
}
