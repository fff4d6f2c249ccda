"""The separable basis, and the fits that start from it."""

import numpy as np
import pytest

from streampca.pca.datasets import ArrayData
from streampca.pca.linalg.separable import separable_basis
from streampca.pca.options import FitOptions
from streampca.pca.solver import fit, plan
from streampca.runtime.compute import Compute
from streampca.store.models import as_model
from tests.oracles import assert_contract, crops, spectrum


def test_it_finds_planted_outer_products_in_order():
    rng, shape = np.random.default_rng(0), (7, 5, 3)
    down, across, colors = (np.linalg.qr(rng.normal(size=(side, side)))[0] for side in shape)
    places = [(0, 0, 0), (1, 0, 1), (0, 2, 1), (3, 1, 0)]
    axes = np.array([np.kron(np.kron(down[i], across[j]), colors[c]) for i, j, c in places])
    images = np.linalg.qr(rng.normal(size=(3000, 4)))[0] * [27, 9, 3, 1] @ axes
    basis = separable_basis(images, shape, 10)
    np.testing.assert_allclose(basis @ basis.T, np.eye(10), atol=1e-12)
    np.testing.assert_allclose(np.abs(basis[:4] @ axes.T), np.eye(4), atol=1e-9)


@pytest.mark.parametrize("is_shuffled", [False, True], ids=["photographs", "shuffled pixels"])
def test_a_fit_that_may_start_from_it_keeps_the_contract(monkeypatch, is_shuffled):
    monkeypatch.setattr(plan, "_CHEAP_WORK", 0)
    images = crops(1500, 12, 12)
    if is_shuffled:
        order = np.random.default_rng(0).permutation(images[0].size)
        images = images.reshape(len(images), -1)[:, order].reshape(images.shape)
    data, width = ArrayData(images), plan.width_for(30, len(images) - 1, images[0].size)
    assert plan.broad_width(data, plan.make_plan(data, width, "float32", Compute())) > width
    pca = fit(data, FitOptions(30), Compute())
    assert len(pca.basis) == width
    assert_contract(as_model(pca, images.shape[1:]), spectrum(images))
