"""Exact float64 answers, and the two accuracy numbers of a basis against them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg.blas import dsyrk

_KEPT = 600
_BLOCK_VALUES = 1 << 24


class Truth(NamedTuple):
    mean: np.ndarray
    variances: np.ndarray  # The largest.
    total: float


def _blocks(x, mean):
    step = max(1, _BLOCK_VALUES // x.shape[1])
    return (x[start : start + step] - mean for start in range(0, len(x), step))


def truth(images):
    """From the Gram matrix of the shorter side."""
    x = images.reshape(len(images), -1)
    mean = x.mean(axis=0, dtype=np.float64)
    short, step = min(x.shape), max(1, _BLOCK_VALUES // len(x))
    gram = np.zeros((short, short), order="F")
    columns = (slice(start, start + step) for start in range(0, x.shape[1], step))
    for block in _blocks(x, mean) if short < len(x) else ((x[:, c] - mean[c]).T for c in columns):
        dsyrk(1.0, block.T, 1.0, gram, overwrite_c=True)
    total = np.trace(gram)
    wanted = [max(0, short - _KEPT), short - 1]
    values = scipy.linalg.eigvalsh(gram, lower=False, subset_by_index=wanted, overwrite_a=True)
    return Truth(mean, values[::-1] / (len(x) - 1), total / (len(x) - 1))


def cached_truth(path):
    """The truth of a `.npy`, kept beside it."""
    kept = Path(path).with_suffix(".truth.npz")
    if not kept.exists():
        np.savez(kept, *truth(np.load(path, mmap_mode="r")))
    return Truth(*np.load(kept).values())


def errors(images, exact, components, variances):
    """(excess error, variance error)."""
    x, k = images.reshape(len(images), -1), len(components)
    basis = np.linalg.qr(np.asarray(components, np.float64).T)[0]
    captured = sum(np.square(block @ basis).sum() for block in _blocks(x, exact.mean))
    best = exact.variances[:k]
    excess = (best.sum() - captured / (len(x) - 1)) / (exact.total - best.sum())
    return float(excess), float(np.abs(variances / best - 1).max())
