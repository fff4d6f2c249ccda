// The files that were dropped, pasted or chosen: each with what the store makes of it, and what became of it.
import { checkStore, json } from "./api.js";
import { $, counted, fileSize, latest, make } from "./dom.js";
import { keep, keyFor } from "./files.js";
import { ask, follow, state } from "./state.js";

let entries = [];
let queue = Promise.resolve(); // Files go to the service one at a time.

// In a store of patches, the search starts from the middle one.
function searchFrom({ key, size }) {
  const [left, top] = state.store.patches?.map((side, i) => Math.max(0, Math.floor((size[i] - side) / 2))) ?? [];
  keep(key);
  ask({ file: key, left, top });
}

// An entry is "reading", "refused", "ready", "adding", or "stored" once the store has it.
function report(entry, stage, words) {
  const { row, status, label, button, thumbnail } = entry;
  [entry.stage, row.dataset.stage, status.textContent] = [stage, stage, words];
  thumbnail.hidden = stage === "reading" || stage === "refused";
  label.hidden = button.hidden = !state.store?.writable || !["ready", "stored"].includes(stage);
  button.textContent = stage === "stored" ? "Change the label" : "Add";
  const nReady = entries.filter((one) => one.stage === "ready").length;
  $("add-all").hidden = !state.store?.writable || nReady < 2;
  if ($("add-all").hidden) $("label-all").value = ""; // No file takes a label that cannot be seen.
  $("add-all-button").textContent = `Add these ${nReady} files`;
}

const labelled = (label) => (label ? `with the label \u201c${label}\u201d` : "with no label");

async function read(entry) {
  const limit = state.store.limits.upload_bytes;
  if (entry.file.size > limit) throw new Error(`It is over the limit of ${fileSize(limit)}.`);
  // The browser reads a chosen file anew at each use, and the user may delete it meanwhile.
  entry.file = new File([await entry.file.arrayBuffer()], entry.file.name);
  entry.key = keyFor(entry.file);
  const { n_pages, size, image, stored } = await json("outline", {}, entry.file);
  entry.size = size;
  entry.thumbnail.firstChild.src = image;
  entry.label.value = stored ? (stored.label ?? "") : $("label-all").value;
  if (stored) return report(entry, "stored", `The store has this file already, ${labelled(stored.label)}.`);
  const what = `${counted(n_pages, n_pages > 1 ? "page" : "image")}${state.store.patches ? ", to be cut into patches" : ""}`;
  report(entry, "ready", state.store.writable ? `Not added yet: ${what}.` : `${what}.`);
}

function add(entry) {
  const [label, before] = [entry.label.value.trim(), entry.stage];
  if (before === "stored" && !label) return report(entry, before, "Type the new label first.");
  report(entry, "adding", "Adding\u2026");
  queue = queue.then(async () => {
    try {
      const { added, relabelled } = await json("images", { label: label || null }, entry.file);
      const done = added ? `Added ${counted(added, "image")}, ${labelled(label)}.` : `Its label is now \u201c${label}\u201d.`;
      report(entry, "stored", added || relabelled ? done : "The store has this file already. Nothing was changed.");
      checkStore();
    } catch (error) {
      report(entry, before, `Not added. ${error.message}`);
    }
  });
}

// A file may have been taken out of the store again, by `remove` or `rollback`.
const recheck = latest(async () => {
  await queue;
  for (const entry of entries.filter((one) => one.stage === "stored")) {
    const found = await json("outline", {}, entry.file).catch(() => null);
    if (found && !found.stored && entry.stage === "stored") report(entry, "ready", "It is no longer in the store.");
  }
});
let before = null;
follow(({ store }) => {
  if (store?.n_images < before?.n_images) recheck(); // Each check sends the files again.
  before = store;
});

function entryFor(file) {
  const entry = { file, status: make("span", { role: "status" }) };
  entry.thumbnail = make("button", { className: "pin", title: `Search from ${file.name}`, onclick: () => searchFrom(entry) }, make("img", { alt: "" }));
  entry.label = make("input", { ariaLabel: `Label of ${file.name}`, placeholder: "Label (optional)", maxLength: 256 });
  entry.button = make("button");
  entry.thumbnail.type = "button";
  const words = make("div", {}, make("b", {}, make("bdi", {}, file.name)), entry.status);
  entry.row = make("form", { className: "row" }, entry.thumbnail, words, entry.label, entry.button);
  entry.row.onsubmit = (event) => {
    event.preventDefault();
    add(entry);
  };
  return entry;
}

// The first of them that can be read becomes the query.
function take(files) {
  const taken = [...files].map(entryFor);
  entries = [...taken, ...entries];
  $("files").prepend(...taken.map((entry) => entry.row));
  $("dropped").hidden = !entries.length;
  let hasQuery = false;
  for (const entry of taken) {
    report(entry, "reading", "Reading\u2026");
    queue = queue.then(async () => {
      try {
        while (!state.store) await new Promise((resolve) => setTimeout(resolve, 100));
        await read(entry);
        if (!hasQuery) searchFrom(entry);
        hasQuery = true;
      } catch (error) {
        report(entry, "refused", `Refused. ${error.message}`);
      }
    });
  }
  if (taken.length) $("search").scrollIntoView({ block: "nearest" });
}

$("add-all").onsubmit = (event) => {
  event.preventDefault();
  for (const entry of entries.filter((one) => one.stage === "ready")) add(entry);
  $("label-all").value = "";
};
// It fills in each file's own field, so that what will be stored can be seen.
$("label-all").oninput = () => {
  for (const entry of entries) if (entry.stage === "ready") entry.label.value = $("label-all").value;
};
$("clear").onclick = () => {
  entries = [];
  $("label-all").value = "";
  $("files").replaceChildren();
  $("dropped").hidden = true;
  $("choose").focus();
};
$("choose").onclick = () => $("file").click();
$("file").onchange = () => {
  take($("file").files);
  $("file").value = "";
};
document.addEventListener("paste", (event) => take(event.clipboardData.files));
for (const name of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", name === "dragover");
    if (name === "drop") take(event.dataTransfer.files);
  });
}
