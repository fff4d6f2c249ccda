"""How a solve on the short side is cut into tasks, and the memory that it will take."""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streampca.arrays import RUN_VALUES, Rows
from streampca.pca.datasets import Dataset
from streampca.pca.linalg.estimate import N_PROBES
from streampca.pca.options import FitOptions
from streampca.pca.solver.plan import N_WORST_ROWS, Plan, reading_bytes, width_for
from streampca.pca.solver.scatter import ScatterOperator
from streampca.pca.solver.state import first_k, no_images
from streampca.pca.state import WarmStart
from streampca.pca.workspace import Workspace
from streampca.runtime import budget
from streampca.runtime.compute import Compute

# docs/accuracy.md says what lies behind each of these.
_AMPLE_RUNS = 4
_TILE_ROWS, _PREVIEW_BYTES, _MOST_PARTS = 256, 16 << 20, 32
_BINS_PER_ROW, _FINEST, _COARSEST, _BINNED_BYTES = 100, 16, 64, 200 * budget.MB
_SLACK_BYTES = 16 * budget.MB  # For a task's small buffers.


class Sizes(NamedTuple):
    """All that a plan needs to know of a solve."""

    data: Dataset  # The images to read, which may be none.
    k: int
    n_images: int  # With those of the earlier states.
    earlier_widths: Sequence[int] = ()  # The directions that each of those keeps.
    earlier_bytes: int = 0  # What those take in memory.
    is_in_memory: bool = False  # Whether the workspace is.
    center: bool = True

    @classmethod
    def of(
        cls,
        scatter: ScatterOperator,
        options: FitOptions,
        warm: WarmStart | None = None,
        workspace: Workspace | None = None,
    ) -> "Sizes":
        priors = scatter.priors
        arrays: list[Rows | None] = [a for pca in priors for a in (pca.mean, pca.basis, pca.sketch)]
        arrays += [warm.signs] if warm and not priors else []
        n_bytes = sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))
        widths = [len(pca.basis) for pca in priors]
        data = scatter.added or no_images(scatter)
        is_in_memory = workspace is not None and workspace.is_in_memory
        k = first_k(options, priors)
        return cls(data, k, scatter.n_images, widths, n_bytes, is_in_memory, options.center)

    @property
    def n_values(self) -> int:
        return math.prod(self.data.shape)

    @property
    def n_free(self) -> int:
        return self.n_images - self.center

    @property
    def n_rows(self) -> int:
        """Those of M."""
        return self.data.n_images + sum(width + 1 for width in self.earlier_widths)

    @property
    def width(self) -> int:
        """The directions to keep."""
        k, n_free = self.k, min(self.n_free, self.n_rows - self.center)
        if self.earlier_widths:
            return width_for(k, n_free, self.n_values, lasting=True)
        return max(1, min(k + max(43, min(3 * k // 4, 50 + k // 4)), n_free))


class WidePlan(NamedTuple):
    sizes: Sizes
    dtype: str
    width: int  # Directions kept.
    band: int  # The columns of one task.
    n_bins: int

    @property
    def bands(self) -> list[slice]:
        n_values = self.sizes.n_values
        return [slice(at, min(at + self.band, n_values)) for at in range(0, n_values, self.band)]

    @property
    def is_complete(self) -> bool:
        """Whether M has so few rows that Q may span them all, which makes one pass exact."""
        return self.sizes.n_rows <= 2 * self.width + 1

    @property
    def tile_rows(self) -> int:
        """So that the last tile is as tall as the others."""
        n_images = max(self.sizes.data.n_images, 1)
        return -(-n_images // -(-n_images // _TILE_ROWS))

    @property
    def preview_rows(self) -> int:
        return max(8, _PREVIEW_BYTES // self._row_bytes)

    @property
    def n_parts(self) -> int:
        """The preview's tasks. They depend on the data alone, as the bands do."""
        n_blocks = -(-self.sizes.data.n_images // self.preview_rows)
        return max(1, min(n_blocks, _MOST_PARTS))

    @property
    def most_rows(self) -> int:
        """Of W: those kept from the last pass, the new ones, and two sketches."""
        return min(3 * self.width + 2 * N_WORST_ROWS, self.sizes.n_rows) + 2 * N_PROBES

    @property
    def _row_bytes(self) -> int:
        return self.sizes.n_values * np.dtype(self.sizes.data.dtype).itemsize

    @property
    def _reading_bytes(self) -> int:
        return reading_bytes(self.sizes.data.read_bytes, self._row_bytes)

    def _client_bytes(self) -> int:
        """The probes, a few float64 images such as the mean, and the rows on the short side."""
        short_bytes = 8 * self.most_rows * (4 * self.sizes.n_rows + 10 * self.most_rows)
        return self.sizes.earlier_bytes + (N_PROBES + 40) * self.sizes.n_values + short_bytes

    def preview_bytes(self, n_tasks: int) -> int:
        itemsize = np.dtype(self.dtype).itemsize
        earlier_rows = max(self.sizes.earlier_widths, default=0)
        block_bytes = min(self.preview_rows, self.sizes.data.n_images) * self._row_bytes
        # The norms take an image in float64. An earlier basis is read four runs at a time.
        task_bytes = self._reading_bytes + block_bytes + 16 * self.sizes.n_values + _SLACK_BYTES
        task_bytes += 4 * earlier_rows * RUN_VALUES * itemsize
        binned_bytes = self.sizes.n_rows * self.n_bins * itemsize
        return self._client_bytes() + binned_bytes + n_tasks * task_bytes

    def pass_bytes(self, n_rows: int, n_tasks: int) -> int:
        """While W has `n_rows`."""
        data, n_values = self.sizes.data, self.sizes.n_values
        itemsize, earlier_rows = np.dtype(self.dtype).itemsize, sum(self.sizes.earlier_widths)
        # A task has its band of W, of the rows made from it, and of one of them on its way.
        task_bytes = self.band * (3 * n_rows + 2 * earlier_rows) * itemsize + _SLACK_BYTES
        task_bytes += 2 * self.band * self.tile_rows * np.dtype(data.dtype).itemsize
        task_bytes += self._reading_bytes if data.least_run >= n_values else 0
        # Codes or Gram matrices that are being summed, or that wait in the tree of sums.
        n_sums = n_tasks + len(self.bands).bit_length()
        n_codes = self.sizes.n_rows * (self.width + (self.sizes.k if earlier_rows else 0))
        sums_bytes = 8 * n_sums * max(n_codes, n_rows**2)
        # W and what is made from it: all of them, or the runs that were read last.
        long_values = 2 * n_values if self.sizes.is_in_memory else 3 * RUN_VALUES
        long_bytes = (long_values * n_rows + 3 * RUN_VALUES * earlier_rows) * itemsize
        return self._client_bytes() + long_bytes + sums_bytes + n_tasks * task_bytes

    def peak_bytes(self, n_tasks: int) -> int:
        return max(self.preview_bytes(n_tasks), self.pass_bytes(self.most_rows, n_tasks))

    def allowed(self, compute: Compute) -> Plan:
        """The most that it will take. Raises if even one task at a time exceeds the budget."""
        workers = min(compute.allow(self.title, self.peak_bytes).compute.workers, len(self.bands))
        peak_bytes = self.peak_bytes(workers if compute.is_local else 0) + budget.base_bytes()
        return Plan(self.width, 3, len(self.bands), self.tile_rows, workers, peak_bytes)

    @property
    def title(self) -> str:
        return f"Keeping {self.width} directions of {self.sizes.n_values:,} values"


def make_wide_plan(sizes: Sizes, dtype: str, compute: Compute) -> WidePlan:
    plan = _narrowest(sizes, dtype, room_bytes := compute.room_bytes)
    # More room brings more bins. A refusal has to name an amount that holds those too.
    while (need_bytes := plan.peak_bytes(int(compute.is_local))) > room_bytes:
        plan = _narrowest(sizes, dtype, room_bytes := need_bytes)
    return plan._replace(band=_band(plan, compute))


def _narrowest(sizes: Sizes, dtype: str, room_bytes: int) -> WidePlan:
    """With the bins that suit that room, and the least band."""
    n_values, width = sizes.n_values, sizes.width
    most_bins = min(_BINNED_BYTES, room_bytes // 3) // (np.dtype(dtype).itemsize * sizes.n_rows)
    n_bins = min(n_values // _FINEST, max(_BINS_PER_ROW * width, n_values // _COARSEST), most_bins)
    return WidePlan(sizes, dtype, width, RUN_VALUES, max(n_bins, 256))


def _band(plan: WidePlan, compute: Compute) -> int:
    """Long reads are cheaper, but each worker should get bands, and two tasks must fit."""
    n_values, least_run = plan.sizes.n_values, plan.sizes.data.least_run
    wanted = max(least_run, min(_AMPLE_RUNS * least_run, n_values // (2 * compute.workers)))
    bands = range(2 * RUN_VALUES, wanted + RUN_VALUES, RUN_VALUES)

    def need(band: int) -> int:
        return plan._replace(band=band).pass_bytes(plan.most_rows, 2)

    widest = RUN_VALUES * (1 + bisect.bisect(bands, compute.room_bytes, key=need))
    n_bands = -(-n_values // widest)
    n_bands += n_bands % 2  # So that two workers end together.
    return -(-n_values // (n_bands * RUN_VALUES)) * RUN_VALUES
