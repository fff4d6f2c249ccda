"""How a URL refers to a stored image: by its position, its pixels' digest and a hash of its name.

Positions are given out again after a compaction or a rollback, so the position only says where to
look first. An id works for as long as the store holds those pixels, and never means any others.
The name tells exact copies apart.
"""

import os
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.service.limits import RefusedError
from streampca.store import Snapshot
from streampca.store.catalogue import DIGEST

PATTERN = r"^[0-9]{1,15}-[0-9a-f]{24}$"
_MOST_NAMES = 1000  # Of exact copies, that are compared with an id's.


def _ids_of(snapshot: Snapshot, positions: Sequence[int] | Array, names: list[str]) -> list[str]:
    positions = np.asarray(positions, np.int64)
    digests = np.empty(len(positions), np.int64)
    for segment, places in snapshot.by_segment(positions):
        digests[places] = snapshot.load(segment.rows)[0][positions[places] - segment.start, DIGEST]
    images = zip(positions.tolist(), digests.view(np.uint64).tolist(), names, strict=True)
    return [
        f"{position}-{digest:016x}{zlib.crc32(os.fsencode(name)):08x}"
        for position, digest, name in images
    ]


def with_ids(snapshot: Snapshot, results: Sequence[Any]) -> list[dict[str, Any]]:
    """The `--json` form of matches, detections or outliers, each with its image's id."""
    ids = _ids_of(snapshot, [one.position for one in results], [one.name for one in results])
    return [result.to_json() | {"id": id_} for result, id_ in zip(results, ids, strict=True)]


def described(snapshot: Snapshot, positions: Sequence[int] | Array) -> list[dict[str, Any]]:
    images = list(snapshot.describe(positions))
    pairs = zip(images, _ids_of(snapshot, positions, [image.name for image in images]), strict=True)
    return [{"name": image.name, "label": image.label, "id": id_} for image, id_ in pairs]


def position_of(snapshot: Snapshot, image_id: str) -> int:
    """Where the image is now, or failing that the nearest one with its pixels."""
    place, _, digits = image_id.partition("-")
    was, digest = int(place), np.uint64(int(digits[:16], 16)).view(np.int64)
    is_live = was < snapshot.commit.n_rows and snapshot.live(was, was + 1)[0]
    if is_live and described(snapshot, [was])[0]["id"] == image_id:
        return was
    alike: list[int] = []
    # A compaction moves images down, so the search starts just below.
    for segment in sorted(snapshot.segments, key=lambda s: (s.start > was, abs(s.start - was))):
        is_alike = snapshot.load(segment.rows)[0][:, DIGEST] == digest
        is_alike &= snapshot.live(segment.start, segment.stop)
        found = segment.start + np.flatnonzero(is_alike)
        found = found[np.argsort(np.abs(found - was))[: _MOST_NAMES - len(alike)]]
        for position, image in zip(found.tolist(), described(snapshot, found), strict=True):
            if image["id"].endswith(digits):
                return position
        alike += found.tolist()
    if not alike:
        raise RefusedError(404, "This image is no longer in the store.")
    return alike[0]
