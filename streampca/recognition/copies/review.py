"""What may be deleted from groups of copies whose keepers a person chose."""

from collections.abc import Sequence

from streampca.errors import InputError
from streampca.recognition.copies.comparing import SAME, Comparer
from streampca.recognition.copies.discard import with_discardable
from streampca.recognition.copies.find import group_of
from streampca.runtime.compute import Compute
from streampca.store import Snapshot
from streampca.store.names import positions_of_each


def discardable(snapshot: Snapshot, compute: Compute, groups: Sequence[Sequence[str]]) -> list[str]:
    """Each group has stored names, with the one to keep first.

    Nothing is taken on trust: each file is compared with its keeper now, and has to pass all that
    `--discard` asks. An image that has left the store is passed over, and with a keeper its group.
    """
    if any(isinstance(group, str) or not group for group in groups):
        raise InputError("Give a list of stored names for each group, with the one to keep first.")
    at = _positions(snapshot, {name for group in groups for name in group})
    members: dict[int, list[int]] = {}
    for first, *others in groups:
        if first in at:
            members.setdefault(at[first], []).extend(at[name] for name in others if name in at)
    comparer = Comparer(snapshot, compute)
    matches = comparer([(k, p) for k, own in members.items() for p in own if p not in members])
    confirmed = []
    for keeper, own in members.items():
        if found := {p: matches[keeper, p] for p in own if (keeper, p) in matches}:
            confirmed.append(group_of({keeper: SAME} | found, comparer.facts))
    listed = with_discardable(snapshot, compute, confirmed, comparer.facts)
    return list(dict.fromkeys(name for group in listed for name in group.discardable))


def _positions(snapshot: Snapshot, names: set[str]) -> dict[str, int]:
    """Of the images with exactly those names. A folder's name leads to images, but is none's."""
    found = [int(positions[0]) for _, positions in positions_of_each(snapshot, names)]
    named = zip(snapshot.describe(found), found, strict=True)
    return {image.name: position for image, position in named if image.name in names}
