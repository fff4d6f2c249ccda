"""Gauss-Newton steps on the scale and shift that lay one picture over another.

A window is (left, top, right, bottom): where the edges of the fixed picture fall in the moving
one, as shares of the moving one. It may reach outside it.
"""

import numpy as np

from streampca.arrays import Array

WHOLE = np.array([0.0, 0.0, 1.0, 1.0])
_DAMPING = 1e-4  # Keeps a direction in which the picture does not vary from drifting.


def within(boxes: Array, windows: Array) -> Array:
    """(..., 4) boxes that are in shares of the windows, in the units of the windows' own edges."""
    starts, stops = windows[..., [0, 1, 0, 1]], windows[..., [2, 3, 2, 3]]
    placed: Array = starts + boxes * (stops - starts)
    return placed


def relative(boxes: Array, windows: Array) -> Array:
    """The inverse of `within`."""
    starts, stops = windows[..., [0, 1, 0, 1]], windows[..., [2, 3, 2, 3]]
    shares: Array = (boxes - starts) / (stops - starts)
    return shares


def intersection(first: Array, second: Array) -> Array:
    return np.concatenate([np.maximum(first[:2], second[:2]), np.minimum(first[2:], second[2:])])


def area(box: Array) -> float:
    return float(max(0, box[2] - box[0]) * max(0, box[3] - box[1]))


def turned_box(box: Array, turn: int) -> Array:
    """Where a (4, ...) box of shares lies once its picture is turned."""
    left, top, right, bottom = box[[1, 0, 3, 2]] if turn & 4 else box
    left, right = (1 - right, 1 - left) if turn & 1 else (left, right)
    top, bottom = (1 - bottom, 1 - top) if turn & 2 else (top, bottom)
    return np.array([left, top, right, bottom])


def step(fixed: Array, moved: Array, weights: Array, *, keep_shape: bool = False) -> Array:
    """(n, 4): the window in `moved` that matches `fixed` better. All three are (n, H, W).

    The gradient is the mean of both pictures', which makes the step good to second order. With
    `keep_shape`, both axes are scaled alike.
    """
    n, height, width = fixed.shape
    both, inner = fixed + moved, np.s_[:, 1:-1, 1:-1]
    # Each is four times the gradient.
    across, down = both[:, 1:-1, 2:] - both[:, 1:-1, :-2], both[:, 2:, 1:-1] - both[:, :-2, 1:-1]
    error = fixed[inner] - moved[inner]
    weighted_across, weighted_down = across * weights[inner], down * weights[inner]
    # How far each column and row moves with the first edge, and with the last.
    xs, ys = (
        np.stack([1 - shares, shares], 1).astype(np.float32)
        for shares in ((np.arange(1, side - 1) + 0.5) / side for side in (width, height))
    )
    normal, right_side = np.empty((n, 4, 4)), np.empty((n, 4, 1))
    for first, lever, lines, weighted, gradient in (
        (0, xs, "nx", weighted_across, across),
        (1, ys, "ny", weighted_down, down),
    ):
        squares = np.einsum(f"nyx,nyx->{lines}", weighted, gradient)
        normal[:, first::2, first::2] = (lever.T * squares[:, None]) @ lever
        right_side[:, first::2, 0] = np.einsum(f"nyx,nyx->{lines}", weighted, error) @ lever
    normal[:, 1::2, ::2] = ys.T @ ((weighted_across * down) @ xs)
    normal[:, ::2, 1::2] = normal[:, 1::2, ::2].swapaxes(1, 2)
    strength = np.trace(normal, axis1=1, axis2=2)[:, None, None] + 1e-6
    normal += _DAMPING * strength * np.eye(4)
    if keep_shape:
        stretch = np.array([-height, width, height, -width]) / (width + height)
        normal += 100 * strength * np.outer(stretch, stretch)
    pixels = 4 * np.linalg.solve(normal, right_side)[..., 0]
    window: Array = WHOLE + pixels.clip(-2, 2) / [width, height, width, height]
    return window
