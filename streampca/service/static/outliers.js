// The images that belong least, each beside where it differs from its reconstruction.
import { json, reply } from "./api.js";
import { $, figure, make, refill, show } from "./dom.js";
import { section } from "./sections.js";
import { hasModel } from "./state.js";
import { tile } from "./tiles.js";

const N_SHOWN = 16;
const MEASURES = {
  overall: { note: "The images that belong least, by all the evidence.", says: (one) => one.kind ?? `score ${figure(one.score)}` },
  residual: { note: "The images that the components rebuild worst.", says: (one) => `RMS error ${figure(one.rms)}` },
  distance: { note: "The images that lie farthest from the mean, along the components.", says: (one) => `Mahalanobis distance ${figure(one.distance)}` },
  label: { note: "The images whose neighbours mostly have another label.", says: (one) => `likelier: ${one.likelier_label}` },
};

function difference(image) {
  const [img, scale] = [make("img", { alt: "Where it differs from its reconstruction" }), make("span")];
  reply("reconstruct", { stored: image.id, residual: true }, null, "image/png").then(async (found) => {
    show(img, await found.blob());
    scale.textContent = `up to \u00b1${figure(Number(found.headers.get("Streampca-Peak")))}`;
  }, () => {}); // As for a thumbnail.
  return make("figure", {}, img, make("figcaption", {}, make("b", {}, "Difference"), scale));
}

section($("outliers-section"), {
  button: $("find-outliers"),
  inputs: ({ store, view }) => (hasModel(store) ? { by: view.by, isEmbedded: Boolean(store.embed) } : null),
  async load({ by, isEmbedded }) {
    const { outliers, version } = await json("outliers", { by, n: N_SHOWN });
    const [{ note, says }, isCompared] = [MEASURES[by], by !== "label" && !isEmbedded];
    return () => {
      const colors = isCompared ? " Red is where an image is above its reconstruction, and blue where it is below." : "";
      $("outliers-note").textContent = outliers.length ? note + colors : "No label looks wrong.";
      $("outliers").className = isCompared ? "pairs" : "gallery";
      const shown = (one) => (isCompared ? make("div", { className: "gallery" }, tile(one, says(one)), difference(one)) : tile(one, says(one)));
      refill($("outliers"), outliers.map(shown));
      return version;
    };
  },
});
