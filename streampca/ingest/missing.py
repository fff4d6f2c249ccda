"""The stored files that are no longer under the folders where they were found."""

import time
from collections import Counter
from collections.abc import Iterable
from datetime import datetime

import numpy as np

from streampca.arrays import Array, is_among
from streampca.ingest.known import file_states
from streampca.sources.discovery.presence import absent
from streampca.store import Snapshot, Store
from streampca.store.edits import segments_under


def created_ns(store: Store) -> int:
    """A time before any file was stored. It is 0 where the log or its clock cannot be trusted."""
    [first] = store.read_commits([1])
    created_s = datetime.fromisoformat(first.time).timestamp() if first and first.time else 0
    return int(created_s) * 10**9 if created_s <= time.time() else 0


def missing_files(snapshot: Snapshot, folders: Iterable[str], listed: Array) -> Counter[str]:
    """Each with its count of images. `listed` holds the hashes of names that need no look."""
    prefixes = {folder.rstrip("/") + "/" for folder in folders}
    segments = {s.start: s for prefix in prefixes for s in segments_under(snapshot, prefix)}
    listed, unlisted, starts = np.sort(listed), Counter[str](), tuple(prefixes)
    for _, segment in sorted(segments.items()):
        states = file_states(snapshot, segment)
        files, hashes = list(states), np.fromiter(map(hash, states), np.int64)
        is_listed = is_among(hashes, listed)
        for file in (files[place] for place in np.flatnonzero(~is_listed).tolist()):
            if file.startswith(starts):
                unlisted[file] += states[file][2]
    gone = absent(unlisted, snapshot.store.options) if unlisted else set()
    return Counter({file: count for file, count in unlisted.items() if file in gone})
