"""Synthetic images, and checks of an archive against NumPy."""

import itertools
import multiprocessing
import os
import sys
from pathlib import Path

import numpy as np

import streampca

SHAPE = (6, 8)
WIDE = (12, 15)  # More values than a model keeps directions, so that it must drop some.
_CLOCK = itertools.count(1_700_000_000)


def images(n, seed, shape=SHAPE):
    """uint8 images with a spectrum that decays, in axes that depend on the shape alone."""
    n_values = int(np.prod(shape))
    axes = np.random.default_rng(0).standard_normal((12, n_values))
    rng = np.random.default_rng([1, seed])
    signal = (rng.standard_normal((n, 12)) * 25 * 0.7 ** np.arange(12)) @ axes
    noisy = 128 + signal + rng.normal(0, 2, (n, n_values))
    return noisy.clip(0, 255).astype(np.uint8).reshape(n, *shape)


def save(path, array):
    """Write a stack with a new time of change, and give its images by name."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)
    os.utime(path, (next(_CLOCK),) * 2)
    return {f"{path}#{row}": image for row, image in enumerate(array)}


def contents(archive):
    """The stored images by name. No name may occur twice."""
    names = [image.name for image in archive.catalogue()]
    assert len(names) == len(set(names)) == len(archive)
    pixels = archive.images.compute(scheduler="synchronous") if names else []
    return dict(zip(names, pixels, strict=True))


def assert_holds(archive, expected):
    found = contents(archive)
    assert sorted(found) == sorted(expected)
    assert [name for name in found if not np.array_equal(found[name], expected[name])] == []


def rows_of(expected):
    return np.array([image.ravel() for image in expected.values()], np.float64)


def assert_matches(archive, expected, queries, n=3):
    """Pixel matches equal brute force."""
    for query, result in zip(queries, archive.match(queries, n), strict=True):
        distances = np.square(rows_of(expected) - query.ravel()).sum(axis=1)
        by_name = dict(zip(expected, distances, strict=True))
        assert [match.distance for match in result.matches] == sorted(distances)[:n]
        assert all(by_name[match.name] == match.distance for match in result.matches)


def assert_models(model, expected, weights=None):
    """The count, mean and total variance are exact, and the basis is inside the contract."""
    rows, n = rows_of(expected), len(expected)
    weights = np.ones(n) if weights is None else np.asarray(weights)
    mean = np.average(rows, axis=0, weights=weights)
    centred = (rows - mean) * np.sqrt(weights / weights.mean() / (n - 1))[:, None]
    variances, k = np.linalg.svd(centred, compute_uv=False) ** 2, model.n_components
    assert model.n_images == n
    np.testing.assert_allclose(model.mean, mean, rtol=1e-5)
    np.testing.assert_allclose(model.total_variance, variances.sum(), rtol=1e-5)
    np.testing.assert_allclose(model.explained_variance, variances[:k], rtol=0.01)
    basis = np.linalg.qr(model.components.astype(np.float64).T)[0]
    excess = variances[:k].sum() - np.square(centred @ basis).sum()
    assert excess <= 3e-4 * variances[k:].sum() + 1e-9 * variances.sum()


def assert_whole(archive, expected):
    """The images, the model, the matches and every checksum are right."""
    assert_holds(archive, expected)
    assert archive.info().n_pending == 0
    assert_models(archive.model, expected)
    assert_matches(archive, expected, images(2, 999, next(iter(expected.values())).shape))
    assert archive.verify().problems == []


def indexed(store, source, n=60, seed=0, **options):
    """A store with a model of one stack, and its images by name."""
    expected = save(source, images(n, seed))
    archive = streampca.open(store, create=True, workers=1)
    archive.index(source, 4, **options)
    return archive, expected


def orphans(archive):
    """Arrays that no kept version uses."""
    store = archive.store
    folders = ("images", "catalogue", "codes", "models", "scratch")
    found = {f"{f}/{name}" for f in folders for name in store.storage.names(f)}
    return {p for p in found if not p.endswith("zarr.json")} - store.arrays_in_use(store.head())


def processes():
    """A context whose processes start with the library loaded."""
    if sys.platform == "win32":
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    modules = ("archive", "ingest", "indexing.refresh", "indexing.merge", "search.results")
    modules += ("maintenance.compaction", "maintenance.removal", "maintenance.export")
    others = ["dask.array", "scipy.linalg", "s3fs"]
    context.set_forkserver_preload([f"streampca.{name}" for name in modules] + others)
    return context
