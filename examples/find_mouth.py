"""Store the mouths of some faces, and find the mouth in faces that were left out.

    python examples/find_mouth.py [OUTPUT_FOLDER [FOLDER_OF_FACES]]

The faces must be framed alike, as ORL's are. Without faces of your own, it uses scikit-image's
100 from Labeled Faces in the Wild.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import streampca
from streampca import pictures
from streampca.pictures import Tile

output = Path(sys.argv[1] if len(sys.argv) > 1 else "out/find_mouth")
if len(sys.argv) > 2:
    source = sys.argv[2]
else:
    from skimage import data

    source = (data.lfw_subset()[:100] * 255).round().astype("uint8")

with tempfile.TemporaryDirectory() as folder:
    everyone = streampca.open(f"{folder}/faces.zarr", create=True)
    everyone.ingest(source, color="gray")
    faces, recipe = everyone.images.compute(), everyone.snapshot().recipe
    known, strangers = np.split(faces, [len(faces) * 3 // 4])

    # Where the mouth is, roughly: the crops need not be aligned with care.
    height, width = faces.shape[1:]
    rows = slice(round(0.58 * height), round(0.9 * height))
    columns = slice(round(0.22 * width), round(0.78 * width))
    mouths = streampca.open(f"{folder}/mouths.zarr", create=True)
    mouths.ingest(known[:, rows, columns])
    results = mouths.locate(strangers)

tiles, n_near = [], 0
for face, result in zip(strangers, results, strict=True):
    found = result.detections[0]
    n_near += abs(found.y - rows.start) < found.height / 2
    zoom = max(1, 128 // max(face.shape))
    picture = pictures.displayable(face, recipe).convert("RGB")
    picture = picture.resize((width * zoom, height * zoom), Image.Resampling.NEAREST)
    corners = (found.x, found.y, found.x + found.width, found.y + found.height)
    ImageDraw.Draw(picture).rectangle([zoom * value for value in corners], outline="lime", width=2)
    tiles.append(Tile(picture, f"score {found.score:.2f}"))

pictures.save(pictures.sheet([tiles[:: len(tiles) // 36 + 1]], recipe), output / "mouths.png")
print(f"{n_near} of {len(results)} boxes are at the height of the stored mouths.")
print(f"Drew {output / 'mouths.png'}")
