"""The exact principal directions, by tall-skinny QR along the long side (Demmel et al., 2012)."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streampca import budget, scratch
from streampca.arrays import Array
from streampca.compute import Compute, Job
from streampca.datasets import Dataset
from streampca.linalg import tall
from streampca.linalg.blocks import Frame
from streampca.solver.passes import Passes
from streampca.solver.plan import Plan, n_tasks

_BLOCK_BYTES = 40 << 20


def make_plan(data: Dataset, compute: Compute) -> Plan:
    """Blocks are runs of the long side: images where they outnumber their values, else values."""
    short, long = sorted((data.n_images, math.prod(data.shape)))
    block_rows = min(long, max(2 * short, _BLOCK_BYTES // (8 * short)))
    tasks = n_tasks(data) if data.n_images == long else -(-long // block_rows)

    def peak_bytes(workers: int) -> int:
        factoring = workers * 4 * (block_rows + short) + (workers + tasks.bit_length()) * short
        return 8 * short * max(factoring, 9 * short) + workers * 30 * budget.MB

    room_bytes = compute.budget_for("The tsqr solver", peak_bytes(1))
    workers = next(n for n in range(compute.workers, 0, -1) if peak_bytes(n) <= room_bytes)
    peak = peak_bytes(min(workers, tasks)) + budget.BASE_BYTES
    return Plan(short, 1, tasks, block_rows, workers, peak)


def factorise(data: Dataset, frame: Frame, compute: Compute) -> tuple[Array, Array]:
    """Singular values of the centred images, and singular vectors on the short side, as rows."""
    plan, n_values = make_plan(data, compute), math.prod(data.shape)
    if data.n_images >= n_values:
        # Triangularising a leading column of ones takes the exact mean out of the others.
        factor = Passes(frame, plan, compute).run("Factorising", data, _tall, _stack, [])[1:, 1:]
        return tall.right_singular(factor)
    starts = range(0, n_values, plan.block_rows)
    jobs = [Job(slice(at, at + plan.block_rows), data.n_images // len(starts)) for at in starts]
    leaf = functools.partial(_wide, data, frame.scale)
    with scratch.shared([frame.origin], data.store, compute) as shared:
        compute = replace(compute, workers=plan.workers)
        return tall.right_singular(compute.reduce("Factorising", leaf, jobs, _stack, shared))


def directions(data: Dataset, vectors: Array, passes: Passes) -> Array:
    """The orthonormal directions in pixel space that belong to some of `factorise`'s vectors."""
    if data.n_images >= math.prod(data.shape):
        return vectors.copy()
    rows = passes.compute.call(functools.partial(_combine_images, data, vectors, passes.frame))
    rows /= np.sqrt(np.vecdot(rows, rows))[:, None]
    return tall.polished(rows)


def _stack(a: Array, b: Array) -> Array:
    return np.linalg.qr(np.concatenate([a, b]), mode="r")


def _tall(blocks: Any, _: Sequence[Array]) -> Array:
    factor = None
    for weights, block in blocks:
        rows = np.column_stack([np.ones(len(block)), block])
        rows *= np.sqrt(weights)[:, None]
        factor = _stack(rows[:0] if factor is None else factor, rows)
    assert factor is not None
    return factor


def _wide(data: Dataset, scale: float, shared: Sequence[Array], columns: slice) -> Array:
    origin = shared[0][columns].astype(np.float64)
    pieces = [(weights, (rows[:, columns] - origin) / scale) for weights, rows in data.stream()]
    weights, slab = (np.concatenate(each) for each in zip(*pieces, strict=True))
    del pieces
    slab -= weights @ slab / weights.sum()
    slab *= np.sqrt(weights)[:, None]
    return np.linalg.qr(slab.T, mode="r")


def _combine_images(data: Dataset, vectors: Array, frame: Frame) -> Array:
    # The vectors are orthogonal to the roots of the weights, so the mean drops out.
    combined, start = np.zeros((len(vectors), len(frame.origin))), 0
    for weights, rows in data.stream():
        shares = vectors[:, start : start + len(rows)] * np.sqrt(weights)
        for columns in tall.slabs(rows.shape[1]):
            centred = rows[:, columns] - frame.origin[columns].astype(np.float64)
            combined[:, columns] += shares @ (centred / frame.scale)
        start += len(rows)
    return combined
