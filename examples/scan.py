"""Denoise a simulated 4-D scan of under one count a pixel, with a beam stop and hot pixels.

    python examples/scan.py [SIDE] [FOLDER]

The scan has SIDE x SIDE places, each with a diffraction pattern. FOLDER keeps the files.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from streampca_cli.main import cli

side = int(sys.argv[1]) if sys.argv[1:] else 64
rng, (y, x) = np.random.default_rng(0), np.ogrid[-24:24, -24:24]


def spots(radius, n_spots):
    angles = 2 * np.pi * np.arange(n_spots) / n_spots
    squares = ((y - radius * np.sin(a)) ** 2 + (x - radius * np.cos(a)) ** 2 for a in angles)
    return sum(np.exp(-square / 12) for square in squares)


# Three crystals, whose shares vary over the scan, on a diffuse background.
patterns = np.array([spots(10, 4), spots(15, 6), spots(20, 5)])
row, column = np.mgrid[0 : 1 : side * 1j, 0 : 1 : side * 1j]
shares = np.stack([column, np.sin(2 * np.pi * row) ** 2, np.hypot(row - 0.5, column - 0.5) < 0.3])
truth = 0.2 + 2.5 * np.tensordot(shares, patterns, (0, 0))

is_hot, is_stopped = rng.random((48, 48)) < 0.01, (np.hypot(y, x) < 5) | ((abs(y) < 2) & (x > 0))
mask = ~(is_hot | is_stopped)
counts = rng.poisson(truth * ~is_stopped).astype(np.uint16)
counts[..., is_hot] = rng.integers(0, 4000, (side, side, is_hot.sum()))

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(sys.argv[2] if sys.argv[2:] else scratch)
    folder.mkdir(exist_ok=True)
    np.save(folder / "scan.npy", counts)
    np.save(folder / "mask.npy", mask)
    for line in (
        "index {}/s.zarr {}/scan.npy --axes nnyx --mask {}/mask.npy --transform anscombe -k 3",
        "reconstruct {}/s.zarr -o {}/denoised.npy",
        "export {}/s.zarr --codes {}/scores.npy",
    ):
        cli.main([word.format(folder) for word in line.split()], standalone_mode=False)
    denoised, scores = np.load(folder / "denoised.npy"), np.load(folder / "scores.npy")

# Components are found only up to a rotation, so each planted map is fitted from all the scores.
terms = np.column_stack([scores.reshape(side**2, -1), np.ones(side**2)])
maps = shares.reshape(3, -1)
fitted = (terms @ np.linalg.lstsq(terms, maps.T)[0]).T
correlations = [np.corrcoef(pair)[0, 1] for pair in zip(maps, fitted, strict=True)]
noise, error = (np.square(stack - truth)[..., mask].mean() for stack in (counts, denoised))
mean_ratio = denoised[..., mask].mean() / counts[..., mask].mean()

print(f"Shape: {denoised.shape}, with {counts[..., mask].mean():.2f} counts a pixel")
print("Correlations with the planted maps:", *(f"{value:.3f}" for value in correlations))
print(f"The mean squared error is {noise / error:.0f} times below the noise's")
print(f"The mean changed by {mean_ratio - 1:+.2%}")
