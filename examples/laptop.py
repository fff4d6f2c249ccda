"""Index a folder within a memory budget, add to it, and search it.

    python examples/laptop.py [FOLDER]

Without a folder it makes one, from the small faces that scikit-image ships.
"""

import sys
import tempfile
from pathlib import Path

from PIL import Image

import streampca


def sample_folder(folder):
    from skimage.data import lfw_subset

    folder.mkdir()
    for number, face in enumerate(lfw_subset()[:100]):
        Image.fromarray((face * 255).astype("uint8")).save(folder / f"{number:03}.png")
    return folder


with tempfile.TemporaryDirectory() as scratch:
    folder = sys.argv[1] if sys.argv[1:] else sample_folder(Path(scratch, "faces"))
    archive = streampca.open(Path(scratch, "store.zarr"), create=True, memory="512MB")
    print(archive.index(folder, k=0.9).model)

    first = next(archive.catalogue()).name
    for match in archive.match(first, n=3)[0].matches:
        print(f"{match.distance:12,.0f}  {match.name}")

    # Later changes cost only what changed.
    archive.remove(first)
    print(archive.update())
    print(f"Indexed again: {archive.index(folder).ingested.added} added.")
