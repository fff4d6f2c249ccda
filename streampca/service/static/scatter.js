// The scatter. The service sends a sample of what is in view, so its cost is the same for any store.
import { json } from "./api.js";
import { $, count, latest, make } from "./dom.js";
import { pick, pin } from "./tiles.js";

const CELL_PX = 68;
const NEAR_PX = 8;
const area = $("scatter");
let found = null;
let box = null; // Left, bottom, right and top; null for everything.
let grip = null;
let pins = new Map();

function place(point) {
  const [left, bottom, right, top] = box ?? found.box;
  return [(area.clientWidth * (point.x - left)) / (right - left), (area.clientHeight * (top - point.y)) / (top - bottom)];
}

function draw() {
  const canvas = Object.assign($("dots"), {
    width: area.clientWidth * devicePixelRatio,
    height: area.clientHeight * devicePixelRatio,
  });
  const pen = canvas.getContext("2d");
  const colors = new Map(Object.entries(found.colors));
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.globalAlpha = 0.6;
  for (const point of found.points) {
    pen.fillStyle = colors.get(point.label) ?? "#8a909c";
    pen.beginPath();
    pen.arc(...place(point), 3, 0, 2 * Math.PI);
    pen.fill();
  }
  found.shown.forEach((index, i) => {
    const [x, y] = place(found.points[index]);
    Object.assign($("pins").children[i].style, { left: `${x}px`, top: `${y}px` });
  });
}

function key([label, color]) {
  const dot = make("i");
  dot.style.background = color;
  return make("span", {}, dot, label);
}

// Pictures that stay in view are kept, so they do not blink. None is a stop for Tab, or a hundred
// would lie between this section and the next.
function showPins(points) {
  if ($("pins").contains(document.activeElement)) area.focus();
  pins = new Map(points.map((point) => [point.id, pins.get(point.id) ?? Object.assign(pin(point), { tabIndex: -1 })]));
  $("pins").replaceChildren(...pins.values());
}

const refresh = latest(async () => {
  const cells = (px) => Math.max(1, Math.min(32, Math.round(px / CELL_PX)));
  const grid = { columns: cells(area.clientWidth), rows: cells(area.clientHeight) };
  found = await json("scatter", { x: $("x-axis").value, y: $("y-axis").value, box, ...grid });
  showPins(found.shown.map((i) => found.points[i]));
  $("legend").replaceChildren(...Object.entries(found.colors).map(key));
  $("scatter-note").textContent =
    `${count(found.points.length)} of the ${count(found.n_inside)} images in view. ` +
    "Drag or arrow keys to move; Ctrl and the wheel or + and - to zoom.";
  draw();
});

// Shift the view by shares of its size, and scale it about its middle.
function move(across, up, scale = 1) {
  if (!found) return;
  const [left, bottom, right, top] = box ?? found.box;
  const [width, height] = [right - left, top - bottom];
  const [x, y] = [left + width * (0.5 + across), bottom + height * (0.5 + up)];
  const next = [x - (width * scale) / 2, y - (height * scale) / 2, x + (width * scale) / 2, y + (height * scale) / 2];
  if (next[0] < next[2] && next[1] < next[3]) box = next;
  draw();
}

function go(...step) {
  move(...step);
  refresh();
}

function showAll() {
  box = null;
  refresh();
}

function offset(event) {
  const { left, top } = area.getBoundingClientRect();
  return [event.clientX - left, event.clientY - top];
}

function nearest(event) {
  const [x, y] = offset(event);
  let [best, least] = [null, NEAR_PX];
  for (const point of found?.points ?? []) {
    const [px, py] = place(point);
    const distance = Math.hypot(px - x, py - y);
    if (distance < least) [best, least] = [point, distance];
  }
  return best;
}

area.onpointerdown = (event) => {
  grip = { x: event.clientX, y: event.clientY, moved: false };
};
area.onpointermove = (event) => {
  if (!grip || !event.buttons) {
    area.title = nearest(event)?.name ?? "";
    return;
  }
  const [dx, dy] = [event.clientX - grip.x, event.clientY - grip.y];
  if (!grip.moved && Math.hypot(dx, dy) < 4) return;
  area.setPointerCapture(event.pointerId);
  grip = { x: event.clientX, y: event.clientY, moved: true };
  move(-dx / area.clientWidth, dy / area.clientHeight);
};
area.onlostpointercapture = (event) => event.target === area && refresh();
area.onclick = (event) => {
  const point = !grip?.moved && !event.target.closest("button") && nearest(event);
  if (point) pick(area, point);
};
area.addEventListener("wheel", (event) => {
  if (!event.ctrlKey) return; // A pinch, or Ctrl and the wheel. The wheel alone scrolls the page.
  event.preventDefault();
  const [x, y] = offset(event);
  const scale = 2 ** (Math.max(-50, Math.min(50, event.deltaY)) / 100);
  go((x / area.clientWidth - 0.5) * (1 - scale), (0.5 - y / area.clientHeight) * (1 - scale), scale);
}, { passive: false });

const STEPS = {
  ArrowLeft: [-0.25, 0], ArrowRight: [0.25, 0], ArrowUp: [0, 0.25], ArrowDown: [0, -0.25],
  "+": [0, 0, 0.5], "=": [0, 0, 0.5], "-": [0, 0, 2],
};

area.onkeydown = (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target !== area && key.startsWith("Arrow")) {
    const isBack = key === "ArrowLeft" || key === "ArrowUp";
    (isBack ? target.previousSibling : target.nextSibling)?.focus({ preventScroll: true });
  } else if (key in STEPS) go(...STEPS[key]);
  else if (key === "Escape") area.focus();
  else if (key === "Enter" && target === area) $("pins").firstChild?.focus({ preventScroll: true });
  else return;
  event.preventDefault();
};

export function showScatter(model) {
  if ($("x-axis").length !== model.n_axes) {
    for (const [id, first] of [["x-axis", 1], ["y-axis", Math.min(2, model.n_axes)]]) {
      const options = Array.from({ length: model.n_axes }, (_, i) => new Option(`component ${i + 1}`, i + 1));
      $(id).replaceChildren(...options);
      $(id).value = first;
    }
  }
  refresh();
}

$("x-axis").onchange = $("y-axis").onchange = $("zoom-all").onclick = showAll;
$("zoom-in").onclick = () => go(...STEPS["+"]);
$("zoom-out").onclick = () => go(...STEPS["-"]);
new ResizeObserver(() => found && refresh()).observe(area);
