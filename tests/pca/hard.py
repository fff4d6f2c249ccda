"""Seeded images on which an error estimate is easily wrong.

Each kind takes (rng, n_images, side, k) and gives float64 rows of side x side values.
"""

import functools
import math
from typing import NamedTuple
from unittest import mock

import numpy as np

from streampca.pca.datasets import ArrayData
from streampca.pca.options import FitOptions
from streampca.pca.solver import fit, sides
from streampca.runtime.compute import Compute
from tests.oracles import crops, spectrum


def _with_deviations(rng, n_images, side, deviations):
    deviations = deviations[: min(n_images - 1, side**2, 400)]
    axes = np.linalg.qr(rng.standard_normal((side**2, len(deviations))))[0].T
    return (rng.standard_normal((n_images, len(deviations))) * deviations) @ axes


def _noisy(rng, rows, deviation):
    return rows + deviation * rng.standard_normal(rows.shape, np.float32)


def low_rank(rng, n_images, side, k, *, noise, extra=0):
    """Rank `k + extra`, with values of about 1."""
    rank = max(k + extra, 1)
    rows = rng.standard_normal((n_images, rank)) @ rng.standard_normal((rank, side**2))
    return _noisy(rng, rows / np.sqrt(rank), noise)


def power_law(rng, n_images, side, k, *, power):
    return _with_deviations(rng, n_images, side, np.arange(1.0, 401) ** -power)


def steep(rng, n_images, side, k, *, last):
    """The deviations fall geometrically, to `last` at the kth."""
    return _with_deviations(rng, n_images, side, last ** (np.arange(400) / k))


def gap(rng, n_images, side, k, *, drop):
    deviations = np.arange(1, 401) ** -0.5
    deviations[k:] *= drop
    return _with_deviations(rng, n_images, side, deviations)


