"""Faces with blotches missing, and sea with land missing, against the same images whole.

python benchmarks/gaps.py ORL_FOLDER
"""

import sys
import tempfile
import time
from pathlib import Path

import harness  # noqa: F401
import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

import streampca

K = 15
rng = np.random.default_rng(0)


def timed_fit(images):
    with tempfile.TemporaryDirectory() as folder:
        archive = streampca.open(Path(folder, "store.zarr"), create=True)
        archive.ingest(images)
        start = time.perf_counter()
        return archive.fit(K), time.perf_counter() - start


faces = np.stack([Image.open(path) for path in sorted(Path(sys.argv[1]).glob("*/*"))], dtype="f4")
cloud = gaussian_filter(rng.standard_normal(faces.shape), (0, 6, 6), mode="wrap")
timed_fit(faces)  # It takes the imports.
whole, whole_seconds = timed_fit(faces)
print(f"Whole faces: {whole_seconds:.2f} s")
for share in (0.1, 0.3):
    is_gap = cloud > np.quantile(cloud, 1 - share)
    model, seconds = timed_fit(cloudy := np.where(is_gap, np.nan, faces))
    errors = model.vectors(cloudy.reshape(len(faces), -1)).reshape(faces.shape) - faces
    kept = np.square(model.components @ whole.components.T).sum() / K
    worst = np.abs(model.explained_variance / whole.explained_variance - 1).max()
    print(
        f"{share:.0%} missing: kept {kept:.3f}, variance error {worst:.1%},",
        f"RMS in the gaps {np.sqrt(np.square(errors[is_gap]).mean()):.1f},",
        f"{model.passes:.1f} passes, {seconds:.2f} s",
    )

codes = rng.standard_normal((2000, 30), "f4") / np.arange(1, 31, dtype="f4")
sea = (codes @ rng.standard_normal((30, 180 * 360), "f4")).reshape(-1, 180, 360)
sea += 0.1 * rng.standard_normal(sea.shape, "f4")
for name, land in (("zeros", 0), ("NaN", np.nan)):
    sea[:, 40:140, 100:290] = land
    model, seconds = timed_fit(sea)
    print(f"Sea with {name} for land: {model.passes:.1f} passes, {seconds:.2f} s")
