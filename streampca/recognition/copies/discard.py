"""The list of files that may be deleted. Whatever is in doubt stays off it."""

import filecmp
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128_digest

from streampca.errors import InputError, StreamPCAError
from streampca.io import outputs, urls
from streampca.recipe import Recipe
from streampca.recognition.copies import lettering, metadata, sharpness
from streampca.recognition.copies.confirmation import as_image
from streampca.recognition.copies.keepers import Facts, Holder, is_lesser
from streampca.recognition.copies.originals import MAX_PIXELS, Original
from streampca.recognition.copies.records import Group
from streampca.recognition.copies.worst_region import is_document
from streampca.runtime.budget import SMALL_PICTURE_BYTES
from streampca.runtime.compute import Compute, Job
from streampca.sources import Part, Rows
from streampca.sources.changes import Change
from streampca.sources.decoding import Checks
from streampca.sources.kinds import kind_of_name
from streampca.sources.reading.reader import read
from streampca.store import Snapshot, pixels
from streampca.store.output_paths import Outputs

_PAIRS_A_TASK = 32
_PICTURE_BYTES = 12  # For each pixel of a file that is being decoded.


class _Copy(NamedTuple):
    keeper: int
    position: int


class _Look(NamedTuple):
    """What a file's picture shows."""

    digest: Hashable
    is_lettered: bool
    is_document: bool
    spectra: sharpness.Spectra | None = None


class DiscardList:
    """A path that must not be written is refused at once, before the work that fills it."""

    def __init__(self, location: urls.Location, allowed: Outputs) -> None:
        name = urls.canonical(location)
        suffix = os.path.splitext(name)[1].lower()
        is_special = os.path.exists(name) and not os.path.isfile(name)
        if is_special or kind_of_name(name) or suffix in (".zarr", ".csv", ".html", ".htm"):
            raise InputError(f"{name} cannot hold a list of paths. Give a file such as copies.txt.")
        allowed.check_file(location, suffix)
        self._location, self._options = location, allowed.options

    def write(
        self,
        snapshot: Snapshot,
        compute: Compute,
        groups: list[Group],
        facts: Mapping[int, Facts],
        keep: str,
    ) -> list[Group]:
        """The same groups, which now say what was listed of each."""
        groups = with_discardable(snapshot, compute, groups, facts, keep)
        with outputs.writing(self._location, self._options) as file:
            file.writelines(os.fsencode(name) + b"\n" for g in groups for name in g.discardable)
        return groups


def with_discardable(
    snapshot: Snapshot,
    compute: Compute,
    groups: list[Group],
    facts: Mapping[int, Facts],
    keep: str = "largest",
) -> list[Group]:
    """The same groups, each naming those of its files that may be deleted. `keep` ranked them."""
    copies = [
        _Copy(group.positions[0], position)
        for group in groups
        for position, member in zip(group.positions[1:], group.members[1:], strict=True)
        if member.confirmed and _is_one_line(member.name)
        if facts[position].holder.stamp and facts[group.positions[0]].holder.stamp
    ]
    copies = [copy for copy in copies if not _may_be_better(copy, facts, keep)]
    copies = _still_copies(snapshot, compute.local, copies, facts)
    keepers = (group.names[0] for group in groups)
    listed = _safe_together(copies, keepers, facts)
    return [
        replace(group, discardable=tuple(name for name in group.names if name in listed))
        for group in groups
    ]


def _is_one_line(name: str) -> bool:
    """Readers split lines and trim them, which could leave another file's name."""
    return name.splitlines() == [name.strip()]


def _may_be_better(copy: _Copy, facts: Mapping[int, Facts], keep: str) -> bool:
    """Whether the copy shows more than its keeper, or may be the version that it was made from."""
    keeper, own = facts[copy.keeper], facts[copy.position]
    if copy.position in keeper.fuller:
        return True
    # Nothing in two pictures tells which of them was mirrored or brightened, but the user may.
    older_by_ns = own.holder.changed_ns - keeper.holder.changed_ns
    is_chosen = (keep == "oldest" and older_by_ns > 0) or (keep == "newest" and older_by_ns < 0)
    return copy.position in keeper.edits and not (is_chosen or is_lesser(own, keeper, copy.keeper))


def _still_copies(
    snapshot: Snapshot, local: Compute, copies: Sequence[_Copy], facts: Mapping[int, Facts]
) -> list[_Copy]:
    """Those whose files hold nothing but what was compared."""
    n_pixels = max((facts[p].n_pixels for p in chain.from_iterable(copies)), default=0)
    searching_bytes = lettering.PIXEL_BYTES * min(n_pixels, MAX_PIXELS)
    task_bytes = SMALL_PICTURE_BYTES + max(_PICTURE_BYTES * n_pixels, searching_bytes)
    task_bytes += 4 * snapshot.recipe.row_bytes
    # A picture that is too large even alone is refused by its decoder, and so is left off.
    task_bytes = min(task_bytes, local.room_bytes)
    fitting = local.allow("Checking the files", lambda n_tasks: n_tasks * task_bytes).compute
    runs = [copies[at : at + _PAIRS_A_TASK] for at in range(0, len(copies), _PAIRS_A_TASK)]
    check = partial(_checked, snapshot, facts, Checks(local.allow_picture))
    jobs = [Job(run, len(run)) for run in runs]
    return list(chain.from_iterable(fitting.map_jobs("Checking the files", check, jobs)))


