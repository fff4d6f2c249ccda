"""Index crops of the photographs that scikit-image bundles, and find where a damaged one is from.

python examples/demo.py [OUTPUT_FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

import streampca

SIDE, STEP = 64, 16
output = Path(sys.argv[1] if len(sys.argv) > 1 else "out/demo")
output.mkdir(parents=True, exist_ok=True)

photographs = {name: getattr(data, name)() for name in ("astronaut", "chelsea", "coffee", "rocket")}
for name, pixels in photographs.items():
    Image.fromarray(pixels).save(output / f"{name}.png", compress_level=1)

archive = streampca.open(output / "crops.zarr", create=True)
indexed = archive.index(
    [output / f"{name}.png" for name in photographs], k=50, patches=(SIDE, SIDE), stride=STEP
)
print(indexed.model)

# The astronaut's face: off the grid of stored crops, in dim light, and with noise.
face = photographs["astronaut"][81 : 81 + SIDE, 193 : 193 + SIDE]
damaged = 0.6 * face + np.random.default_rng(0).normal(0, 12, face.shape)
Image.fromarray(damaged.clip(0, 255).astype(np.uint8)).save(output / "query.png")

sheet = output / "matches.png"
(result,) = archive.match(output / "query.png", n=5, metric="correlation", sheet=sheet)
print("distance  stored crop")
for match in result.matches:
    print(f"{match.distance:8.3f}  {Path(match.name).name}")
print(f"The query and its matches are drawn in {sheet}")
