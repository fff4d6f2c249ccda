// The query, its matches, and its reconstruction as k grows.
import { json, picture } from "./api.js";
import { $, count, figure, refill, shortName, show } from "./dom.js";
import { about, model, projection, queryOf } from "./query.js";
import { remembered, section } from "./sections.js";
import { ask, follow, go, state } from "./state.js";
import { tile } from "./tiles.js";

const DISTANCES = { ssd: "RMS", cosine: "cosine distance", correlation: "correlation distance" };
let origin = null; // Where the last pick was made, if that was in another section.

const preview = remembered(async (query) => picture(...(await about("preview", query))));

async function askStoredAt(share, options) {
  const { images } = await json("images", { start: Math.floor(share * state.store.n_images), n: 1 });
  if (images.length && !(options?.inPlace && queryOf(state))) ask({ image: images[0].id }, options);
}

section($("results"), {
  inputs(state) {
    const { metric, space, n, label, under, within, others } = state.view;
    const query = queryOf(state);
    const filters = { label: label || null, under: under || null, within: within || null };
    const options = { metric, space, n, ...filters, others: Boolean(others && query?.stored) };
    return state.store.n_images ? { query, options } : null;
  },
  async load({ query, options }) {
    if (!query) {
      await askStoredAt(0.5, { inPlace: true });
      return () => {};
    }
    const [found, shown] = await Promise.all([json(...(await about("match", query, options))), preview(query)]);
    return () => {
      show($("query"), shown);
      Object.assign($("query-name"), { textContent: shortName(found.query), title: found.query });
      const distance = (match) => `${DISTANCES[options.metric]} ${figure(match.rms ?? match.distance)}`;
      refill($("matches"), found.matches.map((match) => tile(match, distance(match))));
      const isFiltered = options.label || options.under || options.within || options.others;
      const among = `${isFiltered ? "that pass the filters, " : ""}of ${count(state.store.n_images)} images`;
      $("status").textContent = found.matches.length ? `The ${found.matches.length} nearest ${among}.` : "No image passes the filters.";
      $("others").disabled = !query.stored;
    };
  },
});

section($("reconstruction"), {
  inputs(state) {
    const query = state.store.n_components && !state.store.embed && queryOf(state);
    return query ? { query, k: state.view.k } : null;
  },
  async load({ query, k: asked }) {
    const [{ code, residual }, fitted] = await Promise.all([projection(query), model()]);
    const k = asked === "" ? code.length : Math.max(0, Math.min(Math.floor(asked) || 0, code.length));
    const rebuilt = await picture("synthesize", {}, { code: code.slice(0, k) });
    return () => {
      show($("rebuilt"), rebuilt);
      Object.assign($("k"), { max: code.length, value: k });
      const squares = code.slice(k).reduce((sum, value) => sum + value * value, residual);
      const name = fitted.preparation.length ? "Prepared RMS error" : "RMS error";
      $("k-text").textContent = `From ${k} component${k === 1 ? "" : "s"}`;
      $("k-error").textContent = `${name} ${figure(Math.sqrt(squares / fitted.n_values))}`;
    };
  },
});

// A filter that is set is never out of sight.
follow(({ view }) => {
  if (view.label || view.under || view.within || view.others) $("filters").open = true;
});

// A file may have several pages, and in a store of patches the query is one patch of a page.
const outline = remembered(async (file, page) => json(...(await about("outline", { file, page }))));
let scene = null;

section($("part"), {
  inputs: (state) => (queryOf(state)?.file ? queryOf(state) : null),
  async load({ file, page, x, y }) {
    // The results say what is wrong with a file or a page, and another page can still be chosen.
    const found = await outline(file, page).catch(() => outline(file, 0)).catch(() => null);
    return () => {
      const [patch, nPages] = [found && state.store.patches, found?.n_pages ?? 1];
      $("page-choice").hidden = nPages < 2;
      $("page").max = nPages;
      $("n-pages").textContent = count(nPages);
      $("patch-choice").hidden = !patch;
      if (!patch) return;
      scene = found.size;
      $("scene").src = found.image;
      const [left, top, width, height] = [x, y, ...patch].map((px, i) => `${(100 * px) / scene[i % 2]}%`);
      Object.assign($("patch").style, { left, top, width, height });
      [$("left").max, $("top").max] = scene.map((side, i) => side - patch[i]);
    };
  },
});

$("scene").onclick = ({ offsetX, offsetY, target }) => {
  const shares = [offsetX / target.clientWidth, offsetY / target.clientHeight];
  const [left, top] = state.store.patches.map((side, i) => Math.round(Math.max(0, Math.min(shares[i] * scene[i] - side / 2, scene[i] - side))));
  go({ left, top });
};

// A pick in another section brings the search into view, with the focus on the way back.
document.addEventListener("pick", ({ target, detail }) => {
  ask({ image: detail.id });
  if ($("search").contains(target)) return;
  origin = { element: target, section: target.closest("section") };
  Object.assign($("return"), { hidden: false, textContent: `Back to ${origin.section.querySelector("h2").textContent}` });
  $("search").scrollIntoView();
  $("return").focus({ preventScroll: true });
});

function goBack() {
  if (!origin) return;
  const { element, section } = origin;
  const successor = [...section.querySelectorAll(".pin")].find((pin) => pin.key === element.key);
  const place = element.isConnected ? element : (successor ?? section.querySelector("h2"));
  place.focus({ preventScroll: true });
  (place.closest("#scatter") ?? place).scrollIntoView({ block: "center" });
}

$("return").onclick = goBack;
$("search").addEventListener("keydown", ({ key }) => key === "Escape" && goBack());
$("random").onclick = () => askStoredAt(Math.random()).catch(() => {}); // The page says if it is offline.
$("k").oninput = () => go({ k: $("k").value === $("k").max ? null : $("k").value }, { inPlace: true });
