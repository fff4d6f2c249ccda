"""Which side of the images a solve iterates on, and the plan with which it would begin."""

import math

from streampca.arrays import WIDE_VALUES
from streampca.pca.datasets import Dataset
from streampca.pca.options import ALL_VARIANCE, FitOptions
from streampca.pca.solver import tsqr
from streampca.pca.solver.iterate import needs_float64
from streampca.pca.solver.plan import Plan, least_plan, make_plan, make_update_plan, width_for
from streampca.pca.solver.scatter import ScatterOperator
from streampca.pca.solver.start import is_exact
from streampca.pca.solver.state import first_k
from streampca.pca.solver.wide.plan import Sizes, make_wide_plan
from streampca.runtime.compute import Compute

LEAST_VALUES, _VALUES_PER_IMAGE, _LEAST_BANDS = WIDE_VALUES, 8, 4  # See docs/accuracy.md.
_SMALL_WORK = 2e7  # Multiplications in a pass, below which float64 costs nothing that shows.


def first_dtype(scatter: ScatterOperator, options: FitOptions) -> str:
    """The precision in which a solve is first tried."""
    precise = any(
        needs_float64(s.eigenvalues, s.k, s.total, options.tol, (s.n_free, scatter.n_values))
        for s in scatter.priors
    )
    if scatter.added and not scatter.priors:
        precise = is_exact(scatter.added, options)
    precise |= scatter.n_images * scatter.n_values * first_k(options) < _SMALL_WORK
    precise |= options.tol < 1e-7 or options.k == ALL_VARIANCE
    return "float64" if precise else "float32"


def long_side_bytes(sizes: Sizes, dtype: str = "float32") -> int:
    """About the least memory that it needs."""
    widths = sizes.earlier_widths
    width = width_for(sizes.k, sizes.n_free, sizes.n_values, lasting=bool(widths))
    # An update holds two Krylov blocks, and the earlier states.
    n_bytes = least_plan(sizes.data, width, dtype).peak_bytes * (2 if widths else 1)
    return n_bytes + 4 * sum(widths) * sizes.n_values


def is_wide(sizes: Sizes, compute: Compute) -> bool:
    """Whether to take the short side: as the faster, or else as the one that needs less memory."""
    data, n_values, room_bytes = sizes.data, sizes.n_values, compute.room_bytes
    if n_values < LEAST_VALUES or not 0 < sizes.n_rows < n_values:
        return False
    short_bytes = make_wide_plan(sizes, "float32", compute).peak_bytes(1)
    is_faster = n_values >= max(_VALUES_PER_IMAGE * sizes.n_images, _LEAST_BANDS * data.least_run)
    if is_faster and short_bytes <= room_bytes:
        return True
    return long_side_bytes(sizes) > max(room_bytes, short_bytes)


def may_be_wide(scatter: ScatterOperator, options: FitOptions) -> bool:
    """The short side cannot take images out, and `tsqr` is a solver of the long one."""
    return not scatter.removed and (options.solver != "tsqr" or bool(scatter.priors))


def needs_refit(scatter: ScatterOperator, options: FitOptions, compute: Compute) -> bool:
    """Whether images are to be taken out of a state that only the short side has room for."""
    if not scatter.removed:
        return False
    sizes = Sizes.of(scatter, options)
    return is_wide(sizes, compute) and long_side_bytes(sizes) > compute.room_bytes


def first_plan(data: Dataset, options: FitOptions, compute: Compute) -> tuple[Plan, bool]:
    """The plan with which a store's fit begins, and whether it is wide. Raises if none fits."""
    scatter = ScatterOperator(added=data)
    sizes, dtype = Sizes.of(scatter, options), first_dtype(scatter, options)
    if may_be_wide(scatter, options) and is_wide(sizes, compute):
        return make_wide_plan(sizes, dtype, compute).allowed(compute), True
    width = width_for(sizes.k, sizes.n_free, math.prod(data.shape))
    if not is_exact(data, options):
        return make_plan(data, width, dtype, compute), False
    least_bytes = least_plan(data, width, dtype).peak_bytes
    compute.allow("The tsqr solver", lambda _: max(least_bytes, tsqr.peak_bytes(data, 1)))
    exact, plan = tsqr.make_plan(data, compute), make_plan(data, width, dtype, compute)
    return plan._replace(peak_bytes=max(plan.peak_bytes, exact.peak_bytes)), False


def plan_update(sizes: Sizes, compute: Compute) -> Plan:
    """The plan of a store's update that adds images. Raises if none fits the budget."""
    if is_wide(sizes, compute):
        return make_wide_plan(sizes, "float32", compute).allowed(compute)
    width = width_for(sizes.k, sizes.n_free, sizes.n_values, lasting=True)
    return make_update_plan(sizes.data, width, "float32", compute, sizes.earlier_widths)
