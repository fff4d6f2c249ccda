import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streampca.errors import InputError, NoVarianceError
from streampca.pca import solver
from streampca.pca.datasets import ArrayData
from streampca.pca.options import FitOptions
from streampca.runtime.compute import Compute
from streampca.store.models import as_model
from tests.oracles import (
    archive_of,
    assert_contract,
    crops,
    errors,
    planted,
    spectrum,
    unlike_features,
)

SOLVERS = pytest.mark.parametrize("name", ["krylov", "tsqr"])


@SOLVERS
@pytest.mark.parametrize(
    "images",
    [np.full((1, 6, 5), 9, np.uint8), np.zeros((700, 6, 5), np.uint8), np.full((30, 6, 5), 0.1)],
    ids=["one", "black", "identical"],
)
def test_nothing_varies(tmp_path, images, name):
    archive = archive_of(tmp_path, images)
    with pytest.raises(NoVarianceError, match="nothing varies"):
        archive.fit(solver=name)
    assert archive.match(images[0], 1)[0].matches[0].distance == 0


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_one_different_image_among_thousands(tmp_path, dtype):
    images = np.zeros((9000, 30, 30), dtype)
    images[4321, 3, 4] = 200
    model = archive_of(tmp_path, images).fit(5)
    assert model.n_components == 1
    assert model.explained_variance[0] == pytest.approx(200**2 / 9000)


@SOLVERS
@pytest.mark.parametrize(("n_images", "rank"), [(6, 5), (2000, 7)])
def test_k_above_the_rank(tmp_path, name, n_images, rank):
    rng = np.random.default_rng(0)
    images = rng.integers(0, 4, (n_images, rank)) @ rng.integers(0, 9, (rank, 900))
    archive = archive_of(tmp_path, images.astype(np.uint8))
    model = archive.fit(50, solver=name)
    assert model.n_components == rank
    assert f"only {rank} components" in model.notes[0]
    np.testing.assert_allclose(model.project(images, whiten=True).std(axis=0, ddof=1), 1, rtol=1e-6)


@SOLVERS
@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        ("uint16", 1, 60_000),
        ("int32", 1, -(2**30)),
        ("float64", 1, 1e8),
        ("float32", 1e-30, 0),
        ("float32", 1e30, 0),
        ("float64", 1e-100, 0),
        ("float64", 1e100, 0),
    ],
)
def test_offsets_and_scales_leave_the_axes(tmp_path, name, dtype, scale, offset):
    base = np.round(planted(6000, 600, 20 / np.arange(1, 200))[0])
    plain = archive_of(tmp_path / "plain", base).fit(8, solver=name)
    images = (base * scale + offset).astype(dtype)
    archive = archive_of(tmp_path / "moved", images)
    model = archive.fit(8, solver=name)
    np.testing.assert_allclose(model.components, plain.components, atol=2e-5)
    np.testing.assert_allclose(model.explained_variance / scale**2, plain.explained_variance, 1e-5)
    assert archive.match(images[77], 1)[0].matches[0].name.endswith("#77")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n_values", [8, 300])
def test_features_on_very_different_scales(tmp_path, dtype, n_values):
    images = unlike_features(3000, n_values).astype(dtype)

    def check(model, rows):
        exact = np.linalg.svdvals(spectrum(rows)[1])[:8] ** 2
        np.testing.assert_allclose(model.explained_variance, exact, rtol=1e-5)

    archive = archive_of(tmp_path, images[:2800])
    check(model := archive.fit(8), images[:2800])
    assert model.notes == ()
    check(archive.index(images[2800:]).model, images)
    archive.remove([image.name for image in archive.catalogue()][:100])
    check(archive.update(refit=False), images[100:])


@SOLVERS
def test_rounding_is_no_component_whatever_the_scales(tmp_path, name):
    # Rank 6, in two groups of features. The second, and the first's rounding, are both faint.
    groups = [planted(2000, 40, [3, 2, 1], seed)[0] for seed in range(2)]
    images = np.hstack([groups[0] * 1e6, groups[1] * 0.1]).astype(np.float32)
    model = archive_of(tmp_path, images).fit(60, solver=name)
    assert model.n_components == 6
    np.testing.assert_allclose(model.explained_variance[3:], [0.09, 0.04, 0.01], rtol=0.05)


