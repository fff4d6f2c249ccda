"""Finding and clearing what interrupted commands left: arrays that no kept version uses."""

import math
from collections.abc import Sequence

from streampca.io.storage import TEMPORARY, created_ms, now_ms
from streampca.store import Store, layout

_STAGING_MS = 60_000  # No commit takes longer to move into place.
_WORK = (layout.SCRATCH, *layout.GROUPS)


def horizon_ms(store: Store, grace_s: float) -> int:
    """The time before which uncommitted work is to be cleared."""
    if grace_s:
        return now_ms() - round(1000 * grace_s)
    # With no grace all of it goes, even what is named ahead of this machine's clock.
    paths = _ours(store, _WORK) - store.head().arrays().keys()
    return max([now_ms(), *(int(created_ms(path)) + 1 for path in paths)])


def find(store: Store) -> set[str]:
    # Listed first: whatever is committed after the look at the log is newer than the horizon.
    paths = {path for path in _ours(store, (layout.LOG, *_WORK)) if not _is_staged(path)}
    return paths - store.attempt(store.arrays_in_use)


def clear(store: Store, grace_s: float) -> tuple[int, int]:
    """Delete what no commit uses and none can come to use. Returns (deleted, spared)."""
    committed_ms = store.head().horizon_ms  # Read first, so every later commit respects it.
    unused = find(store)
    old = [path for path in unused if created_ms(path) < committed_ms]
    # No commit names a file that is on its way into place, so those need no horizon.
    stale_ms = now_ms() - 1000 * grace_s - _STAGING_MS
    staged = filter(_is_staged, _ours(store, ("", layout.LOG, *_WORK)))
    store.storage.delete(*old, *(path for path in staged if created_ms(path) < stale_ms))
    return len(old), len(unused) - len(old)


def delete_own(store: Store) -> None:
    """Delete what a failed job wrote through its `marked` handle. It will never commit that."""
    assert store.storage.mark
    store.storage.delete(*(path for path in find(store) if path.endswith(store.storage.mark)))


def _is_staged(path: str) -> bool:
    return path.rpartition("/")[2].startswith(TEMPORARY)


def _ours(store: Store, folders: Sequence[str]) -> set[str]:
    paths = (f"{f}/{name}".lstrip("/") for f in folders for name in store.storage.names(f))
    return {path for path in paths if created_ms(path) < math.inf}
