"""How a fit is sized to the budget."""

import numpy as np
import pytest

from streampca.pca.datasets import ArrayData
from streampca.pca.solver.plan import make_plan
from streampca.runtime.compute import Compute


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("budget_bytes", [600 * 10**6, 10**9])
def test_many_workers_are_given_up_before_the_blocks_shrink(dtype, budget_bytes):
    data = ArrayData(np.broadcast_to(np.zeros((), dtype), (100_000, 64, 64, 3)))
    two, many = (make_plan(data, 160, "float32", Compute(budget_bytes, n)) for n in (2, 32))
    assert many.block_rows == two.block_rows
    assert 2 < many.workers < 16
    assert many.peak_bytes <= budget_bytes
