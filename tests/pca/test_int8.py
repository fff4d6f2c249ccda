"""The 8-bit products, and the fits and codes that use them."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from streampca.pca.datasets import ArrayData
from streampca.pca.encoding import LEVEL, RESIDUAL, SPREAD, Encoder
from streampca.pca.kernels.floats import FLOATS
from streampca.pca.kernels.int8 import Int8Kernel
from streampca.pca.linalg import integers, quantize
from streampca.pca.options import FitOptions
from streampca.pca.solver import fit
from streampca.runtime.compute import Compute
from streampca.store.models import as_model
from tests.oracles import archive_of, assert_contract, crops, planted, rows_of, spectrum

N_IMAGES, N_VALUES = 4500, 1083
pytestmark = pytest.mark.usefixtures("with_int8")


@pytest.fixture
def quantized_blocks(monkeypatch):
    """The sizes of the blocks whose second product was in 8 bits."""
    sizes, real = [], quantize.combinations

    def counted(shares, images, origin):
        sizes.append(len(images))
        return real(shares, images, origin)

    monkeypatch.setattr(quantize, "combinations", counted)
    return sizes


@pytest.mark.parametrize("seed", range(12))
def test_integer_products_are_exact(seed):
    rng = np.random.default_rng(seed)
    n_rows, n_values, n_few = (
        int(np.exp(rng.uniform(0, np.log(most)))) for most in (2049, 5000, 70)
    )
    extreme = seed % 3 == 0  # These would saturate 16-bit sums.
    rows = rng.integers(255 * extreme, 256, (n_rows, n_values), np.uint8)
    few = rng.integers(255 * extreme, 256, (n_few, n_values), np.uint8)
    shares = rng.integers(-127, -126 if extreme else 128, (n_few, n_rows), np.int8)
    np.testing.assert_array_equal(integers.all_dots(rows, few), rows_of(rows) @ few.T)
    found = np.concatenate([run for _, run in integers.combinations(shares, rows)])
    np.testing.assert_array_equal(found, (rows_of(rows) - 128).T @ shares.T)


@pytest.mark.parametrize("kept", ["haswell", "serial"])
def test_they_are_exact_without_the_newer_instructions(kept):
    script = f"""
import numkong
for name, present in numkong.get_capabilities().items():
    if present and name not in ("serial", "{kept}"):
        numkong.disable_capability(name)
from tests.pca.test_int8 import test_integer_products_are_exact as check
for seed in range(12):
    check(seed)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("seed", range(5))
def test_each_plane_holds_its_share(seed):
    rng = np.random.default_rng(seed)
    rows = rng.standard_normal((30, 200)) * np.logspace(-8, 8, 30)[:, None]
    rows[3] = 0
    is_fine = rng.random(30) < 0.5
    split = quantize.Quantized.of(rows, is_fine)
    allowed = np.abs(rows).max(axis=1) / np.where(is_fine, 254**2, 254) * (1 + 1e-9)
    assert (np.abs(split.joined(split.planes.T).T - rows).max(axis=1) <= allowed).all()


def planted_bytes(deviations, level):
    rows = planted(N_IMAGES, N_VALUES, np.asarray(deviations, float))[0] + level
    return np.clip(np.round(rows), 0, 255).astype(np.uint8)


def with_rare_class():
    images = planted_bytes(100 / np.arange(1, 201) ** 0.5, 120)
    images[:, -30:] = 0
    images[-40:] = 120
    images[-40:, -30:] = 50
    return images


def with_spikes():
    images = planted_bytes(30 / np.arange(1, 201), 10)
    images[::900] = np.random.default_rng(0).integers(0, 256, (5, N_VALUES))
    return images


