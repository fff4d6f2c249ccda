"""`locate`: checking the request and each scene, searching it, and drawing it."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.io.records import Record
from streampca.recipe import Recipe, Size
from streampca.recognition.locate import drawing, options, plan, sweep
from streampca.recognition.locate.boxes import Detection
from streampca.recognition.locate.features import Look
from streampca.recognition.locate.finder import Finder
from streampca.runtime.compute import Compute
from streampca.store import Snapshot
from streampca.store.output_paths import Folder


@dataclass(frozen=True)
class Located(Record):
    """One scene's detections, best first, and the pictures that were drawn of it.

    `clutter_score` is what chance gives there, or None if the scene is too small or flat to tell.
    """

    scene: str
    detections: list[Detection]
    clutter_score: float | None
    drawn: tuple[str, ...] = ()

    optional = ("drawn",)


def locate(
    snapshot: Snapshot,
    scenes: Iterable[tuple[str, Array]],
    compute: Compute,
    n: int = 1,
    scales: options.Scales = (1, 1),
    draw: Folder | None = None,
    keep: bool = True,
    max_windows: int | None = None,
) -> Iterator[Located]:
    """The `n` places in each scene that look most like the stored images, in input order.

    A scene is (name, pixels), with pixels (H, W[, C]) in the store's colour and units. `scales`
    bounds an object's size against the stored size. A flat scene, or one smaller than the least
    window, has no detections. `draw` is a folder for pictures. Without `keep`, the store is never
    written to. A scene with more than `max_windows` windows is refused. Bad options raise at once.
    """
    n = options.checked_detections(n)
    bounds = options.parse_scales(scales)
    most_windows = options.MAX_WINDOWS if max_windows is None else max_windows
    if not snapshot.n_images:
        raise snapshot.empty()
    recipe = snapshot.recipe
    if recipe.size is None:
        raise InputError(
            f"{snapshot.store.name} holds flat rows, which have no width and height to look for. "
            "Index them as an array of (N, H, W)."
        )
    # Made once the first scene has passed its checks, as it may have to read the archive.
    finder = functools.cache(lambda: Finder(snapshot, compute, keep=keep))

    def search(name: str, pixels: Array) -> Located:
        scene = _checked(name, pixels, recipe)
        size = (scene.shape[1], scene.shape[0])
        windows = options.window_sizes(recipe, bounds, size)
        _check_work(name, size, windows, Look.of(recipe), most_windows)
        other_bytes = 0 if draw is None else drawing.working_bytes(scene)
        workers = plan.sweeping_threads(compute, recipe, name, scene, other_bytes)
        canvas = None if draw is None else drawing.Canvas(scene, finder().look, recipe, draw)
        found, clutter_score = finder().find(scene, windows, n, workers, canvas)
        return Located(name, found, clutter_score, canvas.write(found, name) if canvas else ())

    return itertools.starmap(search, scenes)


def _checked(name: str, pixels: Array, recipe: Recipe) -> Array:
    """The scene as (H, W, C)."""
    scene = np.asarray(pixels)
    scene = scene[..., None] if scene.ndim == 2 else scene
    usable = scene.ndim == 3 and scene.size and scene.dtype.kind in "buif"
    if not usable or scene.shape[2] != recipe.n_channels:
        raise InputError(
            f"{name} is a {scene.dtype} array of {np.shape(pixels)}, not a {recipe.color} picture "
            "like the stored images."
        )
    if scene.dtype.kind == "f" and not np.isfinite([scene.min(), scene.max()]).all():
        raise InputError(f"{name} holds NaN or infinity.")
    return scene


def _check_work(name: str, size: Size, windows: Sequence[Size], look: Look, most: int) -> None:
    reduced = (sweep.axes(size, window, look) for window in windows)
    n_windows = sum(across.n_samples * down.n_samples for across, down in reduced)
    if n_windows > most:
        raise InputError(
            f"{name} has about {n_windows:,} windows at these scales, over the limit of {most:,}. "
            "Raise the lower end of --scales, or use a smaller scene."
        )