def test_a_few_pictures_among_blank_ones(tmp_path):
    images = np.zeros((900, 56, 56, 3), np.uint8)
    images[[7, 450, 451]] = crops(3, 56, 56)
    model = archive_of(tmp_path, images).fit(3)
    np.testing.assert_allclose(model.explained_variance, spectrum(images)[2][:3], rtol=1e-6)


def test_one_huge_value_that_no_sample_meets(tmp_path):
    images = planted(9000, 600, 1 / np.arange(1, 100))[0].astype(np.float32)
    images[1234, 5] = 1e30
    archive = archive_of(tmp_path, images)
    model = archive.fit(5)
    assert model.explained_variance[0] == pytest.approx(float(images[1234, 5]) ** 2 / 9000)
    assert archive.match(images[77], 1)[0].matches[0].name.endswith("#77")


def test_a_variance_beyond_float64_is_refused(tmp_path):
    with pytest.raises(InputError, match="too large"):
        archive_of(tmp_path, np.random.default_rng(0).normal(0, 1e200, (50, 20))).fit(3)


@pytest.mark.parametrize(
    "deviations",
    [np.logspace(0, -5, 20), np.ones(120), np.r_[np.ones(25), np.full(200, 0.5)]],
    ids=["ten orders", "equal", "a plateau across k"],
)
def test_hard_spectra(tmp_path, deviations):
    noise = np.full(50, deviations[-1] / 10)
    images = planted(4000, 500, np.r_[deviations, noise])[0]
    model = archive_of(tmp_path, images).fit(20)
    np.testing.assert_allclose(model.explained_variance, deviations[:20] ** 2, rtol=0.01)
    assert_contract(model, spectrum(images))


def test_pure_noise(tmp_path):
    images = np.random.default_rng(0).integers(0, 2, (3000, 30, 30), np.uint8) * np.uint8(255)
    assert_contract(archive_of(tmp_path, images).fit(20), spectrum(images))


def test_the_mean_and_total_of_bytes_are_exact(tmp_path):
    images = crops(8000, 20, 20)
    model = archive_of(tmp_path, images).fit(10)
    x = images.reshape(8000, -1).astype(np.float64)
    np.testing.assert_allclose(model.mean, x.mean(axis=0), rtol=1e-14)
    assert model.total_variance == pytest.approx(x.var(axis=0, ddof=1).sum(), rel=1e-13)


@SOLVERS
def test_lapack_failures_are_retried(tmp_path, monkeypatch, name):
    images = planted(600, 50, 1 / np.arange(1, 40))[0]

    def fail(*_, **__):
        raise np.linalg.LinAlgError

    monkeypatch.setattr(np.linalg, "svd", fail)
    monkeypatch.setattr(np.linalg, "eigh", fail)
    assert_contract(archive_of(tmp_path, images).fit(5, solver=name), spectrum(images))


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    n_images=st.integers(2, 2500),
    n_values=st.integers(1, 600),
    k=st.integers(1, 60),
    decay=st.floats(0.2, 2),
    tol=st.sampled_from([1e-2, 3e-4, 1e-6]),
    seed=st.integers(0, 99),
)
def test_the_estimate_is_never_far_too_hopeful(n_images, n_values, k, decay, tol, seed):
    deviations = np.arange(1, min(n_images - 1, n_values) + 1) ** -decay
    images = planted(n_images, n_values, deviations, seed)[0]
    pca = solver.fit(ArrayData(images), FitOptions(k, tol, "krylov", seed), Compute())
    assert pca.k == min(k, len(deviations))
    if pca.k < len(deviations):
        excess, _ = errors(as_model(pca, (n_values,)), spectrum(images))
        assert excess <= min(tol, 3 * pca.error + 1e-8)
    np.testing.assert_allclose(pca.variances, deviations[:k] ** 2, rtol=max(tol / 0.03, 1e-4))
