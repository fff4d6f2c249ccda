// Building the page. Names and labels only ever become text nodes or attribute values.
export const $ = (id) => document.getElementById(id);

export function make(name, properties = {}, ...children) {
  const element = Object.assign(document.createElement(name), properties);
  element.append(...children);
  return element;
}

export const count = (n) => n.toLocaleString("en");
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const shortName = (name) => name.split("/").slice(-2).join("/");

export function figure(value) {
  if (value === null) return "too large";
  if (value && (value < 1e-4 || value >= 1e15)) return value.toExponential(2);
  return value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });
}

export function show(img, blob) {
  const url = URL.createObjectURL(blob);
  img.src = url;
  img.decode().catch(() => {}).finally(() => URL.revokeObjectURL(url));
}

export function complain(error) {
  $("alert-text").textContent = error.message;
  $("alert").hidden = false;
}

// `work` runs once at a time, and once more if it was asked for meanwhile. So a dragged slider
// never queues requests, and the last state is always the one shown.
export function latest(work) {
  let running = false;
  let again = false;
  return async () => {
    again = true;
    if (running) return;
    running = true;
    while (again) {
      again = false;
      await work().catch(complain);
    }
    running = false;
  };
}
