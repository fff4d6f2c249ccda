"""Plant a low rank in noise, cover a quarter of it with blotches, and see how well they are filled.

python examples/gaps.py [N_IMAGES [SIDE [K]]]
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

import streampca

RANK, NOISE, MISSING = 10, 1.0, 0.25
given = [int(word) for word in sys.argv[1:]]
n_images, side, k = given + [2000, 64, 100][len(given) :]
rng = np.random.default_rng(0)


def smooth(count, width):
    noise = rng.standard_normal((count, side, side), np.float32)
    fields = gaussian_filter(noise, (0, width, width), mode="wrap")
    return fields / fields.std()


def timed_fit(images):
    with tempfile.TemporaryDirectory() as folder:
        archive = streampca.open(Path(folder, "store.zarr"), create=True)
        archive.ingest(images)
        start = time.perf_counter()
        return archive.fit(k), time.perf_counter() - start


codes = rng.standard_normal((n_images, RANK)) * np.geomspace(20, 2, RANK)
signal = 280 + np.tensordot(codes, smooth(RANK, side / 16), 1)
whole = (signal + rng.normal(0, NOISE, signal.shape)).astype(np.float32)
cloud = smooth(n_images, side / 12)
is_gap = cloud > np.quantile(cloud, 1 - MISSING)
cloudy = np.where(is_gap, np.nan, whole)

model, seconds = timed_fit(cloudy)
plain, plain_seconds = timed_fit(whole)
filled = model.vectors(cloudy.reshape(n_images, -1)).reshape(whole.shape)
print(*model.notes, sep="\n")
for name, fill in (("the model", filled), ("the mean alone", np.nanmean(cloudy, axis=0))):
    error = np.sqrt(np.square(fill - whole)[is_gap].mean())
    print(f"RMS error in the gaps over the noise, with {name}: {error / NOISE:.2f}")
worst = np.abs(model.explained_variance / plain.explained_variance - 1)[:RANK].max()
print(f"Largest error of a planted variance: {worst:.2%}")
print(f"With gaps: {seconds:.2f} s and {model.passes:.1f} passes.", end=" ")
print(f"Without: {plain_seconds:.2f} s and {plain.passes:.1f} passes.")
