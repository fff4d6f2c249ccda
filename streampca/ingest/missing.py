"""The stored files that are no longer under the folders where they were found."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from streampca.arrays import Array
from streampca.ingest.known import file_states
from streampca.sources.discovery.presence import absent
from streampca.store import Snapshot
from streampca.store.edits import segments_under


def missing_files(snapshot: Snapshot, folders: Iterable[str], listed: Array) -> Counter[str]:
    """Each with its count of images. `listed` holds the hashes of names that need no look."""
    prefixes = {folder.rstrip("/") + "/" for folder in folders}
    segments = {s.start: s for prefix in prefixes for s in segments_under(snapshot, prefix)}
    listed, unlisted, starts = np.sort(listed), Counter[str](), tuple(prefixes)
    for _, segment in sorted(segments.items()):
        states = file_states(snapshot, segment)
        files, hashes = list(states), np.fromiter(map(hash, states), np.int64)
        is_listed = listed[np.searchsorted(listed, hashes) % len(listed)] == hashes
        for file in (files[place] for place in np.flatnonzero(~is_listed).tolist()):
            if file.startswith(starts):
                unlisted[file] += states[file][2]
    gone = absent(unlisted, snapshot.store.options) if unlisted else set()
    return Counter({file: count for file, count in unlisted.items() if file in gone})
