"""How a URL refers to a stored image: by position and digest, never by name.

Positions are given out again after a compaction or a rollback, so the position only says where to
look first. An id works for as long as the store holds those pixels, and never means any others.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.service.limits import RefusedError
from streampca.store import Snapshot
from streampca.store.catalogue import DIGEST

PATTERN = r"^[0-9]{1,15}-[0-9a-f]{16}$"


def ids_of(snapshot: Snapshot, positions: Sequence[int] | Array) -> list[str]:
    positions = np.asarray(positions, np.int64)
    digests = np.empty(len(positions), np.int64)
    for segment, places in snapshot.by_segment(positions):
        digests[places] = snapshot.load(segment.rows)[0][positions[places] - segment.start, DIGEST]
    pairs = zip(positions.tolist(), digests.view(np.uint64).tolist(), strict=True)
    return [f"{position}-{digest:016x}" for position, digest in pairs]


def with_ids(snapshot: Snapshot, results: Sequence[Any]) -> list[dict[str, Any]]:
    """The `--json` form of matches, detections or outliers, each with its image's id."""
    ids = ids_of(snapshot, [result.position for result in results])
    return [result.to_json() | {"id": id_} for result, id_ in zip(results, ids, strict=True)]


def described(snapshot: Snapshot, positions: Sequence[int] | Array) -> list[dict[str, Any]]:
    pairs = zip(snapshot.describe(positions), ids_of(snapshot, positions), strict=True)
    return [{"name": image.name, "label": image.label, "id": id_} for image, id_ in pairs]


def position_of(snapshot: Snapshot, image_id: str) -> int:
    """Where the image is now. A compaction moves images down, so it is first sought just below."""
    place, _, digits = image_id.partition("-")
    was, digest = int(place), np.uint64(int(digits, 16)).view(np.int64)
    if (
        was < snapshot.commit.n_rows
        and snapshot.live(was, was + 1)[0]
        and ids_of(snapshot, [was]) == [image_id]
    ):
        return was
    for segment in sorted(snapshot.segments, key=lambda s: (s.start > was, abs(s.start - was))):
        is_alike = snapshot.load(segment.rows)[0][:, DIGEST] == digest
        found = segment.start + np.flatnonzero(
            is_alike & snapshot.live(segment.start, segment.stop)
        )
        if len(found):
            return int(found[max(int(found.searchsorted(was, "right")) - 1, 0)])
    raise RefusedError(404, "This image is no longer in the store.")
