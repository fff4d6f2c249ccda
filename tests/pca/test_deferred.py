"""Vectors that are made late, or never, give what those that are made at once give."""

import numpy as np
import pytest

import streampca
from streampca.pca.datasets import ArrayData, Factors
from streampca.pca.kernels.base import Reader, Workload
from streampca.pca.kernels.choice import choose
from streampca.pca.kernels.floats import FLOATS
from streampca.pca.kernels.scaled_int8 import ScaledInt8Kernel
from streampca.pca.linalg import integers
from streampca.pca.linalg.blocks import Centering
from streampca.pca.linalg.estimate import probes
from streampca.pca.linalg.norms import norms
from streampca.pca.transforms.transform import Transform
from tests.oracles import assert_contract, planted, spectrum

D = 1024
FACTORS = np.random.default_rng(0).uniform(0.3, 1, D) * (np.arange(D) % 5 > 0)


def pixels(n_images):
    rows = planted(n_images, D, 300 / np.arange(1, 40), 0)[0] + 120
    return rows.clip(0, 255).astype(np.uint8)


def deferred(rows, factors=FACTORS):
    return Transform((D,), factors=factors).deferring(rows.dtype)(rows)


class Weighted(ArrayData):
    def stream(self):
        return ((weights, deferred(rows)) for weights, rows in super().stream())


def test_integer_products_of_weighted_pixels_are_those_of_their_vectors():
    rows, kernel = pixels(300), ScaledInt8Kernel(FACTORS.astype(np.float32))
    origin = (rows[:9] * FACTORS).mean(axis=0).astype(np.float32)
    centred = rows * FACTORS - origin
    basis = kernel.representable(np.random.default_rng(1).standard_normal((7, D), np.float32))
    reader = Reader(Weighted(rows), Centering(origin, 1.0, "float32"), 300)
    (block,) = kernel.blocks(reader, kernel.operands(basis), probe=True)
    codes = centred @ np.vstack([basis, probes(D)]).T
    np.testing.assert_allclose(block.codes, codes, atol=1e-4 * codes.std())
    np.testing.assert_allclose(block.squares, np.square(centred).sum(axis=1), rtol=1e-5)
    for run, products, sums in kernel.combinations(block):
        wanted = codes.T @ centred[:, run]
        assert np.linalg.norm(products - wanted) < 0.01 * np.linalg.norm(wanted)
        np.testing.assert_allclose(sums, centred[:, run].sum(axis=0), atol=2e-3)


def test_only_even_factors_of_bytes_are_multiplied_as_integers(monkeypatch):
    monkeypatch.setattr(integers, "has_instructions", lambda: True)
    plain, uneven = Workload("float32", D), FACTORS * np.where(np.arange(D) == 1, 100, 1)
    assert isinstance(choose(plain._replace(factors=Factors(FACTORS, True))), ScaledInt8Kernel)
    assert choose(plain._replace(factors=Factors(FACTORS, False))) is FLOATS
    assert choose(plain._replace(factors=Factors(uneven, True))) is FLOATS


@pytest.mark.parametrize("option", ["mask", "weights"])
def test_a_quantized_fit_meets_the_contract(tmp_path, monkeypatch, no_fsync, option):
    monkeypatch.setattr(integers, "has_instructions", lambda: True)
    rows, given = pixels(4200), FACTORS**2 if option == "weights" else FACTORS > 0
    images = rows.reshape(-1, 32, 32)
    model = streampca.Archive(tmp_path / "s").index(images, 8, **{option: given}).model
    assert_contract(model, spectrum(rows * np.sqrt(given, dtype=float)))
    assert not model.components[:, FACTORS == 0].any()


@pytest.mark.parametrize("gain", [1e-25, 1, 1e20])
def test_norms_of_deferred_rows(gain):
    rows = pixels(200).astype(np.float32) * np.float32(gain)
    rows[1], rows[2], rows[3] = 0, rows[2, 0], rows[3] + 1e5 * gain
    for factors in (FACTORS, np.full(D, 0.3)):
        values = np.asarray(deferred(rows, factors), float)
        wanted = np.column_stack([values.mean(axis=1), values.std(axis=1)]) * D**0.5
        np.testing.assert_allclose(norms(deferred(rows, factors), 1), wanted, rtol=2e-7)
