"""Moving a promising box to the pixel and the size at which it matches best.

The sweep sees a window with its surroundings, on a coarse grid, and within the subspace. Here it
is seen alone and in full, exactly as a stored image is, so that a stored image scores 1.
"""

import math
from collections.abc import Sequence

import numpy as np

from streampca.arrays import Array
from streampca.recipe import Size
from streampca.recognition.locate.boxes import Box
from streampca.recognition.locate.features import Axis, Look

_MAX_MOVES = 6  # At each length of step.


class Refiner:
    """For one scene of (H, W, C). `windows` are the sizes allowed, from the least to the most."""

    def __init__(self, look: Look, exemplars: Array, scene: Array, windows: Sequence[Size]) -> None:
        self._look, self._exemplars, self._scene = look, exemplars, scene
        self._least, self._most = windows[0], windows[-1]

    def describe(self, box: Box) -> Array:
        """A box's unit row of features."""
        row: Array = self._describe([box.x], [box.y], (box.width, box.height))[0]
        return row

    def nudge(self, box: Box) -> Box:
        """The best box within half a step of the sweep's grid, by its score alone."""
        return self._best_near(box, self._first_step(box), (box.width, box.height))

    def settle(self, box: Box) -> Box:
        """Climb from a nudged box to a local best, in ever shorter steps down to one pixel."""
        step = self._first_step(box)
        while True:
            for _ in range(_MAX_MOVES):
                near = (self._best_near(box, step, size) for size in self._sizes_near(box, step))
                best = max(near)
                if best.score <= box.score or best[1:] == box[1:]:
                    break
                box = best
            if step == 1:
                return box
            step //= 2

    def _first_step(self, box: Box) -> int:
        return max(1, round(box.width / self._look.size[0] / 2))

    def _sizes_near(self, box: Box, step: int) -> set[Size]:
        """The box's size, and those whose longer side is up to two steps from it."""
        long = int(self._most[1] > self._most[0])
        least, most = self._least[long], self._most[long]
        sizes = {(box.width, box.height)}
        for change in (-2 * step, 2 * step) if step > 1 else (-2, -1, 1, 2):
            length = min(max((box.width, box.height)[long] + change, least), most)
            share = (length - least) / max(most - least, 1)
            width, height = (
                round(low + share * (high - low))
                for low, high in zip(self._least, self._most, strict=True)
            )
            sizes.add((width, height))
        return sizes

    def _best_near(self, box: Box, step: int, size: Size) -> Box:
        """The best of nine boxes of `size` round the centre of `box`."""
        places = []
        for start, old, new, whole in zip(
            (box.x, box.y), (box.width, box.height), size, self._scene.shape[1::-1], strict=True
        ):
            middle = start + math.trunc((old - new) / 2)
            places.append(sorted({min(max(middle + d, 0), whole - new) for d in (-step, 0, step)}))
        xs, ys = places
        scores = (self._describe(xs, ys, size) @ self._exemplars.T).max(axis=1)
        row, column = divmod(int(scores.argmax()), len(xs))
        return Box(float(scores.max()), xs[column], ys[row], *size)

    def _describe(self, xs: Sequence[int], ys: Sequence[int], size: Size) -> Array:
        """The unit rows of the boxes at each y and x, which are sorted."""
        width, height = self._look.size
        wide, tall = _stacked(xs, size[0], width), _stacked(ys, size[1], height)
        planes = self._look.resample(self._scene, xs[0], ys[0], wide, tall)
        grid = planes.reshape(-1, len(ys), height, len(xs), width).transpose(1, 3, 0, 2, 4)
        return self._look.describe(grid.reshape(len(ys) * len(xs), -1, height, width))


def _stacked(starts: Sequence[int], length: int, n_samples: int) -> Array:
    """The weights that reduce `length` pixels from each start, on the pixels from the first."""
    _, weights = Axis(0, length, n_samples).weights(range(n_samples))
    stacked = np.zeros((len(starts), n_samples, starts[-1] - starts[0] + length), np.float32)
    for block, start in zip(stacked, starts, strict=True):
        block[:, start - starts[0] :][:, :length] = weights
    return stacked.reshape(-1, stacked.shape[2])
