"""The memory that `locate` needs, and how many threads that leaves room for."""

from dataclasses import replace

from streampca.arrays import Array
from streampca.recipe import Recipe
from streampca.recognition.locate.exemplars import MAX_EXEMPLARS
from streampca.recognition.locate.features import Look, n_features
from streampca.recognition.locate.filters import N_EDGE_PLANES
from streampca.recognition.locate.sweep import fft_size
from streampca.recognition.locate.templates import MAX_DIRECTIONS
from streampca.runtime.budget import CACHE_SHARE, MB
from streampca.runtime.compute import Compute


def _threads(compute: Compute, job: str, shared_bytes: int, thread_bytes: int) -> int:
    """The tasks here keep their threads busy, and leave the cache its share."""
    local = replace(compute.local, workers=compute.local_threads)
    allowed, _ = local.allow(job, lambda n: shared_bytes + n * thread_bytes, share=1 - CACHE_SHARE)
    return allowed.workers


def _template_bytes(recipe: Recipe) -> int:
    return 4 * MAX_EXEMPLARS * n_features(recipe)


def fitting_threads(compute: Compute, recipe: Recipe) -> int:
    thread_bytes = 30 * MB + 8 * _template_bytes(recipe) + 24 * recipe.n_values
    return _threads(compute, "Preparing to locate", 4 * _template_bytes(recipe), thread_bytes)


def sweeping_threads(
    compute: Compute, recipe: Recipe, name: str, scene: Array, other_bytes: int
) -> int:
    """A thread holds a tile's spectra and codes, and a strip of the scene with its weights."""
    width, height = fft_size(Look.of(recipe))
    spectra_bytes = 4 * width * height * MAX_DIRECTIONS
    strip_bytes = 4 * scene.shape[1] * (3 * width + 200 * recipe.n_channels)
    shared_bytes = _template_bytes(recipe) + spectra_bytes * (recipe.n_channels + N_EDGE_PLANES)
    shared_bytes += scene.nbytes + other_bytes
    thread_bytes = 20 * MB + 3 * spectra_bytes + strip_bytes
    return _threads(compute, f"Searching {name}", shared_bytes, thread_bytes)
