// Building the page. Names and labels only ever become text nodes or attribute values.
export const $ = (id) => document.getElementById(id);

export function make(name, properties = {}, ...children) {
  const element = Object.assign(document.createElement(name), properties);
  element.append(...children.filter(Boolean));
  return element;
}

// Replace an element's children. If one of them had the focus, its successor of the same `key` gets it.
export function refill(element, children) {
  const focused = element.contains(document.activeElement) ? document.activeElement : null;
  element.replaceChildren(...children);
  if (!focused) return;
  const keyed = [...element.querySelectorAll("button, input")];
  (keyed.find((one) => one.key === focused.key) ?? keyed[0])?.focus({ preventScroll: true });
}

export const count = (n) => n.toLocaleString("en");
export const counted = (n, noun, plural = `${noun}s`) => `${count(n)} ${n === 1 ? noun : plural}`;
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const shortName = (name) => name.split("/").slice(-2).join("/");

// In full or with an exponent. A suffix such as "M" would read as a file's size.
export function figure(value) {
  if (value === null) return "too large";
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e7)) return value.toExponential(2);
  return value.toLocaleString("en", size >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 });
}

export function fileSize(nBytes) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(nBytes, 1)) / 3));
  return `${figure(nBytes / 1000 ** power)} ${["bytes", "kB", "MB", "GB"][power]}`;
}

export function show(img, blob) {
  const url = URL.createObjectURL(blob);
  img.src = url;
  img.decode().catch(() => {}).finally(() => URL.revokeObjectURL(url));
}

// `work` runs once at a time, and once more if it was asked for meanwhile. So a dragged slider
// never queues requests, and the last state is always the one shown.
export function latest(work) {
  let running = null;
  let again = false;
  async function run() {
    try {
      while (again) {
        again = false;
        await work();
      }
    } finally {
      running = null;
    }
  }
  return () => {
    again = true;
    // It starts in a step of its own, as `work` may ask for itself again at once.
    running ??= Promise.resolve().then(run);
    return running;
  };
}
