"""The one solver behind fit, update, merge and remove. It never forms the covariance."""

from streampca.solver.scatter import Scatter
from streampca.solver.solve import first_plan, fit, fold
from streampca.solver.start import is_exact
from streampca.summary import Summary, Target, Warm

__all__ = ["Scatter", "Summary", "Target", "Warm", "first_plan", "fit", "fold", "is_exact"]
