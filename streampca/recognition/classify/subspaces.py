"""One affine subspace for each label: fitted on first use, and kept in the store."""

import shutil
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from xxhash import xxh3_128_hexdigest

from streampca.arrays import Array
from streampca.errors import NoVarianceError
from streampca.io.disk import DiskStorage
from streampca.io.storage import Storage
from streampca.pca.linalg.blocks import Coordinates
from streampca.runtime.budget import MB
from streampca.runtime.compute import Compute
from streampca.runtime.progress import silent
from streampca.sources.labels.spelling import normal_label
from streampca.store import ArrayRef, Snapshot, extras, vectors
from streampca.store.catalogue import LABEL
from streampca.store.chunks import ArrayWriter, read_chunks

_EXTRA = "classify"
_PRODUCT_BYTES = 16 * MB


@dataclass(frozen=True)
class Subspaces:
    """`ref` is (n_labels, 1 + k, D): each label's mean, then its components, padded with zeros."""

    labels: list[str]
    storage: Storage
    ref: ArrayRef

    def nearest(self, rows: Array) -> tuple[Array, Array]:
        """For each row, the number of the label whose subspace leaves least, and that SSD."""
        numbers, least = np.zeros(len(rows), np.int64), np.full(len(rows), np.inf)
        origin = rows[0].astype(np.float64)  # On bright images the raw products cancel.
        centred = rows - origin
        squares = np.vecdot(centred, centred)[:, None]
        first = 0
        for block in self._blocks(len(rows)):
            block[:, 0] -= origin
            flat = centred @ block.reshape(-1, len(origin)).T
            products = flat.reshape(len(rows), len(block), -1)
            own = np.vecdot(block, block[:, :1])
            means = Coordinates(own[:, 1:], own[:, 0])
            left = (
                Coordinates(products[..., 1:], squares).shifted(means, products[..., 0]).residuals
            )
            better = left.min(axis=1) < least
            numbers[better] = first + left.argmin(axis=1)[better]
            least = np.minimum(least, left.min(axis=1))
            first += len(block)
        return numbers, least

    def _blocks(self, n_queries: int) -> Iterator[Array]:
        step = max(1, _PRODUCT_BYTES // (8 * n_queries * self.ref.shape[1]))
        for block in self.chunks():
            for first in range(0, len(block), step):
                yield block[first : first + step].astype(np.float64)

    def chunks(self) -> Iterator[Array]:
        return (read_chunks(self.storage, [(self.ref, n)])[0] for n in range(self.ref.n_chunks))


def load(snapshot: Snapshot, k: int, compute: Compute, *, keep: bool) -> Subspaces:
    """The subspaces of exactly the snapshot's images. With `keep`, new ones are stored."""
    commit, store = snapshot.commit, snapshot.store
    state = repr(
        (k, [segment.rows.path for segment in commit.segments], commit.removed, *snapshot.filters)
    )
    metadata = {"k": k, "labels": "NFC", "images": xxh3_128_hexdigest(state.encode())}

    # Only the labels are cached of stored subspaces: a later commit may clear their array away.
    if (extra := commit.extras.get(_EXTRA)) and extra.metadata == metadata:
        labels = store.cache.fetch(
            ("labels", metadata["images"]), lambda: list(_by_label(snapshot)), MB
        )
        return Subspaces(labels, store.storage, extra.arrays["subspaces"])

    def make() -> Subspaces:
        groups = _by_label(snapshot)
        # Many labels' subspaces may not fit in memory, and the store may not be writable.
        scratch = DiskStorage(tempfile.mkdtemp(prefix="streampca-"))
        weakref.finalize(scratch, shutil.rmtree, scratch.url, ignore_errors=True)
        made = Subspaces(list(groups), scratch, _fit(snapshot, groups, k, compute, scratch))
        if keep:
            extras.keep(snapshot, _EXTRA, metadata, lambda: _copied(made, store.storage))
        return made

    return store.cache.fetch((_EXTRA, metadata["images"], commit.transform), make, MB)


def _by_label(snapshot: Snapshot) -> dict[str, Array]:
    """The sorted positions of each label's images, with the labels in sorted order."""
    pieces: dict[str, list[Array]] = {}
    for segment in snapshot.segments:
        catalogue = snapshot.catalogue(segment)
        numbers = catalogue.rows[:, LABEL]
        rows = np.flatnonzero(snapshot.live(segment.start, segment.stop) & (numbers >= 0))
        rows = rows[np.argsort(numbers[rows], kind="stable")]
        for own in np.split(rows, np.flatnonzero(np.diff(numbers[rows])) + 1):
            if len(own):
                label = normal_label(catalogue.labels[numbers[own[0]]])
                pieces.setdefault(label, []).append(own + segment.start)
    return {label: np.sort(np.concatenate(pieces[label])) for label in sorted(pieces)}


def _fit(
    snapshot: Snapshot, groups: dict[str, Array], k: int, compute: Compute, storage: Storage
) -> ArrayRef:
    from streampca.pca import solver
    from streampca.pca.options import FitOptions
    from streampca.store.datasets import StoredPositions

    form, quiet = vectors.form(snapshot), replace(compute, progress=silent)
    k = min(k, form.n_values, max(map(len, groups.values())))
    subspace = np.empty((1 + k, form.n_values), np.promote_types(form.dtype, np.float32))
    writer = ArrayWriter(
        storage, "models", subspace.shape, subspace.dtype, expected_rows=len(groups)
    )
    with compute.progress("Fitting each label", sum(map(len, groups.values()))) as advance:
        for positions in groups.values():
            subspace[:] = 0
            try:
                pca = solver.fit(StoredPositions(snapshot, positions), FitOptions(k), quiet)
                subspace[0], subspace[1 : 1 + pca.k] = pca.mean, pca.components
            except NoVarianceError:
                subspace[0] = vectors.take(snapshot, positions[:1])[0]
            writer.append(subspace[None])
            advance(len(positions))
    return writer.close()


def _copied(made: Subspaces, storage: Storage) -> dict[str, ArrayRef]:
    ref = made.ref
    writer = ArrayWriter(storage, "models", ref.shape[1:], ref.dtype, expected_rows=ref.shape[0])
    return {"subspaces": writer.write_all(made.chunks())}
