"""The one solver behind fit, update, merge and remove. It never forms the covariance."""

from streampca.pca.solver.scatter import ScatterOperator
from streampca.pca.solver.sides import first_plan, needs_refit, plan_update
from streampca.pca.solver.solve import fit, update
from streampca.pca.solver.start import is_exact

__all__ = [
    "ScatterOperator",
    "first_plan",
    "fit",
    "is_exact",
    "needs_refit",
    "plan_update",
    "update",
]
