"""Take the street out of a video, and leave those who walk in it.

    python examples/walkers.py [FOLDER] [SIZE] [VIDEO]

FOLDER gets the residual stack and a picture of it. The video is OpenCV's vtest.avi, which Debian
has in opencv-doc.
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
stack = Path(folder, "residual.tif")

with tempfile.TemporaryDirectory() as scratch:
    store = f"{scratch}/s.zarr"
    for words in (
        ["index", store, video, "--size", size, "--color", "gray", "-k", "1"],
        # In steady light the mean is the street. A component would learn those who stand still.
        ["reconstruct", store, "--residual", "-k", "0", "-o", str(stack)],
    ):
        cli.main(words, standalone_mode=False)
    frames = streampca.open(store).images[::5].compute().astype(np.float32)
residuals = tifffile.memmap(stack, mode="r")[::5]

# A pixel's median over time is the empty street, which makes an independent judge.
street = np.median(frames, axis=0)
moving = frames - street
is_walker, is_street = abs(moving) > 40, abs(moving) < 10


def share_kept(pattern, where):
    """The least-squares gain of the pattern in the residual. Noise adds nothing to it."""
    return (residuals * pattern)[where].sum() / np.square(pattern[where]).sum()


walkers_kept = share_kept(moving, is_walker)
street_left = share_kept(np.broadcast_to(street - street.mean(), frames.shape), is_street)
print(f"The residual keeps {walkers_kept:.0%} of the walkers' contrast")
print(f"It keeps {street_left:.0%} of the street's contrast")

shown = slice(len(frames) // 8, None, len(frames) // 3)
rows = frames[shown], frames[shown] - residuals[shown], 128 + residuals[shown]
picture = np.vstack([np.hstack(list(row)) for row in rows])
Image.fromarray(picture.clip(0, 255).astype(np.uint8)).save(Path(folder, "walkers.png"))
