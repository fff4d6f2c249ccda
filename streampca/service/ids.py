"""How a URL refers to a stored image: by position and digest, never by name.

Positions are given out again after a compaction or a rollback. With the digest, an id can come to
mean nothing, but never other pixels, so a thumbnail is safe to cache.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.service.limits import RefusedError
from streampca.store import Snapshot, pixels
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


def stored_image(snapshot: Snapshot, image_id: str) -> tuple[int, Array]:
    """The image's position, and its row of pixels."""
    position = int(image_id.partition("-")[0])
    is_live = position < snapshot.commit.n_rows and snapshot.live(position, position + 1)[0]
    if not is_live or ids_of(snapshot, [position]) != [image_id]:
        raise RefusedError(404, "No image has this id now. Search again for a current one.")
    return position, pixels.take(snapshot, [position])[0]
