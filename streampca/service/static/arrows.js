// The pictures or labels in an element with `data-arrows` are one stop for Tab, and the arrow keys go
// among them as they lie on the screen.
const DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function middle(element) {
  const { x, y, width, height } = element.firstChild.getBoundingClientRect();
  return [x + width / 2, y + height / 2];
}

function neighbour(pins, from, [across, down]) {
  const [x, y] = middle(from);
  let [best, least] = [null, Infinity];
  for (const pin of pins) {
    const [dx, dy] = middle(pin).map((value, i) => value - [x, y][i]);
    const [ahead, aside] = [dx * across + dy * down, Math.abs(dx * down + dy * across)];
    if (ahead > 4 && ahead + 3 * aside < least) [best, least] = [pin, ahead + 3 * aside];
  }
  return best;
}

for (const group of document.querySelectorAll("[data-arrows]")) {
  const pins = () => [...group.querySelectorAll(".pin")];
  const isScatter = group.dataset.arrows === "scatter"; // Its area is the stop, and no picture is.

  function keepOneStop() {
    const stop = isScatter ? null : (pins().find((pin) => pin === document.activeElement) ?? pins()[0]);
    for (const pin of pins()) pin.tabIndex = pin === stop ? 0 : -1;
  }

  new MutationObserver(keepOneStop).observe(group, { childList: true, subtree: true });
  group.addEventListener("focusin", keepOneStop);
  group.addEventListener("keydown", (event) => {
    const [direction, all] = [DIRECTIONS[event.key], pins()];
    if (!direction || event.altKey || event.metaKey || !all.includes(event.target)) return;
    // In a gallery, Left and Right go on into the next row, as in reading.
    const isReading = direction[0] && !isScatter;
    const next = isReading ? all[all.indexOf(event.target) + direction[0]] : neighbour(all, event.target, direction);
    next?.focus({ preventScroll: isScatter });
    event.preventDefault();
    event.stopPropagation();
  });
}
