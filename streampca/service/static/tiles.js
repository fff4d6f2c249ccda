// Stored images as buttons. Pressing one makes it the query.
import { thumbnail } from "./api.js";
import { make, shortName, show } from "./dom.js";

// A "pick" event goes up the page from the element that was pressed.
export function pick(element, image) {
  element.dispatchEvent(new CustomEvent("pick", { detail: image, bubbles: true }));
}

export function pin(image, ...captions) {
  const img = make("img", { alt: "" });
  // An image that was removed meanwhile stays blank, until its section catches up.
  thumbnail(image).then((blob) => show(img, blob), () => {});
  const title = image.label ? `${image.name} (${image.label})` : image.name;
  const button = make("button", { title, key: image.name, className: "pin", onclick: () => pick(button, image) }, img, ...captions);
  return button;
}

export function tile(image, ...notes) {
  const lines = [...notes, image.label].filter(Boolean).map((line) => make("span", {}, line));
  const button = pin(image, make("b", {}, make("bdi", {}, shortName(image.name))), ...lines);
  button.classList.add("tile");
  return button;
}
