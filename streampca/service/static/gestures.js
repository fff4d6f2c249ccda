// Dragging, pinching and the wheel on an area, by mouse or by touch.
const LEAST_DRAG_PX = 4;

// `move(across, down, scale, about)` hears how the view should shift, in shares of the area, and
// scale about a point. `settle()` ends a gesture, and a press that was none is a `tap(event)`.
export function followGestures(area, { move, settle, hover, tap }) {
  const pointers = new Map();
  let hasMoved = false;

  function shares(x, y) {
    const { left, top, width, height } = area.getBoundingClientRect();
    return [(x - left) / width, (y - top) / height];
  }

  // The middle of the fingers that are down, and how far apart the first two are.
  function grip() {
    const [[x, y], [otherX, otherY] = [x, y]] = pointers.values();
    return { at: shares((x + otherX) / 2, (y + otherY) / 2), spread: Math.hypot(otherX - x, otherY - y) };
  }

  area.onpointerdown = (event) => {
    if (event.isPrimary) {
      pointers.clear();
      hasMoved = false;
    }
    pointers.set(event.pointerId, [event.clientX, event.clientY]);
  };
  area.onpointermove = (event) => {
    const last = event.buttons && pointers.get(event.pointerId);
    if (!last) return hover(event);
    hasMoved ||= Math.hypot(event.clientX - last[0], event.clientY - last[1]) >= LEAST_DRAG_PX;
    if (!hasMoved) return;
    area.setPointerCapture(event.pointerId);
    const before = grip();
    pointers.set(event.pointerId, [event.clientX, event.clientY]);
    const after = grip();
    const scale = before.spread && after.spread ? before.spread / after.spread : 1;
    move(before.at[0] - after.at[0], before.at[1] - after.at[1], scale, before.at);
  };
  area.onpointerup = area.onpointercancel = (event) => {
    pointers.delete(event.pointerId);
    if (!pointers.size) settle();
  };
  area.onclick = (event) => hasMoved || tap(event);
  area.addEventListener("wheel", (event) => {
    if (!event.ctrlKey) return; // A pinch on a touchpad, or Ctrl and the wheel. The wheel alone scrolls.
    event.preventDefault();
    move(0, 0, 2 ** (Math.max(-50, Math.min(50, event.deltaY)) / 100), shares(event.clientX, event.clientY));
    settle();
  }, { passive: false });
}
