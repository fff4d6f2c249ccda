"""What `locate` can be asked for, and its limits."""

import math
from typing import Any

import numpy as np

from streampca.errors import InputError, checked_count
from streampca.recipe import Recipe, Size

MAX_DETECTIONS = 10_000
MAX_WINDOWS = 4 * 10**9  # In one scene, over all scales.
LEAST_SCALE, MOST_SCALE = 1 / 16, 64
_SCALES_PER_OCTAVE = 6

Scales = tuple[float, float] | float | str


def checked_detections(n: int) -> int:
    if (n := checked_count("-n", n)) > MAX_DETECTIONS:
        raise InputError(f"-n is limited to {MAX_DETECTIONS:,} detections a scene, not {n:,}.")
    return n


def parse_scales(scales: Any) -> tuple[float, float]:
    """The least and the greatest scale, from (0.5, 2) or "0.5:2", or from one number."""
    parts = scales.split(":") if isinstance(scales, str) else scales
    try:
        ends = [float(part) for part in np.atleast_1d(parts)]
    except (TypeError, ValueError):
        ends = []
    if len(ends) not in (1, 2) or not LEAST_SCALE <= ends[0] <= ends[-1] <= MOST_SCALE:
        raise InputError(
            f"--scales takes one scale or a rising range such as 0.5:2, between {LEAST_SCALE} and "
            f"{MOST_SCALE}, not {scales!r}."
        )
    return ends[0], ends[-1]


def window_sizes(recipe: Recipe, scales: tuple[float, float], scene: Size) -> list[Size]:
    """The sizes to sweep, smallest first: the stored size at each scale that fits the scene."""
    height, width = recipe.shape[:2]
    least, most = scales
    most = max(least, min(most, scene[0] / width, scene[1] / height))
    count = math.ceil(math.log2(most / least) * _SCALES_PER_OCTAVE - 1e-9) + 1
    steps = np.geomspace(least, most, count).tolist()
    sizes = {(max(1, round(width * scale)), max(1, round(height * scale))) for scale in steps}
    return sorted(size for size in sizes if size[0] <= scene[0] and size[1] <= scene[1])
