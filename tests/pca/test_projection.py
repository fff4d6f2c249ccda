import numpy as np

from streampca.pca.linalg.projection import Decomposition, project
from tests.oracles import planted


def test_codes_and_residuals_of_more_than_one_block():
    rows, axes = planted(1100, 600, np.linspace(3, 1, 8))
    mean, scores = np.linspace(100, 200, 600), rows @ axes.T
    found = project(rows + mean, mean, axes[:5])
    np.testing.assert_allclose(found.codes, scores[:, :5], atol=1e-12)
    np.testing.assert_allclose(found.residuals, np.square(scores[:, 5:]).sum(axis=1), atol=1e-11)


def test_a_decomposition_keeps_residuals_that_pythagoras_loses():
    rows, axes = planted(20, 50, np.array([1, 1, 1e-10]))
    found = Decomposition(rows, np.zeros(50), axes[:2])
    np.testing.assert_allclose(np.sqrt(found.residuals()), np.abs(rows @ axes[2]), atol=1e-14)
