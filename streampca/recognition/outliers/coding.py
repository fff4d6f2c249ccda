"""Stored images' codes under the current model, in the units of the index's scale."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from streampca.arrays import Array
from streampca.pca.encoding import LEVEL, N_NORMS, RESIDUAL, Encoder
from streampca.pca.linalg import projection, slabs
from streampca.pca.linalg.norms import norms
from streampca.pca.model import Model
from streampca.runtime.budget import MB
from streampca.runtime.compute import Compute, Job
from streampca.search import shards
from streampca.store import Snapshot, vectors
from streampca.store.chunks import CHUNK_BYTES
from streampca.store.codes import (
    encode_stored,
    is_indexed_in,
    load_encoder,
    model_encoder,
    read_codes,
)

_EXACT_BYTES = 4 * MB
_ROUNDING = 1e-5  # Of a squared length: how far off its residual in the codes may be.
_N_WINDOWS = 32


@dataclass(frozen=True)
class Coder:
    encoder: Encoder
    deviations: Array  # (k,): the roots of the model's variances.
    is_indexed: bool  # After an update the stored codes are in an earlier basis, and of no use.

    @classmethod
    def of(cls, snapshot: Snapshot, model: Model) -> "Coder":
        index = snapshot.commit.index
        assert index is not None
        deviations = np.sqrt(model.explained_variance) / index.scale
        if is_indexed_in(snapshot, model):
            return cls(load_encoder(snapshot, index), deviations, True)
        return cls(model_encoder(model, index), deviations, False)

    def blocks(self, snapshot: Snapshot, shard: shards.Shard) -> Iterator[tuple[Array, Array]]:
        """(positions, float32 codes) of the shard's images that are not removed."""
        if shard.coded and self.is_indexed:
            blocks = read_codes(snapshot, shard.start, shard.stop)
        else:
            blocks = encode_stored(snapshot, self.encoder, shard.start, shard.stop)
        return live_blocks(snapshot, shard.start, blocks)

    def exact(self, snapshot: Snapshot, positions: Array) -> Iterator[tuple[slice, Array]]:
        """Runs of `positions`, with float64 codes from the pixels."""
        mean, scale = self.encoder.mean.astype(np.float64, copy=False), self.encoder.scale
        basis = self.encoder.basis
        for run in slabs.runs(len(positions), max(1, _EXACT_BYTES // mean.nbytes)):
            rows = vectors.take(snapshot, positions[run])
            found, left = projection.project(rows, mean, basis).codes, np.zeros(len(rows))
            # By a second product, as a difference of squares would lose a small residual.
            for part in slabs.runs(len(mean)):
                left += squared_lengths(rows[:, part] - mean[part] - found @ basis[:, part])
            codes = np.empty((len(rows), len(self.deviations) + N_NORMS))
            codes[:, LEVEL:] = norms(rows, 1.0)
            codes[:, :RESIDUAL], codes[:, RESIDUAL] = found, np.sqrt(left)
            yield run, codes / scale

    def distances(self, codes: Array) -> Array:
        whitened = codes[:, :RESIDUAL] / self.deviations.astype(codes.dtype)
        return np.sqrt(squared_lengths(whitened))

    def sample(
        self, snapshot: Snapshot, compute: Compute, n_images: int, size: int
    ) -> tuple[Array, Array]:
        """The sorted positions and float64 codes of `size` of the first `n_images`.

        They come from evenly spaced windows of about a chunk of codes, which bounds the reading.
        """
        chunk_rows = CHUNK_BYTES // (4 * len(self.deviations))
        width = min(-(-n_images // _N_WINDOWS), max(chunk_rows, size))
        n_offered = min(n_images, width * _N_WINDOWS)
        drawn = np.sort(np.random.default_rng(0).choice(n_offered, size, replace=False))
        windows = drawn // width
        positions = snapshot.live_positions(drawn + windows * (n_images - n_offered) // _N_WINDOWS)
        groups = np.split(positions, np.flatnonzero(np.diff(positions // chunk_rows)) + 1)
        jobs = [Job((snapshot.cut(at[0], at[-1] + 1), at), len(at)) for at in groups]
        codes = compute.map_jobs("Sampling", partial(_sampled, self), jobs)
        return positions, np.concatenate(list(codes))


def live_blocks(
    snapshot: Snapshot, start: int, blocks: Iterator[Array]
) -> Iterator[tuple[Array, Array]]:
    """(positions, codes) without the removed images, of blocks that begin at `start`."""
    for codes in blocks:
        live = snapshot.live(start, start + len(codes))
        yield start + np.flatnonzero(live), codes if live.all() else codes[live]
        start += len(live)


def squared_lengths(rows: Array) -> Array:
    return np.asarray(np.vecdot(rows, rows), np.float64)


def residuals(codes: Array) -> Array:
    return np.square(codes[:, RESIDUAL], dtype=np.float64)


def rounding(codes: Array) -> Array:
    """How far off each of the `residuals` of float32 codes may be."""
    return _ROUNDING * squared_lengths(codes[:, : RESIDUAL + 1])


def _sampled(coder: Coder, part: tuple[Snapshot, Array]) -> Array:
    snapshot, positions = part
    start, stop = int(positions[0]), int(positions[-1]) + 1
    with np.errstate(over="ignore", invalid="ignore"):
        if coder.is_indexed and all(segment.codes for segment in snapshot.segments):
            blocks = coder.blocks(snapshot, shards.Shard(start, stop, True))
            picked = [codes[np.isin(at, positions, kind="table")] for at, codes in blocks]
        else:
            rows = (rows for _, rows in vectors.gathered(snapshot, positions, check=True))
            picked = list(coder.encoder.encode(rows, len(positions)))
        codes = np.concatenate(picked, dtype=np.float64)
        is_sound = np.isfinite(codes).all(axis=1) & (residuals(codes) >= 10 * rounding(codes))
    lost = np.flatnonzero(~is_sound)
    for run, exact in coder.exact(snapshot, positions[lost]):
        codes[lost[run]] = exact
    return codes
