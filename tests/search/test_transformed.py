"""`match` is exact under every transform, metric and space."""

import numpy as np
import pytest

import streampca
from streampca.pca.transforms.functions import NAMES
from tests.oracles import planted

pytestmark = pytest.mark.usefixtures("no_fsync")
SHAPE, N_STORED, N_NEAREST = (12, 10), 150, 3


def distances(queries, stored, metric):
    if metric == "ssd":
        return np.square(queries[:, None] - stored).sum(axis=2)
    if metric == "correlation":
        queries, stored = (rows - rows[:, :1] for rows in (queries, stored))  # Flat stays exact.
        queries, stored = (rows - rows.mean(axis=1, keepdims=True) for rows in (queries, stored))
    lengths = [np.linalg.norm(rows, axis=1) for rows in (queries, stored)]
    similarities = queries @ stored.T / np.maximum(np.outer(*lengths), 1e-300)
    return 1 - similarities - np.outer(lengths[0] == 0, lengths[1] == 0)


@pytest.mark.parametrize("seed", range(20))
def test_matches_are_those_of_brute_force(tmp_path, seed):
    rng, dtype = np.random.default_rng(seed), ["uint8", "uint16", "float32", "float64"][seed % 4]
    rows = planted(N_STORED + 6, np.prod(SHAPE), 200 / np.arange(1, 30) ** 1.5, seed)[0]
    level = 120 if dtype == "uint8" else rng.choice([120, 3000])
    images = (rows.clip(-120, 135) + level).astype(dtype).reshape(-1, *SHAPE)
    images[3], images[4], images[5] = 0, 64, images[6]
    kept = rng.random(SHAPE) < rng.choice([0.3, 0.9, 1])
    options = {"transform": NAMES[seed % 5], "mask": kept, "standardize": rng.random() < 0.3}
    if rng.random() < 0.5:
        options["weights"] = rng.uniform(0.1, 3, SHAPE)
    stored, queries = images[:N_STORED], np.concatenate([images[N_STORED:], images[3:8]])
    archive = streampca.Archive(tmp_path / "s")
    model = archive.index(stored[:-9], 6, **options).model
    archive.ingest(stored[-9:])  # These have no codes.

    def as_in(space, pixels):
        pixels = pixels.reshape(len(pixels), -1)
        if space == "pixels":
            return pixels.astype(float)
        vectors = model.vectors(pixels).astype(float)
        if space == "subspace":
            vectors = model.analyse(vectors)[0] @ model.components + model.mean
        return vectors.compress(kept.ravel(), axis=1)

    for space in ("full", "pixels", "subspace"):
        for metric in ("ssd", "cosine", "correlation"):
            table = distances(as_in(space, queries), as_in(space, stored), metric)
            results = archive.match(queries, N_NEAREST, metric=metric, space=space)
            found = np.array([[one.distance for one in result.matches] for result in results])
            wanted, size = np.sort(table)[:, :N_NEAREST], np.median(table)
            # The reconstruction of a black or flat image may have no direction but its rounding.
            asked = np.r_[:6, 8:11] if space == "subspace" else slice(None)
            rtol, atol = (1e-3, 1e-4 * size) if space == "subspace" else (1e-9, 1e-12)
            np.testing.assert_allclose(
                found[asked], wanted[asked], rtol, atol, err_msg=space + metric
            )
            assert space == "subspace" or not found[6:, 0].any()
