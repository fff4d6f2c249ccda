// Time courses or score maps. A click picks the image at that point.
import { json } from "./api.js";
import { $, figure, make, refill, shortName, show } from "./dom.js";
import { section } from "./sections.js";
import { hasModel } from "./state.js";
import { pick } from "./tiles.js";

const STEPS = { ArrowLeft: "left", ArrowRight: "right", ArrowUp: "up", ArrowDown: "down" };

function chart({ svg, peak }, number, version) {
  const [width, height] = svg.match(/viewBox="0 0 (\S+) ([^"]+)"/).slice(1).map(Number);
  const [img, marker, caption] = [make("img", { alt: "" }), make("i", { hidden: true }), make("span", { role: "status" })];
  show(img, new Blob([svg], { type: "image/svg+xml" }));
  const ariaLabel = `Score ${number}. The arrow keys go through the images, and Enter picks one.`;
  const area = make("button", { className: "chart", key: number, ariaLabel }, img, marker);
  let marked = { x: width / 2, y: height / 2 };
  let moves = Promise.resolve(); // In order, as each starts where the last one ended.

  function move(point, step, picks) {
    moves = moves.then(async () => {
      marked = await json(`scores/${number}/image`, { x: (point ?? marked).x, y: (point ?? marked).y, step, version });
      marker.hidden = false;
      Object.assign(marker.style, { left: `${(100 * marked.x) / width}%`, top: `${(100 * marked.y) / height}%` });
      caption.textContent = `${shortName(marked.name)} scores ${figure(marked.score)}`;
      if (picks) pick(area, marked);
    }).catch((error) => (caption.textContent = error.message));
  }

  area.onclick = ({ clientX, clientY, detail }) => {
    const box = img.getBoundingClientRect();
    const point = { x: ((clientX - box.x) * width) / box.width, y: ((clientY - box.y) * height) / box.height };
    move(detail ? point : null, null, true); // A click by keyboard has no place.
  };
  area.onkeydown = (event) => {
    if (!(event.key in STEPS) || event.altKey || event.metaKey) return;
    event.preventDefault();
    move(null, STEPS[event.key], false);
  };
  const scale = peak === null ? "" : `, from \u2212${figure(peak)} in blue to +${figure(peak)} in red`;
  return make("figure", {}, make("h3", {}, `Score ${number}${scale}`), area, make("figcaption", {}, caption));
}

section($("scores-section"), {
  button: $("find-scores"),
  inputs: ({ store }) => (hasModel(store) ? {} : null),
  async load() {
    const { note, charts, version } = await json("scores");
    return () => {
      $("scores-note").textContent = charts.length ? `${note} Click a point to search from its image.` : note;
      refill($("scores"), charts.map((one, i) => chart(one, i + 1, version)));
      return version;
    };
  },
});
