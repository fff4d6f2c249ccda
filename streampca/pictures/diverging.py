"""Signed values in colour: blue below zero, white at zero, red above it, and grey where missing."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from streampca.arrays import Array
from streampca.pictures.traces import trace
from streampca.ranges import robust_range, seen
from streampca.recipe import Recipe

# Five of ColorBrewer's RdBu colours, by Cynthia Brewer, which colour-blind readers can tell apart.
COLORS = ((33, 102, 172), (146, 197, 222), (247, 247, 247), (244, 165, 130), (178, 24, 43))
BLANK = (128, 128, 128)
_MOST_PANELS = 4
_MOST_CLIPPED = 0.25  # Of the sum of squares. Where wild values hold more, they are the pattern.
_DIFFERENCE_PX = 256


class Signed(NamedTuple):
    picture: Image.Image
    peak: float  # The scale runs from minus this to this.
    note: str = ""  # Which channels it shows.


def diverging(plane: Array, peak: float | None = None) -> Signed:
    """Of (H, W) values."""
    peak = _peak(plane) if peak is None else peak
    levels = np.nan_to_num(np.rint(_shares(plane, peak) * 254), nan=255, copy=False)
    stops = np.linspace(0, 254, len(COLORS))
    ramp = np.transpose([np.interp(range(255), stops, one) for one in np.transpose(COLORS)])
    picture = Image.fromarray(levels.astype(np.uint8))
    picture.putpalette(np.vstack([ramp.round(), BLANK]).astype(np.uint8).tobytes())
    return Signed(picture.convert("RGB"), peak)


def component(vector: Array, recipe: Recipe) -> Signed:
    """Channels get a panel each, on one scale, as their average could be zero."""
    values = vector.reshape(recipe.shape)
    if values.ndim == 1:
        peak = float(np.abs(seen(values)).max(initial=0))
        return Signed(trace(_shares(values, peak), has_zero=True), peak)
    height, width, n_channels = (values := np.atleast_3d(values)).shape
    if n_channels == 1:
        return diverging(values[..., 0])
    strongest = np.argsort(-np.nansum(np.square(values), axis=(0, 1)), kind="stable")
    shown = np.sort(strongest[:_MOST_PANELS])
    peak, gap = _peak(values[..., shown]), max(1, max(height, width) // 64)
    panels = [diverging(values[..., channel], peak).picture for channel in shown]
    note = "channels " + ", ".join(str(channel) for channel in shown)
    if n_channels == 3:
        levels = np.nan_to_num(_shares(values, peak), nan=0.5, copy=False) * 255
        panels.append(Image.fromarray(levels.round().astype(np.uint8)))
        note = "R, G, B, and all three about grey"
    size = (2 * width + gap, height if n_channels == 2 else 2 * height + gap)
    picture = Image.new("RGB", size, "black")
    for number, panel in enumerate(panels):
        picture.paste(panel, (number % 2 * (width + gap), number // 2 * (height + gap)))
    return Signed(picture, peak, note)


def difference(vector: Array, recipe: Recipe) -> Signed:
    """Each place shows the largest of the differences that it covers, over channels and pixels."""
    if recipe.size is None:
        return component(vector, recipe)
    values, step = (
        np.atleast_3d(vector.reshape(recipe.shape)),
        -(-max(recipe.size) // _DIFFERENCE_PX),
    )
    ends: list[Array] = []
    for extreme in (np.fmin, np.fmax):
        plane = extreme.reduce(values, axis=2)
        for axis in (0, 1):
            plane = extreme.reduceat(plane, np.arange(0, plane.shape[axis], step), axis)
        ends.append(plane)
    lows, highs = ends
    return diverging(np.where(-lows > highs, lows, highs))


def signed(vector: Array, recipe: Recipe) -> Image.Image:
    """A basis image, without its scale."""
    return component(vector, recipe).picture


def _shares(values: Array, peak: float) -> Array:
    shares: Array = np.clip(values, -peak, peak) / (peak or 1) / 2 + 0.5
    return shares


def _peak(values: Array) -> float:
    """The largest size, unless that is a hot pixel's which would leave the pattern pale."""
    sizes = np.abs(seen(values))
    if not (most := float(sizes.max(initial=0))):
        return 0.0
    usual = max(map(abs, robust_range(values)))
    sizes /= most
    wild = sizes[sizes > usual / most]
    return most if np.vdot(wild, wild) > _MOST_CLIPPED * np.vdot(sizes, sizes) else usual
