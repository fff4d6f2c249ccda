"""From a scene to its detections: sweep every window, refine the best, and name them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streampca.arrays import Array
from streampca.recipe import Size
from streampca.recognition.locate import clutter, exemplars, plan, sweep, templates
from streampca.recognition.locate.boxes import Box, Detection, best_first, suppress
from streampca.recognition.locate.drawing import Canvas
from streampca.recognition.locate.features import Axis
from streampca.recognition.locate.refine import Refiner
from streampca.runtime.compute import Compute, blas_threads
from streampca.search.engine import Searcher
from streampca.search.options import Question
from streampca.store import Snapshot

_LEAST_SCORE = 0.05  # Far below what any texture reaches by chance.
_SHORTLIST = 8  # Stored images, beyond the exemplars, that are compared with each detection.


class Finder:
    """Finds one snapshot's images in scenes of (H, W, C)."""

    def __init__(self, snapshot: Snapshot, compute: Compute, *, keep: bool) -> None:
        self._snapshot, self._compute = snapshot, compute
        fitting = replace(compute, workers=plan.fitting_threads(compute, snapshot.recipe))
        choice, self._features, basis = templates.load(snapshot, fitting, keep=keep)
        self.look, self._positions = choice.look, choice.positions
        self._sweeper = sweep.Sweeper(self.look, basis, self._features)

    def find(
        self, scene: Array, windows: Sequence[Size], n: int, workers: int, canvas: Canvas | None
    ) -> tuple[list[Detection], float | None]:
        """The detections, and the score that the scene's clutter reaches."""
        if not windows:
            return [], None
        n_candidates = 4 * n + 20
        local = Compute(workers=workers)
        with blas_threads(1):  # The products are too small to gain from BLAS's own threads.
            peaks = self._sweep(
                scene, windows, max(16 * n_candidates, clutter.N_PEAKS), local, canvas
            )
            refiner = Refiner(self.look, self._features, scene, windows)
            nudged = [refiner.nudge(box) for box in _promising(peaks, n_candidates, 2 * n)]
            settled = [refiner.settle(box) for box in _promising(nudged, 4, n + 1 + n // 4)]
        boxes = suppress((box for box in settled if box.score > _LEAST_SCORE), n, nested=False)
        chance = clutter.clutter_score(peaks)
        detections = [self._name(scene, box, refiner.describe(box), chance or 0) for box in boxes]
        return sorted(detections, key=lambda detection: -detection.score), chance

    def _sweep(
        self, scene: Array, windows: Sequence[Size], n: int, local: Compute, canvas: Canvas | None
    ) -> list[Box]:
        """The `n` highest peaks of the score over all window sizes."""
        size = (scene.shape[1], scene.shape[0])
        tiles = (tile for window in windows for tile in sweep.tiles(size, window, self.look))

        def score(tile: sweep.Tile) -> tuple[sweep.Tile, Array]:
            return tile, self._sweeper.scores(scene, tile)

        peaks: list[Box] = []
        least_score = _LEAST_SCORE
        for tile, scores in local.map(score, tiles):
            peaks += sweep.peaks(scores, tile, least_score)
            if len(peaks) > 2 * n:
                peaks = best_first(peaks)[:n]
                least_score = peaks[-1].score
            if canvas:
                canvas.add(tile, scores)
        return best_first(peaks)[:n]

    def _name(self, scene: Array, box: Box, row: Array, chance: float) -> Detection:
        """Of the exemplars and the box's nearest stored images, the one most like it."""
        snapshot, positions, scores = self._snapshot, self._positions, self._features @ row
        if len(positions) < snapshot.n_images:
            searcher = Searcher(snapshot, self._compute, Question(_SHORTLIST, "correlation"))
            near = searcher.search(self._as_stored(scene, box))[0][0]
            positions = np.concatenate([positions, near])
            scores = np.concatenate([scores, exemplars.describe(snapshot, self.look, near) @ row])
        position = int(positions[scores == scores.max()].min())
        (image,) = snapshot.describe([position])
        score = min(float(scores.max()), 1.0)
        return Detection(*box[1:], score, *image, position, score <= chance)

    def _as_stored(self, scene: Array, box: Box) -> Array:
        """A box as one row of the stored size."""
        height, width = self._snapshot.recipe.shape[:2]
        planes = self.look.reduce(
            scene, Axis(box.x, box.width, width), Axis(box.y, box.height, height)
        )
        values = np.moveaxis(planes, 0, -1).reshape(1, -1).astype(np.float64)
        return values * self.look.contrast + self.look.origin


def _promising(boxes: Sequence[Box], n_any: int, n_apart: int) -> set[Box]:
    """The best boxes, some perhaps of one object at different sizes, and the best distinct ones."""
    return {*suppress(boxes, n_any, nested=True), *suppress(boxes, n_apart, nested=False)}
