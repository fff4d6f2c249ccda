"""`-k auto` against a fit at the k that it took, and `--no-center` against a centred fit.

python benchmarks/choose_k.py
"""

import tempfile
import time

import harness  # isort: skip

import numpy as np
from skimage import data

import streampca


def planted(n_images, side, rank):
    rng, n_values = np.random.default_rng(0), side**2
    largest = (1 + np.sqrt(n_values / n_images)) ** 2
    codes = rng.standard_normal((n_images, rank)) * np.sqrt(np.geomspace(100, 2, rank) * largest)
    components = np.linalg.qr(rng.standard_normal((n_values, rank)))[0].T
    rows = rng.standard_normal((n_images, n_values), np.float32)
    rows += np.float32(codes) @ np.float32(components)
    return (1000 + 20 * rows).astype(np.uint16).reshape(-1, side, side)


def crops(n_images, side):
    windows = np.lib.stride_tricks.sliding_window_view(data.camera(), (side, side))
    return windows[tuple(np.random.default_rng(0).integers(len(windows), size=(2, n_images)))]


def cold_fit(images, k, **options):
    """The least of two times, each in a new store so that no earlier model helps."""
    times = []
    for _ in range(2):
        with tempfile.TemporaryDirectory() as folder:
            archive = streampca.open(folder, create=True)
            archive.ingest(images)
            start = time.perf_counter()
            model = archive.fit(k, **options)
            times.append(time.perf_counter() - start)
    return min(times), model


harness.describe_machine()
harness.header("images", "k", "auto, s", "passes", "at that k, s", "passes", "ratio", "no mean, s")
for name, make in {
    "20,000 of 64x64, rank 10": lambda: planted(20_000, 64, 10),
    "20,000 of 64x64, rank 50": lambda: planted(20_000, 64, 50),
    "1,000 of 256x256, rank 20": lambda: planted(1000, 256, 20),
    "20,000 crops of 64x64": lambda: crops(20_000, 64),
}.items():
    auto_s, auto = cold_fit(images := make(), "auto")
    fixed_s, fixed = cold_fit(images, k := auto.n_components)
    uncentred_s = cold_fit(images, k, center=False)[0]
    harness.row(name, k, auto_s, auto.passes, fixed_s, fixed.passes, auto_s / fixed_s, uncentred_s)
