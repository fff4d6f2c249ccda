"""Each feature's mean and sum of squares, in a pass that also refuses NaN and infinity."""

import functools
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.pca.datasets import Dataset, split
from streampca.pca.solver.plan import n_tasks
from streampca.runtime.compute import Compute, Job


class Columns(NamedTuple):
    n_rows: int
    mean: Array
    squares: Array  # About the mean.

    def joined(self, other: "Columns") -> "Columns":
        """Chan, Golub and LeVeque's pairwise update (1983)."""
        n_rows, shift = self.n_rows + other.n_rows, other.mean - self.mean
        between = np.square(shift) * (self.n_rows * other.n_rows / n_rows)
        return Columns(
            n_rows,
            self.mean + shift * (other.n_rows / n_rows),
            self.squares + other.squares + between,
        )


def check_finite(rows: Array) -> None:
    if not np.isfinite(rows).all():
        raise InputError(f"Input X contains {'NaN' if np.isnan(rows).any() else 'infinity'}.")


def measure(data: Dataset, compute: Compute) -> Columns:
    jobs = [Job(part, part.n_images) for part in split(data, n_tasks(data))]
    return compute.reduce("Checking", _of_part, jobs, Columns.joined, tuple)


def _of_part(_shared: object, data: Dataset) -> Columns:
    return functools.reduce(Columns.joined, (_of_block(rows) for _, rows in data.stream()))


def _of_block(rows: Array) -> Columns:
    for dtype in (np.result_type(rows.dtype, np.float32), np.float64):
        with np.errstate(over="ignore", invalid="ignore"):
            centred = np.subtract(rows, rows[0], dtype=dtype)
            shift = (np.ones(len(rows), dtype) @ centred).astype(np.float64) / len(rows)
            squares = np.einsum("ij,ij->j", centred, centred).astype(np.float64)
        if 1e-25 < squares.sum() < np.inf:
            break
        check_finite(rows)
    return Columns(len(rows), rows[0] + shift, np.maximum(squares - len(rows) * shift**2, 0))
