// The query, its matches, and its reconstruction as k grows.
import { json, picture } from "./api.js";
import { $, complain, count, figure, latest, shortName, show } from "./dom.js";
import { tile } from "./tiles.js";

let info = null;
let query = null; // It has a `file` or a stored image's `id`, and until it is answered the `earlier` query.
let projection = null;
let model = null;

const about = (path, options = {}) => [path, { ...options, stored: query.id }, query.file ?? null];

export const queryCode = () => projection?.code ?? [];

const rebuild = latest(async () => {
  if (!projection) return;
  const k = Number($("k").value);
  const { code, residual } = projection;
  show($("rebuilt"), await picture("synthesize", {}, { code: code.slice(0, k) }));
  const squares = code.slice(k).reduce((sum, value) => sum + value * value, residual);
  const name = model.preparation.length ? "Prepared RMS error" : "RMS error";
  $("k-text").textContent = `From ${k} component${k === 1 ? "" : "s"}`;
  $("k-error").textContent = `${name} ${figure(Math.sqrt(squares / model.n_values))}`;
});

export const project = latest(async () => {
  if (!query || !info.n_components || info.embed) return;
  const wasFull = !projection || $("k").value === $("k").max;
  [projection, model] = await Promise.all([json(...about("project")), json("model")]);
  $("k").max = projection.code.length;
  if (wasFull) $("k").value = $("k").max;
  await rebuild();
});

const search = latest(async () => {
  if (!query) return;
  const asked = query;
  $("add").hidden = !(info.writable && asked.file);
  if (!info.n_images) return;
  $("matches").ariaBusy = "true";
  try {
    const options = { n: $("count").value, metric: $("metric").value };
    const [found, preview] = await Promise.all([json(...about("match", options)), picture(...about("preview"))]);
    show($("query"), preview);
    $("query-name").textContent = shortName(found.query);
    $("query-name").title = found.query;
    $("matches").replaceChildren(...found.matches.map((match) => tile(match, figure(match.rms ?? match.distance))));
    const part = found.others ? ` to the first of ${count(found.others.length + 1)} pages or patches` : "";
    $("status").textContent = `${asked.note ?? ""}The ${found.matches.length} nearest${part}, of ${count(info.n_images)} images.`;
    asked.earlier = null;
    project();
  } catch (error) {
    if (query === asked) query = asked.earlier ?? asked; // What is on show stays the query.
    $("add").hidden = true;
    throw error;
  } finally {
    $("matches").ariaBusy = "false";
  }
});

function ask(wanted) {
  $("alert").hidden = true;
  if (wanted.file?.size > info.limits.upload_bytes) {
    return complain(new Error(`The file is over the limit of ${count(info.limits.upload_bytes)} bytes.`));
  }
  query = { ...wanted, earlier: query };
  $("search-title").focus({ preventScroll: true }); // The pressed picture is about to be replaced.
  if ($("search").getBoundingClientRect().top < 0) $("search").scrollIntoView();
  search();
}

async function storedAt(start) {
  const { images } = await json("images", { start, n: 1 });
  return images[0] ?? null;
}

const askFile = (files) => files.length && ask({ file: files[0] });

async function add(event) {
  event.preventDefault();
  const { added } = await json("images", { label: $("label").value || null }, query.file);
  info = await json("info");
  query.note = added ? "Added to the store. " : "The store has this image already. ";
  search();
}

export async function showSearch(current) {
  info = current;
  if (query) return;
  if (!info.n_images) {
    $("status").textContent = "The store holds no images yet.";
    return;
  }
  const first = await storedAt(Math.floor(info.n_images / 2));
  query ??= first;
  search();
}

$("choose").onclick = () => $("file").click();
$("file").onchange = () => {
  askFile($("file").files);
  $("file").value = "";
};
$("random").onclick = () => storedAt(Math.floor(Math.random() * info.n_images)).then((one) => one && ask(one), complain);
$("metric").onchange = $("count").onchange = search;
$("k").oninput = rebuild;
$("add").onsubmit = (event) => add(event).catch(complain);
document.addEventListener("pick", (event) => ask(event.detail));
document.addEventListener("paste", (event) => askFile(event.clipboardData.files));
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", name === "dragover");
    if (name === "drop") askFile(event.dataTransfer.files);
  });
}