def _checked(
    snapshot: Snapshot, facts: Mapping[int, Facts], checks: Checks, copies: Sequence[_Copy]
) -> list[_Copy]:
    positions = set(chain.from_iterable(copies))
    changes = {p: _changes(snapshot, p, facts[p], checks) for p in positions}
    remarks = cache(lambda position: metadata.remarks(facts[position].name))
    look = cache(lambda position: _look(snapshot, position, facts[position], checks))

    def is_expendable(copy: _Copy) -> bool:
        kept, own = changes[copy.keeper], changes[copy.position]
        if kept is None or own is None or Change.FIRST_FRAME in own:
            return False
        try:
            if filecmp.cmp(facts[copy.keeper].name, facts[copy.position].name, shallow=False):
                return True
        except OSError:
            return False
        if not (
            _shows_all(snapshot.recipe, own) and remarks(copy.position) <= remarks(copy.keeper)
        ):
            return False
        keeper, other = map(look, copy)
        if keeper is None or other is None:
            return False
        if keeper.digest == other.digest:
            return True
        is_smaller = facts[copy.keeper].n_pixels < facts[copy.position].n_pixels
        return _read_alike(keeper, other) and (is_smaller or not _is_sharper(other, keeper))

    return list(filter(is_expendable, copies))


def _shows_all(recipe: Recipe, changes: Change) -> bool:
    """Whether looking alike is enough to make a copy.

    It is not for what transparency hides or a selection leaves out, nor for measurements, which
    may differ from each other by no more than a picture does from its JPEG.
    """
    is_partial = recipe.select or recipe.axes or Change.FLATTENED in changes
    return recipe.dtype == "uint8" and not is_partial


def _look(snapshot: Snapshot, position: int, facts: Facts, checks: Checks) -> _Look | None:
    (stored,) = pixels.take(snapshot, [position])
    values = Original(facts.name, stored, snapshot.recipe, admit=checks.admit).all_pixels()
    if values is None:
        return None
    digest = values.shape, xxh3_128_digest(np.ascontiguousarray(values).data)
    if values.ndim < 2 or values.shape[2:] not in ((), (3,)):  # Bands are equal but for units.
        return _Look(digest, is_lettered=False, is_document=False)
    spectra, picture = sharpness.spectra(values), as_image(values).convert("L")
    if (excess := picture.width * picture.height / MAX_PIXELS) > 1:
        picture.thumbnail((picture.width / excess**0.5, picture.height / excess**0.5))
    is_lettered = facts.has_caption or lettering.has_lettering(picture)
    return _Look(digest, is_lettered, is_document(picture), spectra)


def _read_alike(kept: _Look, own: _Look) -> bool:
    """Whether it is sure that the copy bears no words or figures but the keeper's.

    Confirmation lets a caption pass, and can take one digit of a time stamp for noise. It compares
    documents closely enough.
    """
    return (kept.is_document and own.is_document) or not (kept.is_lettered or own.is_lettered)


def _is_sharper(own: _Look, kept: _Look) -> bool:
    """Then the keeper has lost detail, by being enlarged, blurred or compressed."""
    return bool(own.spectra and kept.spectra and sharpness.is_sharper(own.spectra, kept.spectra))


def _changes(snapshot: Snapshot, position: int, facts: Facts, checks: Checks) -> Change | None:
    """What reading does to the file. None unless it is one picture, and gives the stored pixels."""
    part = Part(facts.name, 0, "image", facts.holder.n_bytes or 0)
    try:
        items = iter(read([part], snapshot.recipe, checks=checks))
        rows, is_alone = next(items, None), next(items, None) is None
    except (OSError, StreamPCAError):
        return None
    if not (isinstance(rows, Rows) and is_alone) or metadata.has_further_views(facts.name):
        return None
    (stored,) = pixels.take(snapshot, [position])
    return rows.changes if np.array_equal(rows.pixels.ravel(), stored, equal_nan=True) else None


def _safe_together(
    copies: Iterable[_Copy], keepers: Iterable[str], facts: Mapping[int, Facts]
) -> set[str]:
    """The names of those that are unchanged, as are their keepers, and are no keeper's file.

    Files are told apart by inode, which sees through links of both kinds and other spellings.
    """
    kept = set(map(_inode, keepers))
    entries: dict[tuple[object, str], str] = {}
    for copy in copies:
        name = facts[copy.position].name
        is_unchanged = all(Holder.of(facts[p].name, True) == facts[p].holder for p in copy)
        if is_unchanged and _inode(name) not in kept:
            folder, last = os.path.split(name)
            entries.setdefault((_inode(folder), last), name)  # Two spellings need one deletion.
    return set(entries.values())


def _inode(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino
