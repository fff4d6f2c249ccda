"""Telling blank and noise images by their pixels, in comparison with the store's usual ones."""

from functools import partial
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.pca.linalg import slabs
from streampca.runtime.compute import Compute, Job
from streampca.store import Snapshot, vectors
from streampca.store.chunks import CHUNK_BYTES

BLANK, NOISE = "blank", "noise"
_N_USUAL = 31
_MOST_VALUES = 1 << 16  # Of one image, for its moments.
_JOB_BYTES = 8 * CHUNK_BYTES
# A blank's deviation and range, as shares of the usual ones: a few grey levels, in photographs.
_FAINT_DEVIATION, _FAINT_RANGE = 0.04, 0.1
# Correlations of neighbouring pixels. White noise has 0, and up to 0.2 once it has been shrunk.
_INCOHERENT, _COHERENT = 0.25, 0.5
_MOST_KURTOSIS = 8.0  # Uniform noise has 1.8 and normal noise 3. A few stars have hundreds.


class _Texture(NamedTuple):
    """Each is taken within the channels, over the values that are neither masked nor missing."""

    range: float = 0.0
    deviation: float = 0.0
    coherence: float = 0.0  # The stronger of the correlations across and down.
    kurtosis: float = 0.0


def kinds(snapshot: Snapshot, compute: Compute, positions: Array) -> list[str | None]:
    """A kind or None for each image. What is usual in the store gets no name."""
    asked = np.concatenate([snapshot.spread(_N_USUAL), positions])
    wanted, places = np.unique(asked, return_inverse=True)
    groups = [wanted[run] for run in slabs.runs(len(wanted), _rows_in(snapshot, _JOB_BYTES))]
    jobs = [Job((snapshot.cut(at[0], at[-1] + 1), at), len(at)) for at in groups]
    table = np.concatenate(list(compute.map_jobs("Inspecting", _textures, jobs)))[places]
    ordered, own = np.sort(table[: -len(positions)], axis=0), table[-len(positions) :]
    # The lower quartiles, so that a store which is only partly clean has no frame named either.
    usual = _Texture(*ordered[len(ordered) // 4].tolist())
    if usual.range == 0:
        usual = _Texture(*ordered[(len(ordered) - 1) // 2].tolist())
    name = partial(_kind, usual, snapshot.recipe.dtype == "uint8")
    return [name(_Texture(*row)) for row in own.tolist()]


def _kind(usual: _Texture, is_8_bit: bool, own: _Texture) -> str | None:
    is_faint = (
        own.deviation < _FAINT_DEVIATION * usual.deviation
        and own.range < _FAINT_RANGE * usual.range
    )
    # In deeper data a faint picture may be a good one, unless it has no structure.
    is_shapeless = own.coherence < _INCOHERENT and usual.coherence >= _COHERENT
    if own.range == 0 < usual.range or (is_faint and (is_8_bit or is_shapeless)):
        return BLANK
    return NOISE if is_shapeless and own.kurtosis < _MOST_KURTOSIS else None


def _rows_in(snapshot: Snapshot, n_bytes: int) -> int:
    return max(1, n_bytes // snapshot.recipe.row_bytes)


def _textures(part: tuple[Snapshot, Array]) -> Array:
    snapshot, positions = part
    shape, plain = snapshot.recipe.shape, vectors.untransformed(snapshot)
    shape = (1, *shape, 1) if len(shape) == 1 else (*shape, 1)[:3]
    counted = vectors.unmasked(plain if snapshot.recipe.embedding else snapshot).reshape(shape)
    return np.array(
        [
            _texture(row.reshape(shape), counted)
            for run in slabs.runs(len(positions), _rows_in(snapshot, CHUNK_BYTES))
            for row in vectors.take_unfilled(plain, positions[run])
        ]
    )


def _texture(image: Array, counted: Array) -> _Texture:
    """Of an (H, W, C) image."""
    if image.dtype.kind == "f":
        counted = counted & ~np.isnan(image)
    channels = (image[..., c][counted[..., c]] for c in range(image.shape[2]))
    extent = max((float(v.max()) - float(v.min()) for v in channels if len(v)), default=0.0)
    if not extent:
        return _Texture()
    step = -(-image.size // _MOST_VALUES)
    # A grid of pixels, and their neighbours to the right and below.
    down = min(int(step**0.5) or 1, image.shape[0])
    across = -(-step // down)
    grids = [np.s_[::down, ::across], np.s_[::down, 1::across], np.s_[1::down, ::across]]
    seen = counted[grids[0]]
    mean = np.sum(image[grids[0]], (0, 1), float, where=seen) / np.maximum(seen.sum((0, 1)), 1)
    own, *others = (np.where(counted[at], (image[at] - mean) / extent, 0) for at in grids)
    squares, n_seen = np.square(own), np.count_nonzero(seen)
    if not (total := float(squares.sum())):
        return _Texture(extent, kurtosis=np.inf)
    coherence = 0.0
    for other, at in zip(others, grids[1:], strict=True):
        common = np.s_[: other.shape[0], : other.shape[1]]
        if n_pairs := np.count_nonzero(seen[common] & counted[at]):
            covariance = float(np.vdot(own[common], other)) / n_pairs
            coherence = max(coherence, abs(covariance) * n_seen / total)
    kurtosis = n_seen * float(np.vdot(squares, squares)) / total**2
    return _Texture(extent, extent * (total / n_seen) ** 0.5, coherence, kurtosis)
