"""Segments whose pixels stay in the user's own array. The catalogue's digests guard them."""

import contextlib

import numpy as np
from xxhash import xxh3_128_intdigest

from streampca.arrays import Array
from streampca.errors import InputError, StoreError
from streampca.io import urls
from streampca.store.catalogue import DIGEST, INDEX, digests
from streampca.store.chunks import CHUNK_BYTES
from streampca.store.commit import Segment
from streampca.store.snapshot import Snapshot


class LinkChangedError(StoreError):
    """A linked array no longer holds the pixels that were indexed."""


def _changed(snapshot: Snapshot, name: str, cause: str, *, gone: bool = False) -> LinkChangedError:
    store = snapshot.store.name
    command = f"remove {store} {name}" if gone else f"index {store} {name} --link"
    return LinkChangedError(
        f"The linked array {name} {cause}. Put it back, or run `streampca {command}`."
    )


def _cause(error: Exception) -> str:
    return urls.redact(str(error)).partition(". ")[0].rstrip(".")


def read(snapshot: Snapshot, segment: Segment, rows: Array) -> Array:
    """The segment's `rows` (sorted). Removed rows whose pixels are gone come as zeros."""
    try:
        return _read(snapshot, segment, rows, is_bare=False)
    except LinkChangedError:
        # Release 0.1.0 took no notice of axis names or packing. The digests tell if that was so.
        with contextlib.suppress(LinkChangedError):
            return _read(snapshot, segment, rows, is_bare=True)
        raise


def _read(snapshot: Snapshot, segment: Segment, rows: Array, *, is_bare: bool) -> Array:
    from streampca.sources import read_rows

    name, recipe = segment.first[0], snapshot.recipe
    table = snapshot.load(segment.rows)[0][rows]
    live = ~np.isin(rows + segment.start, snapshot.removed_in(segment.start, segment.stop))
    indexes = table[live, INDEX]
    # Reading across a short gap is cheaper than a second read.
    gap = max(1, CHUNK_BYTES // 16 // recipe.row_bytes)
    steps = np.diff(indexes)  # They go back where a changed row was added after later ones.
    breaks = (steps < 0) | (steps > gap) | (np.diff(indexes // (64 * gap)) != 0)
    out = np.zeros((len(rows), *recipe.shape), recipe.dtype)
    for places in np.split(np.flatnonzero(live), np.flatnonzero(breaks) + 1):
        if not len(places):
            continue
        run = table[places, INDEX]
        try:
            start, stop, options = int(run[0]), int(run[-1]) + 1, snapshot.store.options
            block = read_rows(name, start, stop, recipe, options, is_bare=is_bare)
            out[places] = block[run - run[0]]
        except (InputError, OSError, IndexError) as error:
            raise _changed(snapshot, name, f"cannot be read as before ({_cause(error)})") from error
    if (digests(out) != table[:, DIGEST])[live].any():
        raise _changed(snapshot, name, "has changed since it was indexed")
    return out


def check(snapshot: Snapshot) -> None:
    """Raise if any linked array has changed. An array that only grew or was touched passes."""
    stamps: dict[str, int] = {}
    for segment in snapshot.segments:
        if segment.images is not None or not snapshot.live(segment.start, segment.stop).any():
            continue
        from streampca.sources import array_stamp

        name = segment.first[0]
        if name not in stamps:
            try:
                stamps[name] = array_stamp(name, snapshot.store.options)
            except (InputError, OSError) as error:
                raise _changed(
                    snapshot, name, f"cannot be opened ({_cause(error)})", gone=True
                ) from error
        skipped = xxh3_128_intdigest(snapshot.removed_in(segment.start, segment.stop).data)
        key = ("link", segment.rows.path, segment.start, skipped, stamps[name])
        if stamps[name] != segment.link_stamp and not snapshot.store.cache.get(key):
            step = max(1, CHUNK_BYTES // snapshot.recipe.row_bytes)
            for first in range(0, segment.n_rows, step):
                read(snapshot, segment, np.arange(first, min(first + step, segment.n_rows)))
            snapshot.store.cache.put(key, True, 0)