KINDS = {
    "photographs": lambda: crops(N_IMAGES, 19, 19),
    "bright and faint": lambda: planted_bytes(20 / np.arange(1, 201), 250),
    "one dominant component": lambda: planted_bytes([1200, *(10 / np.arange(1, 99) ** 0.5)], 128),
    "a cliff after the last": lambda: planted_bytes([100] * 20, 128),
    "few images repeated": lambda: crops(45, 19, 19)[np.arange(N_IMAGES) % 45],
    "sparse": lambda: (crops(N_IMAGES, 19, 19) > 245).astype(np.uint8) * 255,
    "a slow spectrum": lambda: planted_bytes(40 / np.arange(1, 801) ** 0.15, 128),
    "a rare class": with_rare_class,
    "a few wild images": with_spikes,
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_quantized_fit_keeps_the_contract(kind, quantized_blocks):
    images = KINDS[kind]()
    pca = fit(ArrayData(images), FitOptions(20), Compute())
    assert sum(quantized_blocks) >= N_IMAGES
    assert pca.meets(FitOptions(20))
    assert_contract(as_model(pca, images.shape[1:]), spectrum(images))


def test_a_tight_tolerance_is_not_quantized(quantized_blocks):
    images = KINDS["photographs"]()
    pca = fit(ArrayData(images), FitOptions(20, tol=1e-6), Compute())
    assert not quantized_blocks
    assert_contract(as_model(pca, images.shape[1:]), spectrum(images), 1e-6)


def test_updates_and_a_weighted_refit_follow_a_quantized_fit(tmp_path, quantized_blocks):
    images = crops(6000, 19, 19)
    archive = archive_of(tmp_path, images[:N_IMAGES])
    archive.fit(20)
    assert quantized_blocks
    archive.ingest(images[N_IMAGES:])
    archive.update(forget=0.5)
    exact = spectrum(images, np.where(np.arange(6000) < N_IMAGES, 0.5, 1))
    assert_contract(archive.model, exact)
    assert_contract(archive.fit(), exact)


def block_basis():
    """Rows with few distinct entries, whose rounding errors would otherwise add up."""
    levels = np.linalg.qr(np.random.default_rng(0).standard_normal((64, 12)))[0].T
    return np.repeat(levels, 48, axis=1) / np.sqrt(48)


@pytest.mark.parametrize("kind", ["photographs", "blocks", "nearly the mean", "one pixel"])
def test_codes_in_8_bits_are_as_right_as_promised(kind):
    rng, images = np.random.default_rng(0), crops(3000, 32, 32).reshape(3000, -1)
    basis = block_basis()
    if kind == "photographs":
        basis = np.linalg.svd(images[::10] - images.mean(axis=0), full_matrices=False)[2][:100]
    elif kind == "blocks":
        images = np.repeat(rng.integers(0, 256, (3000, 64), np.uint8), 48, axis=1)
    elif kind == "nearly the mean":
        images = np.full_like(images, 200)
        images[:, :3] += rng.integers(0, 2, (3000, 3), np.uint8)
    else:
        basis = np.eye(12, 3072)
    encoder = Encoder(images.mean(axis=0).astype(np.float32), basis.astype(np.float32), 1.0)
    encoder = replace(encoder, kernel=Int8Kernel())
    codes = np.concatenate(list(encoder.encode([images], 3000)), dtype=np.float64)
    by_floats = np.concatenate(list(replace(encoder, kernel=FLOATS).encode([images], 3000)))
    assert np.array_equal(codes, by_floats) == (kind == "one pixel")

    centred = rows_of(images) - encoder.mean
    exact, squares = centred @ encoder.basis.T, np.square(centred).sum(axis=1)
    wrong = np.square(codes[:, :RESIDUAL] - exact) / squares[:, None]
    assert wrong.max() < 1e-10
    left = squares - np.square(exact).sum(axis=1)
    assert (np.abs(codes[:, RESIDUAL] ** 2 - left) < 1e-5 * squares).all()
    np.testing.assert_allclose(codes[:, LEVEL], images.mean(axis=1) * 3072**0.5, rtol=1e-7)
    np.testing.assert_allclose(codes[:, SPREAD], images.std(axis=1) * 3072**0.5, rtol=1e-7)


def test_matches_stay_exact_over_codes_in_8_bits(tmp_path):
    images = crops(3000, 32, 32)
    archive = archive_of(tmp_path, images)
    archive.fit(60)
    queries = np.concatenate([images[::150], crops(20, 32, 32, seed=1)])
    x, y = rows_of(images), rows_of(queries)
    exact = np.square(y).sum(axis=1)[:, None] + np.square(x).sum(axis=1) - 2 * y @ x.T
    found = [[match.distance for match in one.matches] for one in archive.match(queries, 5)]
    np.testing.assert_array_equal(found, np.sort(exact)[:, :5])
    for one in archive.match(images[::10], 1, space="subspace"):
        assert one.matches[0].distance == 0
    assert archive.verify().ok
