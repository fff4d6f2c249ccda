"""Take the street out of a video, and leave those who walk in it.

    python examples/walkers.py [FOLDER] [SIZE] [VIDEO]

FOLDER gets the residual stacks and a picture of them. The video is OpenCV's vtest.avi, which Debian
has in opencv-doc. Its light is steady, so it is also tried under simulated clouds.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

import streampca
from streampca_cli.main import cli

VIDEO = "/usr/share/doc/opencv-doc/examples/data/vtest.avi"
folder, size, video = (*sys.argv[1:], *("walkers", "256x192", VIDEO)[len(sys.argv) - 1 :])


def residuals_of(store, k, name):
    path = str(Path(folder, name))
    cli.main(["reconstruct", store, "--residual", "-k", str(k), "-o", path], standalone_mode=False)
    return tifffile.memmap(path, mode="r")


with tempfile.TemporaryDirectory() as scratch:
    store, cloudy_store = f"{scratch}/steady.zarr", f"{scratch}/cloudy.zarr"
    words = ["index", store, video, "--size", size, "--color", "gray", "-k", "1"]
    cli.main(words, standalone_mode=False)
    # In steady light the mean is the street. A component would learn those who stand still.
    steady = residuals_of(store, 0, "residual.tif")[::5]
    frames = streampca.open(store).images[::5].compute().astype(np.float32)

    # Under clouds the street changes, and the first component follows it.
    light = np.float32(0.7 + 0.3 * np.cos(np.arange(len(frames)) / 8))[:, None, None]
    streampca.open(cloudy_store, create=True).index(light * frames, 1)
    cloudy = [residuals_of(cloudy_store, k, f"cloudy-{k}.tif") for k in (0, 1)]

# A pixel's median over time is the empty street, which makes an independent judge.
street = np.median(frames, axis=0)
moving = frames - street
is_walker, is_street = abs(moving) > 40, abs(moving) < 10


def share_kept(residuals, pattern, where):
    """The RMS over frames of the pattern's least-squares gain. Noise adds little to it."""
    pattern = np.where(where, pattern, 0)
    products, squares = ((pattern * one).sum(axis=(1, 2)) for one in (residuals, pattern))
    return np.sqrt((products**2 / np.where(squares, squares, 1)).sum() / squares.sum())


walkers_kept, street_left = {}, {}
for case, residuals, gain in (
    ("steady light, -k 0", steady, 1),
    ("clouds, -k 0", cloudy[0], light),
    ("clouds, -k 1", cloudy[1], light),
):
    walkers = walkers_kept[case] = share_kept(residuals, gain * moving, is_walker)
    left = street_left[case] = share_kept(residuals, gain * (street - street.mean()), is_street)
    print(f"{case}: the residual keeps {walkers:.0%} of the walkers and {left:.0%} of the street")

shown = slice(len(frames) // 6, None, len(frames) // 3 - 9)
rows = frames, 128 + steady, light * frames, 128 + cloudy[0], 128 + cloudy[1]
picture = np.vstack([np.hstack(list(row[shown])) for row in rows])
Image.fromarray(picture.clip(0, 255).astype(np.uint8)).save(Path(folder, "walkers.png"))
