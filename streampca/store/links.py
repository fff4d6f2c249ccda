"""Segments whose pixels stay in the user's own array. The catalogue's digests guard them."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from xxhash import xxh3_128_intdigest

from streampca.arrays import Array
from streampca.errors import InputError, StoreError
from streampca.io import urls
from streampca.recipe import Recipe
from streampca.store.catalogue import DIGEST, INDEX, digests
from streampca.store.chunks import CHUNK_BYTES
from streampca.store.commit import Segment
from streampca.store.snapshot import Snapshot


class LinkChangedError(StoreError):
    """A linked array no longer holds the pixels that were indexed."""


def _changed(snapshot: Snapshot, name: str, cause: str, *, gone: bool = False) -> LinkChangedError:
    store = snapshot.store.name
    command = f"remove {store} {name}" if gone else f"index {store} {name} --link"
    if_moved = " If it is elsewhere now, use `streampca move`." if gone else ""
    return LinkChangedError(
        f"The linked array {name} {cause}. Put it back, or run `streampca {command}`.{if_moved}"
    )


def _cause(error: Exception) -> str:
    return urls.redact(str(error)).partition(". ")[0].rstrip(".")


def read(snapshot: Snapshot, segment: Segment, rows: Array) -> Array:
    """The segment's `rows` (sorted). Removed rows whose pixels are gone come as zeros."""
    out, start = np.empty((len(rows), *snapshot.recipe.shape), snapshot.recipe.dtype), 0
    for pixels in stream(snapshot, segment, rows):
        if len(pixels) == len(rows):
            out = pixels
        else:
            out[start : start + len(pixels)] = pixels
        start += len(pixels)
    return out


def stream(snapshot: Snapshot, segment: Segment, wanted: Array) -> Iterator[Array]:
    """As `read`, but a chunk's worth at a time."""
    from streampca.sources import LinkedArray

    step = max(1, CHUNK_BYTES // snapshot.recipe.row_bytes)
    with LinkedArray(segment.first[0], snapshot.recipe, snapshot.store.options) as array:
        for rows in np.split(wanted, range(step, len(wanted), step)):
            try:
                pixels = _read(snapshot, segment, rows, array.rows)
            except LinkChangedError as error:
                # Release 0.1.0 took no notice of axis names or packing. The digests tell if it
                # read these.
                try:
                    pixels = _read(snapshot, segment, rows, partial(array.rows, is_bare=True))
                except LinkChangedError:
                    raise error from error.__cause__
            yield pixels


def _read(
    snapshot: Snapshot, segment: Segment, rows: Array, read_run: Callable[[int, int], Array]
) -> Array:
    name, table = segment.first[0], snapshot.load(segment.rows)[0][rows]
    live = ~np.isin(rows + segment.start, snapshot.removed_in(segment.start, segment.stop))
    try:
        out = _gathered(snapshot.recipe, table[:, INDEX], live, read_run)
    except (InputError, OSError, IndexError) as error:
        raise _changed(snapshot, name, f"cannot be read as before ({_cause(error)})") from error
    if (digests(out) != table[:, DIGEST])[live].any():
        raise _changed(snapshot, name, "has changed since it was indexed")
    return out


def _gathered(
    recipe: Recipe, indexes: Array, live: Array, read_run: Callable[[int, int], Array]
) -> Array:
    """The array's rows at `indexes`, and zeros for those that are not `live`."""
    steps = np.diff(indexes[live])  # They go back where a changed row was added after later ones.
    if len(live) and live.all() and (steps == 1).all():
        return read_run(int(indexes[0]), int(indexes[-1]) + 1)
    # Reading across a short gap is cheaper than a second read.
    gap = max(1, CHUNK_BYTES // 16 // recipe.row_bytes)
    breaks = (steps < 0) | (steps > gap) | (np.diff(indexes[live] // (64 * gap)) != 0)
    out = np.zeros((len(indexes), *recipe.shape), recipe.dtype)
    for places in np.split(np.flatnonzero(live), np.flatnonzero(breaks) + 1):
        if len(run := indexes[places]):
            out[places] = read_run(int(run[0]), int(run[-1]) + 1)[run - run[0]]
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
            for _ in stream(snapshot, segment, np.arange(segment.n_rows)):
                pass
            snapshot.store.cache.put(key, True, 0)
