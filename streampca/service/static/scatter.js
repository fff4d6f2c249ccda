// The scatter. The service sends a sample of what is in view, so its cost is the same for any store.
import { json } from "./api.js";
import { $, count, make, refill } from "./dom.js";
import { followGestures } from "./gestures.js";
import { model } from "./query.js";
import { section } from "./sections.js";
import { go, hasModel, set, state } from "./state.js";
import { pick, pin } from "./tiles.js";

const CELL_PX = 68;
const NEAR_PX = 8;
const N_IN_LEGEND = 40;
const area = $("scatter");
let found = null;
let moved = null; // The box while a gesture is changing it: left, bottom, right and top.
let pins = new Map();
let pinsKey = null; // The state in which they were fetched.

const askedBox = ({ view }) => (view.box ? view.box.split(",").map(Number) : null);
const box = () => moved ?? askedBox(state) ?? found.box;

function place(point, [left, bottom, right, top] = box()) {
  return [(area.clientWidth * (point.x - left)) / (right - left), (area.clientHeight * (top - point.y)) / (top - bottom)];
}

function draw() {
  const size = { width: area.clientWidth * devicePixelRatio, height: area.clientHeight * devicePixelRatio };
  const pen = Object.assign($("dots"), size).getContext("2d");
  const [colors, shown, mark] = [new Map(Object.entries(found.colors)), box(), state.view.mark];
  const isFaint = (point) => Boolean(mark) && point.label !== mark;
  pen.scale(devicePixelRatio, devicePixelRatio);
  for (const point of found.points) {
    pen.fillStyle = colors.get(point.label) ?? "#8a909c";
    pen.globalAlpha = isFaint(point) ? 0.08 : 0.7;
    pen.beginPath();
    pen.arc(...place(point, shown), 3, 0, 2 * Math.PI);
    pen.fill();
  }
  for (const point of found.shown.map((i) => found.points[i])) {
    const [x, y] = place(point, shown);
    Object.assign(pins.get(point.id).style, { left: `${x}px`, top: `${y}px`, opacity: isFaint(point) ? 0.15 : 1 });
  }
}

// The commonest labels in view. Pressing one makes the others faint, as many colours look alike.
function legend() {
  const counts = new Map();
  for (const { label } of found.points) if (Object.hasOwn(found.colors, label ?? "")) counts.set(label, (counts.get(label) ?? 0) + 1);
  const commonest = [...counts.keys()].sort((a, b) => counts.get(b) - counts.get(a)).slice(0, N_IN_LEGEND);
  const labels = [...new Set([...commonest, state.view.mark].filter(Boolean))];
  const keys = labels.sort(new Intl.Collator("en", { numeric: true }).compare).map((label) => {
    const [dot, isMarked] = [make("i"), label === state.view.mark];
    dot.style.background = counts.has(label) ? found.colors[label] : "";
    const onclick = () => go({ mark: isMarked ? null : label });
    return make("button", { className: "pin", key: label, ariaPressed: String(isMarked), onclick }, dot, label);
  });
  const nMore = counts.size - commonest.length;
  return nMore ? [...keys, make("span", {}, `and ${count(nMore)} rarer labels`)] : keys;
}

// Pictures that stay in view are kept while the store stays the same, so they do not blink.
function showPins(points) {
  const key = `${state.store.version} ${state.nOutages}`;
  if (key !== pinsKey) pins.clear();
  [pins, pinsKey] = [new Map(points.map((point) => [point.id, pins.get(point.id) ?? pin(point)])), key];
  refill($("pins"), pins.values());
}

section($("scatter-section"), {
  inputs(state) {
    const { store, view } = state;
    const cells = (px) => Math.max(1, Math.min(32, Math.round(px / CELL_PX)));
    const grid = { columns: cells($("scatter-section").clientWidth), rows: cells(Math.min(560, 1.1 * innerWidth)) };
    return hasModel(store) ? { x: view.across, y: view.up, box: askedBox(state), mark: view.mark, ...grid } : null;
  },
  async load({ mark, ...options }) {
    const nAxes = (await model()).n_axes;
    if (Math.max(options.x, options.y) > nAxes) {
      go({ across: Math.min(options.x, nAxes), up: Math.min(options.y, nAxes), box: null }, { inPlace: true });
      return () => {};
    }
    for (const menu of [$("x-axis"), $("y-axis")]) for (const option of menu.options) option.hidden = option.disabled = option.value > nAxes;
    const current = await json("scatter", options);
    return () => {
      found = current;
      showPins(found.shown.map((i) => found.points[i]));
      refill($("legend"), legend());
      $("scatter-note").textContent = `${count(found.points.length)} of the ${count(found.n_inside)} images in view. Drag or use the arrow keys to move. To zoom, pinch, or use + and -, or Ctrl and the wheel.`;
      draw();
    };
  },
});

// Shift the view by shares of its size, and scale it about the point at those shares of the area.
function move(across, down, scale = 1, [x, y] = [0.5, 0.5]) {
  if (!found) return;
  const [left, bottom, right, top] = box();
  const [width, height] = [right - left, top - bottom];
  const [newLeft, newTop] = [left + width * (x * (1 - scale) + across * scale), top - height * (y * (1 - scale) + down * scale)];
  const next = [newLeft, newTop - height * scale, newLeft + width * scale, newTop];
  if (next[0] < next[2] && next[1] < next[3]) moved = next;
  draw();
}

function settle() {
  if (moved) go({ box: moved.join(",") }, { inPlace: true });
  moved = null;
}

function nearest({ clientX, clientY }) {
  const { left, top } = area.getBoundingClientRect();
  let [best, least] = [null, NEAR_PX];
  const shown = found && box();
  for (const point of found?.points ?? []) {
    const [x, y] = place(point, shown);
    const distance = Math.hypot(left + x - clientX, top + y - clientY);
    if (distance < least) [best, least] = [point, distance];
  }
  return best;
}

followGestures(area, {
  move,
  settle,
  hover: (event) => (area.title = nearest(event)?.name ?? ""),
  tap(event) {
    const point = !event.target.closest("button") && nearest(event);
    if (point) pick(area, point);
  },
});

const STEPS = {
  ArrowLeft: [-0.25, 0], ArrowRight: [0.25, 0], ArrowUp: [0, -0.25], ArrowDown: [0, 0.25],
  "+": [0, 0, 0.5], "=": [0, 0, 0.5], "-": [0, 0, 2],
};

function step(key) {
  move(...STEPS[key]);
  settle();
}

area.onkeydown = (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (key in STEPS) step(key);
  else if (key === "Escape") area.focus();
  else if (key === "Enter" && target === area) $("pins").firstChild?.focus({ preventScroll: true });
  else return;
  event.preventDefault();
};

// A box on one pair of axes means nothing on another.
$("x-axis").onchange = $("y-axis").onchange = () => go({ across: $("x-axis").value, up: $("y-axis").value, box: null });
$("zoom-all").onclick = () => go({ box: null });
$("zoom-in").onclick = () => step("+");
$("zoom-out").onclick = () => step("-");
new ResizeObserver(() => {
  if (found) draw();
  if (state.store) set({}); // The grid of pictures follows the width.
}).observe(area);
