// Reviewing the groups of copies: which of each is kept, and the list of the others.
import { json, reply } from "./api.js";
import { $, count, counted, fileSize, make, refill } from "./dom.js";
import { section } from "./sections.js";
import { go, state } from "./state.js";
import { pin } from "./tiles.js";

const GROUPS_A_PAGE = 20;
const MEMBERS_AT_FIRST = 24;
const MORE_MEMBERS = 200;
// The names that the user chose to keep. They hold whichever groups they are in as the store changes.
const keepers = new Set(JSON.parse(sessionStorage.keepers ?? "[]"));
let shownVersion = null;
let hasListed = false; // Whether the note describes a list. The reason for having none outlasts a redraw.

function group({ n_images, images, names }, number, version) {
  const [first] = names;
  const [heading, rows, more] = [make("h3"), make("div"), make("button", { key: `more ${first}` })];
  const members = [];

  function describe() {
    const keeper = names.find((name) => keepers.has(name)) ?? first;
    heading.replaceChildren(`Group ${count(number + 1)}: ${count(n_images)} images. Keeping `, make("bdi", {}, keeper));
    for (const { image, choice, role } of members) {
      choice.checked = image.name === keeper;
      role.textContent = choice.checked || keepers.has(image.name) ? "kept" : image.confirmed ? "a copy" : "alike, but not confirmed as a copy";
    }
    more.hidden = members.length === n_images;
    more.textContent = `Show more (${count(n_images - members.length)} left)`;
  }

  function member(image) {
    const choice = make("input", { type: "radio", name: `keeper-${number}`, key: `keep ${image.name}`, ariaLabel: `Keep ${image.name}` });
    choice.onchange = () => {
      for (const name of names) keepers.delete(name);
      keepers.add(image.name);
      sessionStorage.keepers = JSON.stringify([...keepers]);
      describe();
    };
    const role = make("b");
    const size = [image.width && `${image.width}\u00d7${image.height} pixels`, image.bytes && fileSize(image.bytes)];
    const facts = make("span", {}, role, ...size.filter(Boolean).map((words) => ` \u00b7 ${words}`));
    members.push({ image, choice, role });
    const words = make("div", {}, make("bdi", { className: "path" }, image.name), facts);
    return make("div", { className: "row" }, pin(image), words, make("label", {}, choice, " Keep"));
  }

  more.onclick = async () => {
    try {
      const found = await json("duplicates", { start: number, n: 1, first_member: members.length, members: MORE_MEMBERS, version });
      if (found.version !== version) throw new Error("The groups have changed. Refresh them.");
      const added = found.groups[0].images.filter((image) => members.every((one) => one.image.name !== image.name)).map(member);
      rows.append(...added);
      added[0]?.firstChild.focus();
      describe();
    } catch (error) {
      more.textContent = error.message;
    }
  };
  rows.append(...images.map(member));
  describe();
  return make("div", { className: "group", role: "group", ariaLabel: `Group ${number + 1}` }, heading, rows, more);
}

section($("duplicates-section"), {
  button: $("find-duplicates"),
  inputs: ({ store, view }) => (store.n_images ? { page: Math.max(1, Math.floor(view.groups) || 1) } : null),
  async load({ page }, options) {
    const start = (page - 1) * GROUPS_A_PAGE;
    const { n_groups, groups, version } = await json("duplicates", { start, n: GROUPS_A_PAGE, members: MEMBERS_AT_FIRST, names: true, ...options });
    const nPages = Math.max(1, Math.ceil(n_groups / GROUPS_A_PAGE));
    if (page > nPages) go({ groups: nPages }, { inPlace: true });
    return () => {
      if (version !== shownVersion && hasListed) $("discard-note").textContent = "";
      shownVersion = version;
      const range = `Groups ${count(start + 1)} to ${count(start + groups.length)} of ${count(n_groups)}, the largest first.`;
      $("duplicates-note").textContent = n_groups ? range : "No image is a copy of another.";
      $("discard").hidden = !n_groups;
      $("group-pages").hidden = nPages === 1;
      [$("earlier-groups").disabled, $("later-groups").disabled] = [page === 1, page === nPages];
      $("group-page").max = nPages;
      refill($("duplicates"), groups.map((one, i) => group(one, start + i, version)));
      return version;
    };
  },
});

async function download() {
  $("discard-note").textContent = "Checking each file against the one that is kept\u2026";
  const choices = () => JSON.stringify([shownVersion, ...keepers]);
  const sent = choices();
  const found = await reply("duplicates/discard", { version: shownVersion }, { keepers: [...keepers] });
  const list = await found.blob();
  const [nListed, nCopies] = [(await list.text()).split("\n").length - 1, Number(found.headers.get("Streampca-Copies"))];
  if (choices() !== sent) throw new Error("The groups or your choices changed during the check. Download the list again.");
  hasListed = true;
  const link = make("a", { href: URL.createObjectURL(list), download: "discard.txt" });
  if (nListed) link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60000);
  const left = ` ${count(nCopies - nListed)} of the ${count(nCopies)} copies are left off: they hold something that the kept file lacks, may be the first version, are not files of their own, or could not be confirmed.`;
  return `${nListed ? `discard.txt lists ${counted(nListed, "file")}` : "No file is safe to delete"}. Nothing was deleted.${nListed < nCopies ? left : ""}`;
}

$("discard").onclick = async () => {
  if ($("discard").ariaDisabled === "true") return; // A button that is really disabled loses the focus.
  [$("discard").ariaDisabled, hasListed] = ["true", false];
  $("discard-note").textContent = await download().catch((error) => error.message);
  $("discard").ariaDisabled = "false";
};
for (const [id, step] of [["earlier-groups", -1], ["later-groups", 1]]) {
  $(id).onclick = () => {
    go({ groups: Number(state.view.groups) + step });
    $("duplicates-title").focus();
  };
}
