// Stored images as buttons. Pressing one sends a "pick" event up the page.
import { thumbnail } from "./api.js";
import { make, shortName, show } from "./dom.js";

export function pick(element, image) {
  element.dispatchEvent(new CustomEvent("pick", { detail: image, bubbles: true }));
}

export function pin(image, ...captions) {
  const img = make("img", { alt: "" });
  // An image that was removed meanwhile stays blank.
  thumbnail(image).then((blob) => show(img, blob), () => {});
  const title = image.label ? `${image.name} (${image.label})` : image.name;
  const button = make("button", { title, onclick: () => pick(button, image) }, img, ...captions);
  return button;
}

export function tile(image, note = "") {
  const line = [note, image.label].filter(Boolean).join(" \u00b7 ");
  const button = pin(image, make("b", {}, make("bdi", {}, shortName(image.name))), make("span", {}, line));
  button.className = "tile";
  return button;
}
