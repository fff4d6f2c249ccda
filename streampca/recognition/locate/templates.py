"""The exemplars with their basis: fitted on first use, and kept in the store."""

import contextlib
import functools
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import NoVarianceError
from streampca.recognition.locate import exemplars
from streampca.recognition.locate.exemplars import Choice
from streampca.recognition.locate.features import Look, n_features
from streampca.runtime.compute import Compute, blas_threads
from streampca.store import Snapshot, extras
from streampca.store.chunks import write_array

_EXTRA = "locate"
_ARRAYS = ("positions", "features", "basis")
_FEWEST, _MOST = 24, 48  # Principal components; between them, as many as explain _SHARE.
_SHARE = 0.65
# An exemplar of which the basis holds less than this share gets a direction of its own.
_NEGLECTED, _MOST_OWN = 0.4, 16
MAX_DIRECTIONS = 1 + _MOST + _MOST_OWN


class Templates(NamedTuple):
    choice: Choice
    features: Array  # (m, d) unit rows, one for each of `choice.positions`.
    basis: Array  # (k, d) orthonormal rows.


def load(snapshot: Snapshot, compute: Compute, *, keep: bool) -> Templates:
    """Templates of exactly the snapshot's images. With `keep`, new ones are stored if possible."""
    commit, cache = snapshot.commit, snapshot.store.cache
    stored = _stored(snapshot)
    if stored and stored.choice.stop == commit.n_rows:
        return stored
    view = snapshot.filters and (commit.id, snapshot.filters)  # New labels change what it shows.
    # The newest choice, for a store that is not written to but grows all the same.
    latest: list[Choice] = cache.fetch((_EXTRA, commit.lineage, view), list, 0)

    def make() -> Templates:
        known = [c for c in latest if c.stop < commit.n_rows and c.holds_for(snapshot)]
        known += [stored.choice] if stored else []
        earlier = max(known, key=lambda choice: choice.stop, default=None)
        choice, features = exemplars.choose(snapshot, compute, earlier)
        latest[:] = [choice]
        with blas_threads(1):  # The matrices are small.
            return Templates(choice, features, _fit(features, compute))

    size_bytes = 4 * n_features(snapshot.recipe) * (exemplars.MAX_EXEMPLARS + MAX_DIRECTIONS)
    images = (commit.segments[-1].rows.path, commit.lineage, commit.removed, view)
    templates = cache.fetch((_EXTRA, *images), make, size_bytes)
    if keep and not view:
        _keep(snapshot, templates)
    return templates


def _fit(features: Array, compute: Compute) -> Array:
    from streampca.pca import solver
    from streampca.pca.datasets import ArrayData
    from streampca.pca.options import FitOptions

    # Correlation is taken about zero, so the mean is one of the directions.
    directions = [features.mean(axis=0, keepdims=True)]
    with contextlib.suppress(NoVarianceError):
        local = Compute(compute.memory_bytes, workers=1)
        pca = solver.fit(ArrayData(features), FitOptions(_MOST, tol=1e-2), local)
        k = int(np.searchsorted(np.cumsum(pca.variances), _SHARE * pca.total_variance)) + 1
        directions.append(pca.components[: min(max(k, _FEWEST), _MOST)])
    basis = np.linalg.qr(np.concatenate(directions).T)[0].T.astype(np.float32)
    left = features - (features @ basis.T) @ basis
    for _ in range(_MOST_OWN):
        missed = np.vecdot(left, left)
        if missed.max() < 1 - _NEGLECTED:
            break
        own = left[missed.argmax()] / np.sqrt(missed.max())
        left -= np.outer(left @ own, own)
        basis = np.vstack([basis, own])
    return np.ascontiguousarray(basis)


def _stored(snapshot: Snapshot) -> Templates | None:
    """The commit's templates, if they hold for the images that they were made from."""
    extra = snapshot.commit.extras.get(_EXTRA)
    if extra is None or snapshot.filters or extra.metadata["lineage"] != snapshot.commit.lineage:
        return None
    positions, features, basis = snapshot.load(*(extra.arrays[name] for name in _ARRAYS))
    look = Look.of(snapshot.recipe, extra.metadata["origin"], extra.metadata["contrast"])
    choice = Choice(look, positions, *(extra.metadata[name] for name in Choice._fields[2:]))
    return Templates(choice, features, basis) if choice.holds_for(snapshot) else None


def _keep(snapshot: Snapshot, templates: Templates) -> None:
    store, choice = snapshot.store, templates.choice
    metadata = {name: getattr(choice, name) for name in Choice._fields[2:]}
    metadata.update(origin=choice.look.origin, contrast=choice.look.contrast)
    metadata.update(lineage=snapshot.commit.lineage)

    arrays = dict(zip(_ARRAYS, (choice.positions, *templates[1:]), strict=True))
    write = functools.partial(write_array, store.storage, "models")
    extras.keep(snapshot, _EXTRA, metadata, lambda: {n: write(a) for n, a in arrays.items()})
