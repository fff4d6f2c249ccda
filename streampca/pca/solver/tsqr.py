"""The exact principal directions, by tall-skinny QR along the long side (Demmel et al., 2012)."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streampca.arrays import Array
from streampca.pca.datasets import Dataset
from streampca.pca.kernels.base import Reader
from streampca.pca.linalg import tall
from streampca.pca.linalg.blocks import Centering, Centred, regrouped
from streampca.pca.solver.passes import Passes
from streampca.pca.solver.plan import Plan, n_tasks
from streampca.runtime import budget
from streampca.runtime.compute import Compute, Job

_BLOCK_BYTES = 18 << 20


def _cut(data: Dataset) -> tuple[int, int, int]:
    """(the short side, the length of a block along the long side, tasks)."""
    short, long = sorted((data.n_images, math.prod(data.shape)))
    length = min(long, max(4 * short, _BLOCK_BYTES // (8 * short)))
    return short, length, n_tasks(data) if data.n_images == long else -(-long // length)


def peak_bytes(data: Dataset, workers: int) -> int:
    short, length, tasks = _cut(data)
    factoring = workers * 5 * (length + short) + (workers + tasks.bit_length()) * short
    return 8 * short * max(factoring, 9 * short) + workers * 30 * budget.MB


def make_plan(data: Dataset, compute: Compute) -> Plan:
    short, length, tasks = _cut(data)
    most = replace(compute.local, workers=min(compute.workers, tasks))
    workers = most.allow("The tsqr solver", functools.partial(peak_bytes, data)).compute.workers
    return Plan(short, 1, tasks, length, workers, peak_bytes(data, workers) + budget.base_bytes())


def factorise(data: Dataset, passes: Passes, center: bool) -> tuple[Array, Array]:
    """Singular values of the images, and singular vectors on the short side, as rows."""
    centering, compute = passes.centering, passes.compute
    plan, n_values = make_plan(data, compute), math.prod(data.shape)
    if data.n_images >= n_values:
        # Triangularising a leading column of ones takes the exact mean out of the others.
        factor = passes._replace(plan=plan).run("Factorising", data, _tall, _stack, [])
        return tall.right_singular(factor[int(center) :, 1:])
    starts = range(0, n_values, plan.block_rows)
    jobs = [Job(slice(at, at + plan.block_rows), data.n_images // len(starts)) for at in starts]
    leaf = functools.partial(_wide, data, centering.scale, center)
    with compute.broadcast([centering.origin]) as shared:
        compute = replace(compute, workers=plan.workers)
        return tall.right_singular(compute.reduce("Factorising", leaf, jobs, _stack, shared))


def directions(data: Dataset, vectors: Array, passes: Passes) -> Array:
    """The orthonormal directions in pixel space that belong to some of `factorise`'s vectors."""
    if data.n_images >= math.prod(data.shape):
        return vectors.copy()
    rows = passes.compute.call(functools.partial(_combine_images, data, vectors, passes.centering))
    rows /= np.sqrt(np.vecdot(rows, rows))[:, None]
    return tall.cholesky_qr(rows)


def _stack(a: Array, b: Array) -> Array:
    return tall.triangle(np.concatenate([a, b]))


def _tall(reader: Reader, _: Sequence[Array]) -> Array:
    factor = None
    for weights, block in regrouped(reader.data.stream(), reader.block_rows):
        rows = np.column_stack([np.ones(len(block)), reader.centering.centred(block)])
        rows *= np.sqrt(weights)[:, None]
        factor = _stack(rows[:0] if factor is None else factor, rows)
    assert factor is not None
    return factor


def _wide(
    data: Dataset, scale: float, center: bool, shared: Sequence[Array], columns: slice
) -> Array:
    origin = shared[0][columns].astype(np.float64)
    pieces = [(weights, (rows[:, columns] - origin) / scale) for weights, rows in data.stream()]
    weights, slab = (np.concatenate(each) for each in zip(*pieces, strict=True))
    del pieces
    if center:
        slab -= weights @ slab / weights.sum()
    slab *= np.sqrt(weights)[:, None]
    return tall.triangle(slab.T)


def _combine_images(data: Dataset, vectors: Array, centering: Centering) -> Array:
    # Those of centred images are orthogonal to the roots of the weights, so the mean drops out.
    combined, start = np.zeros((len(vectors), len(centering.origin))), 0
    for weights, rows in data.stream():
        shares = vectors[:, start : start + len(rows)] * np.sqrt(weights)
        for columns, slab in Centred(rows, centering).slabs():
            combined[:, columns] += shares @ slab
        start += len(rows)
    return combined
