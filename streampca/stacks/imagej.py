"""A stack as an ImageJ hyperstack: a TIFF whose axes are time, depth, channel, y and x."""

import math
from typing import IO, Any

import numpy as np

from streampca.grids import Dimension, Grid
from streampca.io.outputs import STACK_MARK

_MOST_BYTES = 2**32 - 2**25  # That a TIFF's offsets reach, with some to spare.
_PAGE_BYTES = 256  # For one page's tags.


def _roles(grid: Grid) -> dict[str, list[int]]:
    """The grid's axes that make up each of ImageJ's.

    Where the images are flat rows, a page shows a scan's last two axes, or else the whole table.
    """
    axes = grid.dimensions
    n, y, x, c = ([p for p, axis in enumerate(axes) if axis.letter == one] for one in "nyxc")
    if not y:
        n, y, x, c = (n[:-2], n[-2:-1], n[-1:], c) if len(n) > 1 else ([], n, c, [])
    untimed = [place for place in n if axes[place].name.lower() not in ("t", "time")]
    z = [p for p in n if axes[p].name.lower() == "z"] or (untimed[-1:] if len(n) > 1 else [])
    return {"T": [place for place in n if place not in z], "Z": z, "C": c, "Y": y, "X": x}


def axis_order(grid: Grid) -> list[int]:
    return [place for places in _roles(grid).values() for place in places]


def write_tags(file: IO[bytes], grid: Grid) -> int:
    """Write all of the file but its float32 values, and return where those start."""
    import tifffile

    roles = {role: [grid.dimensions[p] for p in places] for role, places in _roles(grid).items()}
    shape = [math.prod(axis.size for axis in axes) for axes in roles.values()]
    steps = {role: step for role, axes in roles.items() if (step := _step(axes))}
    metadata: dict[str, Any] = {"axes": "TZCYX", "vunit": _ascii(grid.attributes.get("units", ""))}
    for role, step_key, unit_key in (("T", "finterval", "tunit"), ("Z", "spacing", "zunit")):
        if role in steps:
            metadata[step_key], metadata[unit_key] = steps[role]
    resolution = None
    if {"Y", "X"} <= steps.keys() and all(1e-9 < steps[side][0] < 1e9 for side in "YX"):
        resolution = 1 / steps["X"][0], 1 / steps["Y"][0]
        metadata |= {"unit": steps["X"][1], "yunit": steps["Y"][1]}
    # Past 4 GB, ImageJ itself writes the tags of the first page only.
    n_bytes = 4 * math.prod(shape) + _PAGE_BYTES * math.prod(shape[:3])
    found = tifffile.imwrite(
        file,
        shape=shape,
        dtype="<f4",
        imagej=True,
        truncate=n_bytes > _MOST_BYTES,
        resolution=resolution,
        metadata={key: value for key, value in metadata.items() if value},
        software=STACK_MARK,
        returnoffset=True,
    )
    assert found is not None
    return found[0]


def _step(axes: list[Dimension]) -> tuple[float, str] | None:
    """The distance between an axis's places and its unit, if they are evenly spaced."""
    values = axes[0].coordinate if len(axes) == 1 else None
    if values is None or values.dtype.kind == "U" or len(values) < 2:
        return None
    steps = np.diff(values.astype(np.float64))
    unit = _ascii(axes[0].attributes.get("units", "").partition(" since ")[0])
    is_even = steps[0] and np.allclose(steps, steps.mean(), rtol=1e-3, atol=0)
    return (abs(float(steps.mean())), unit) if is_even and unit else None


def _ascii(unit: str) -> str:
    """ImageJ's description is lines of ASCII, with Java's escapes for other characters."""
    return "".join(c if " " <= c <= "~" else f"\\u{ord(c):04X}" for c in unit[:64])
