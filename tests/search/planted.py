"""Stores with a chosen basis and chosen segments, and the float64 answers to searches of them."""

import numpy as np
import pytest

from streampca.pca.encoding import Encoder
from streampca.pca.linalg.blocks import make_centering
from streampca.recipe import Recipe
from streampca.runtime.compute import Compute
from streampca.search.engine import Searcher
from streampca.search.options import METRICS, Question
from streampca.store.catalogue import DIGEST, INDEX, LABEL, N_COLUMNS, Catalogue, digests
from streampca.store.chunks import ArrayWriter, write_array
from streampca.store.commit import StoredIndex
from streampca.store.log import Store
from streampca.store.snapshot import Snapshot

COMPUTE = Compute(workers=2)
metrics = pytest.mark.parametrize("metric", METRICS)


def smooth(rng, n_images, n_values=96, rank=12, noise=2.0):
    """Float64 rows within 0-255 that a few components explain well."""
    basis = np.random.default_rng(n_values).standard_normal((rank, n_values))
    codes = rng.standard_normal((n_images, rank)) * 25 * 0.7 ** np.arange(rank)
    return np.clip(128 + codes @ basis + noise * rng.standard_normal((n_images, n_values)), 0, 255)


def plant(path, rows, *, k=8, cuts=(), n_coded=None, removed=(), fitted=None, compressed=False):
    """A store of `rows`, cut into segments at `cuts`, of which the first `n_coded` have codes.

    The basis is that of `fitted`, or of `rows`. With k = 0 there is no index.
    """
    store = Store(path)
    store.create()
    store.commit("plant", lambda change: change.set(recipe=Recipe(rows.shape[1:], rows.dtype)))
    storage, index, segments = store.storage, None, []
    if k:
        sample = (rows if fitted is None else fitted).astype(np.float64)
        mean = sample.mean(axis=0)
        frame = make_centering(mean, float((sample - mean).std()), rows.dtype.name, "float32")
        basis = np.linalg.svd(sample[:2000] - mean, full_matrices=False)[2][:k].astype(np.float32)
        refs = (write_array(storage, "models", array) for array in (frame.origin, basis))
        index = StoredIndex(1, len(rows), *refs, frame.scale)
        encoder = Encoder(frame.origin, basis, frame.scale)
    for number, (start, stop) in enumerate(zip([0, *cuts], [*cuts, len(rows)], strict=True)):
        own = rows[start:stop]
        writer = ArrayWriter(storage, "images", own.shape[1:], own.dtype, compressed=compressed)
        writer.append(own)
        table = np.zeros((len(own), N_COLUMNS), np.int64)
        table[:, INDEX], table[:, LABEL], table[:, DIGEST] = range(start, stop), -1, digests(own)
        codes = None
        if k and (n_coded is None or number < n_coded):
            with np.errstate(over="ignore", invalid="ignore"):
                codes = np.concatenate(list(encoder.encode([own], len(own))))
            codes = write_array(storage, "codes", codes)
        catalogue = Catalogue(table, ["/rows.npy"], [None], [])
        segments.append(catalogue.write(storage, writer.close(), start=start, codes=codes))
    gone = write_array(storage, "catalogue", np.sort(removed)) if len(removed) else None
    state = {"segments": tuple(segments), "index": index, "removed": gone}
    return Snapshot(store, store.commit("plant", lambda change: change.set(**state)).commit)


def all_distances(queries, rows, metric):
    """(n_queries, n_rows), straight from the definitions."""
    queries, rows = queries.astype(np.float64), rows.astype(np.float64)
    if metric == "ssd":
        return np.stack([((rows - query) ** 2).sum(axis=1) for query in queries])
    (queries, no_query), (rows, no_row) = _units(queries, metric), _units(rows, metric)
    distances = all_distances(queries, rows, "ssd") / 2
    distances[no_query[:, None] != no_row] = 1
    return distances


def _units(rows, metric):
    if metric == "correlation":
        rows = (rows - rows.mean(axis=1, keepdims=True)) * (np.ptp(rows, axis=1) > 0)[:, None]
    lengths = np.linalg.norm(rows, axis=1)
    return rows / np.where(lengths > 0, lengths, 1)[:, None], lengths == 0


def assert_nearest(found, table, removed=(), rtol=1e-9, atol=1e-15):
    """`found` holds the least of `table`. Only images within rounding of each other may swap."""
    positions, distances = found
    table = table.copy()
    table[:, list(removed)] = np.inf
    expected = np.sort(table, axis=1)[:, : positions.shape[1]]
    np.testing.assert_allclose(distances, expected, rtol=rtol, atol=atol)
    np.testing.assert_allclose(np.take_along_axis(table, positions, 1), expected, rtol, atol)
    assert (distances >= 0).all()
    assert all(len(set(row)) == len(row) for row in positions.tolist())
    tied = distances[:, 1:] == distances[:, :-1]
    assert (positions[:, 1:] > positions[:, :-1])[tied].all()


def nearest(snapshot, rows, compute, *, n=5, metric="ssd", space="pixels", k=None):
    """The positions and distances for any number of rows, in the batches that `match` makes."""
    searcher = Searcher(snapshot, compute, Question(n, metric, space, k))
    step = searcher.plan.n_queries
    batches = (np.ascontiguousarray(rows[at : at + step]) for at in range(0, len(rows), step))
    return tuple(map(np.concatenate, zip(*map(searcher.search, batches), strict=True)))
