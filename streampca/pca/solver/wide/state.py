"""What one solve on the short side works with."""

import functools

from streampca.pca.options import FitOptions
from streampca.pca.solver.scatter import ScatterOperator
from streampca.pca.solver.state import BaseState
from streampca.pca.solver.wide.plan import Sizes, make_wide_plan
from streampca.pca.state import PCAState, WarmStart
from streampca.pca.workspace import Workspace
from streampca.runtime.compute import Compute


class WideState(BaseState):
    def __init__(
        self,
        scatter: ScatterOperator,
        options: FitOptions,
        compute: Compute,
        warm: WarmStart | None,
        dtype: str,
        n_passes: float,
        workspace: Workspace,
        has_fallback: bool,
    ) -> None:
        """`has_fallback` says whether the long side will be tried if this one gives up."""
        self.workspace, self.has_fallback = workspace, has_fallback
        self._sizes = Sizes.of(scatter, options, warm, workspace)
        compute = compute.local if workspace.is_in_memory else compute
        super().__init__(scatter, options, compute, warm, dtype, n_passes)
        self.plan_for(self._sizes.k)

    @property
    def width(self) -> int:
        return self.plan.width

    def width_for(self, k: int) -> int:
        return self._sizes._replace(k=k).width

    def plan_for(self, k: int) -> None:
        plan = make_wide_plan(self._sizes._replace(k=k), self.centering.dtype, self.compute)
        plan.allowed(self.compute)
        self.plan = plan

    def background_of(self, prior: PCAState) -> float:
        """So few images leave most directions with no variance at all."""
        return 0.0

    def for_preview(self) -> Compute:
        return self.compute.allow(self.plan.title, self.plan.preview_bytes).compute

    def for_pass(self, n_rows: int) -> Compute:
        """With as many tasks at once as fit while there are `n_rows` combined rows."""
        need = functools.partial(self.plan.pass_bytes, n_rows)
        return self.compute.allow(self.plan.title, need).compute
