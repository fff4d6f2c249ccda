"""How a fit is sized to the budget."""

import re

import numpy as np
import pytest

from streampca.errors import BudgetError
from streampca.pca.datasets import ArrayData
from streampca.pca.solver.plan import make_plan
from streampca.pca.solver.wide.plan import Sizes, make_wide_plan
from streampca.runtime.compute import Compute


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("budget_bytes", [600 * 10**6, 10**9])
def test_many_workers_are_given_up_before_the_blocks_shrink(dtype, budget_bytes):
    data = ArrayData(np.broadcast_to(np.zeros((), dtype), (100_000, 64, 64, 3)))
    two, many = (make_plan(data, 160, "float32", Compute(budget_bytes, n)) for n in (2, 32))
    assert many.block_rows == two.block_rows
    assert 2 < many.workers < 16
    assert many.peak_bytes <= budget_bytes


@pytest.mark.parametrize("n_images", [24, 500])
def test_a_refused_wide_fit_names_a_budget_that_does(n_images):
    data = ArrayData(np.broadcast_to(np.float32(0), (n_images, 2048, 2100)))

    def plan(budget_mb):
        compute = Compute(budget_mb * 10**6, 2)
        return make_wide_plan(Sizes(data, 5, n_images), "float32", compute).allowed(compute)

    with pytest.raises(BudgetError) as refusal:
        plan(100)
    named_mb = int(re.search(r"--memory (\d+)MB", str(refusal.value))[1])
    assert plan(named_mb).peak_bytes <= named_mb * 10**6
