"""How a store's images are shown: on one range of values, and with north at the top."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from streampca.arrays import Array
from streampca.pictures.axes import axis_of, rises_north
from streampca.pictures.display import Display, Span, own_span
from streampca.ranges import common_range
from streampca.store import grids, pixels, vectors
from streampca.store.links import LinkChangedError
from streampca.store.snapshot import Snapshot
from streampca.store.transforms import load_transform

_N_SAMPLED, _SAMPLE_BYTES = 32, 8 << 20
_MOST_COUNTS = 31  # An 8-bit store that stays so low holds counts, and would look black.


def pixel_display(snapshot: Snapshot) -> Display:
    """For stored images and queries."""
    return _cached(snapshot, is_contrast=False)


def model_display(snapshot: Snapshot) -> Display:
    """For what a model gives back, which is in other units if its transform has no inverse."""
    snapshot.recipe.check_reconstructs()
    return _cached(snapshot, is_contrast=not load_transform(snapshot).has_inverse)


def _cached(snapshot: Snapshot, *, is_contrast: bool) -> Display:
    key = ("display", snapshot.commit.id, snapshot.filters, is_contrast)
    return snapshot.store.cache.fetch(key, partial(_display, snapshot, is_contrast), 4096)


def _display(snapshot: Snapshot, is_contrast: bool) -> Display:
    form = vectors.image_form(snapshot) if is_contrast else snapshot.recipe
    display = Display(form)
    if not snapshot.n_images:
        return display
    # From the images that the index was made of, so that the range stays put as others arrive.
    count, index = min(_N_SAMPLED, max(2, _SAMPLE_BYTES // form.row_bytes)), snapshot.commit.index
    positions = snapshot.spread(
        count, min(index.n_images, snapshot.commit.n_rows) if index else None
    )
    positions = positions if len(positions) else snapshot.spread(count)
    with suppress(LinkChangedError):  # The other images can still be shown.
        span = _span(snapshot, positions, is_contrast)
        if form.dtype != "uint8" or span[1] <= _MOST_COUNTS:
            display = Display(replace(form, dtype="float64"), span)
    if not snapshot.commit.grids:
        return display
    ((segment, _),) = snapshot.by_segment(positions[:1])
    (file,) = snapshot.catalogue(segment).select(positions[:1] - segment.start).files
    grid = grids.load(snapshot).get(file)
    for axis in grid.dimensions if grid else ():
        if axis.letter == "y":
            display = display._replace(is_south_first=rises_north(axis))
        elif axis.letter == "c" and form.shape == (axis.size,):
            display = display._replace(axis=axis_of(axis, "index"))
    return display


def _span(snapshot: Snapshot, positions: Array, is_contrast: bool) -> Span:
    transform, ranges = load_transform(snapshot), []
    for row in pixels.take(snapshot, positions):
        values = transform.in_image_units(row[None]) if is_contrast else row
        ranges.append(own_span(transform.blanked(values).reshape(snapshot.recipe.shape)))
    return common_range(ranges)