def plateau(rng, n_images, side, k, *, length):
    """Equal deviations from before the kth to `length` after it."""
    deviations = np.r_[np.linspace(3, 1, k // 2), np.ones(k - k // 2 + length)]
    return _noisy(rng, _with_deviations(rng, n_images, side, deviations), 0.05)


def dominant(rng, n_images, side, k, *, size):
    return _with_deviations(rng, n_images, side, np.r_[size, np.arange(1, 400) ** -0.7])


def noise(rng, n_images, side, k):
    return rng.standard_normal((n_images, side**2))


def photographs(rng, n_images, side, k):
    return crops(n_images, side, side, rng.integers(1000))[..., 1].reshape(n_images, -1) / 255


def textures(rng, n_images, side, k, *, n_waves):
    """Gratings near the pixel pitch, which the truncated DCT cannot hold, over photographs."""
    y, x = np.indices((side, side)).reshape(2, -1)
    phases = rng.uniform(1.5, np.pi, (n_waves, 2)) @ [y, x]
    waves = np.concatenate([np.cos(phases), np.sin(phases)])
    strengths = rng.standard_normal((n_images, len(waves))) * rng.uniform(0.005, 0.03, len(waves))
    return photographs(rng, n_images, side, k) + strengths @ waves


def saturated(rng, n_images, side, k, *, share):
    """Dim photographs in which a `share` of the values are at 16 times the white level."""
    rows = photographs(rng, n_images, side, k)
    rows[rng.random(rows.shape, np.float32) < share] = 16
    return rows


def hot_pixels(rng, n_images, side, k, *, extra):
    """Dark 16-bit frames, `k + extra` of which have one saturated pixel."""
    rows = _noisy(rng, 20 * photographs(rng, n_images, side, k) + 100, 3)
    n_hot = max(k + extra, 1)
    rows[rng.integers(n_images, size=n_hot), rng.integers(side**2, size=n_hot)] = 65535
    return rows


def faint_texture(rng, n_images, side, k):
    """Smooth images, and k chequered patterns that are about as strong as the kth component."""
    smooth = photographs(rng, n_images, side, k)
    last = np.linalg.svdvals(smooth[:: n_images // 150] - smooth.mean(axis=0))[k] / np.sqrt(150)
    chequers = (np.indices((side, side)).sum(axis=0) % 2 * 2 - 1).ravel()
    patterns = np.linalg.qr(smooth[rng.choice(n_images, k, replace=False)].T)[0].T * chequers
    return smooth + rng.standard_normal((n_images, k)) * last * rng.uniform(0.5, 1.2, k) @ patterns


def grain(rng, n_images, side, k, *, photograph):
    from skimage import data

    windows = np.lib.stride_tricks.sliding_window_view(getattr(data, photograph)(), (side, side))
    return windows[*rng.integers(len(windows), size=(2, n_images))].reshape(n_images, -1) / 255


def clipped(rng, n_images, side, k):
    return np.minimum(photographs(rng, n_images, side, k), 0.3)


def rare_class(rng, n_images, side, k, *, n_rare):
    """The last images share a direction that is just strong enough to be a component."""
    rows = power_law(rng, n_images, side, k, power=0.5)
    direction = rng.standard_normal(side**2) / side
    rows[-n_rare:] += direction * np.sqrt(1.5 * n_images / n_rare / k)
    return rows


def feature_scales(rng, n_images, side, k, *, span):
    """Independent values whose deviations fall by `span` over the first 2k of them."""
    scales = np.maximum(span ** (-np.arange(side**2) / (2 * k)), 1 / span)
    return noise(rng, n_images, side, k) * rng.permutation(scales)


def _variants(kind, name, *values):
    return {f"{kind.__name__} {v}": functools.partial(kind, **{name: v}) for v in values}


KINDS = {
    **_variants(low_rank, "noise", 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7),
    "rank above k": functools.partial(low_rank, noise=1e-5, extra=3),
    "rank below k": functools.partial(low_rank, noise=1e-3, extra=-3),
    **_variants(power_law, "power", 0.2, 1, 2),
    **_variants(steep, "last", 1e-1, 3e-3, 1e-5),
    **_variants(gap, "drop", 0.7, 0.1, 1e-3),
    **_variants(plateau, "length", 5, 60, 200),
    **_variants(dominant, "size", 30, 1000),
    **_variants(textures, "n_waves", 3, 40),
    **_variants(saturated, "share", 1e-6, 1e-5, 1e-4, 1e-3),
    **_variants(rare_class, "n_rare", 3, 40),
    **_variants(feature_scales, "span", 1e2, 1e9, 1e16),
    **_variants(hot_pixels, "extra", -3, 0, 5),
    **_variants(grain, "photograph", "grass", "brick"),
    **{kind.__name__: kind for kind in (noise, photographs, clipped, faint_texture)},
}
# Images, and their side. Bytes of the "large" shape are multiplied in 8 bits, and the "few" give
# their answer from a Gram matrix.
SHAPES = {"tall": (6000, 20), "large": (4200, 32), "wide": (700, 56), "few": (190, 80)}
# These are solved on the short side, which `judge` opens to images so small.
SHORT_SHAPES = {"short": (400, 64), "shorter": (300, 128)}


class Case(NamedTuple):
    kind: str
    shape: str
    dtype: str
    k: int
    tol: float
    seed: int

    def images(self):
        (n_images, side), rng = (
            (SHAPES | SHORT_SHAPES)[self.shape],
            np.random.default_rng(self.seed),
        )
        rows = KINDS[self.kind](rng, n_images, side, self.k)
        if np.dtype(self.dtype).kind == "u":
            rows = np.rint((rows - rows.min()) / np.ptp(rows) * np.iinfo(self.dtype).max)
        return rows.astype(self.dtype).reshape(n_images, side, side)


def sweep(seed, shapes=SHAPES):
    """Every kind in every shape, with the type, k and tolerance drawn from `seed`."""
    rng = np.random.default_rng(seed)
    for kind in KINDS:
        for shape in shapes:
            dtype = rng.choice(["uint8", "uint16", "float32", "float32", "float64"])
            k = rng.choice([5, 10, 20, 20, 50])
            tol = rng.choice([3e-4, 3e-4, 3e-4, 3e-4, 1e-2, 1e-6])
            yield Case(kind, shape, str(dtype), int(k), float(tol), int(rng.integers(1 << 20)))


class Verdict(NamedTuple):
    excess: float
    estimate: float
    passes: float
    faults: list[str]


def judge(case):
    """Fit a case, and compare the result with a float64 oracle."""
    images, options = case.images(), FitOptions(case.k, case.tol, seed=case.seed % 100)
    with mock.patch.object(sides, "LEAST_VALUES", 0 if case.shape in SHORT_SHAPES else math.inf):
        pca = fit(ArrayData(images), options, Compute(workers=1))
    _, x, variances = spectrum(images)
    if variances[case.k :].sum() < 1e-7 * variances[0]:  # Too near the Gram matrix's rounding.
        variances = np.linalg.svdvals(x) ** 2
    axes, k = np.linalg.qr(pca.components.astype(np.float64).T)[0], pca.k
    least, estimate = variances[k:].sum(), pca.error
    # Images of rank k or less leave only the oracle's own rounding.
    excess = (np.square(x - x @ axes @ axes.T).sum() - least) / max(least, 1e-22 * variances[0])
    variance_error = np.abs(pca.variances / variances[:k] - 1).max()
    is_met, matters = pca.meets(options), max(excess, estimate) > case.tol / 10
    faults = {
        "says that it fell short": not is_met,
        "misses the tolerance unawares": is_met and excess > case.tol,
        "misses the variances' unawares": is_met and variance_error > options.variance_tol,
        "over 3x too hopeful": matters and excess > 3 * estimate,
        "over 3x too gloomy": matters and estimate > 3 * excess,
        "lacks components": k < case.k and variances[k] > 1e-22 * variances[0],
    }
    return Verdict(excess, estimate, pca.passes, [name for name in faults if faults[name]])
