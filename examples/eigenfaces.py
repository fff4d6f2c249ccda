"""Draw the mean face, the first eigenfaces, and faces rebuilt from more and more of them.

    python examples/eigenfaces.py [OUTPUT_FOLDER [FOLDER_OF_FACES]]

Without faces of your own, it uses scikit-image's 100 from Labeled Faces in the Wild.
"""

import sys
import tempfile
from pathlib import Path

import streampca
from streampca import pictures
from streampca.pictures import Tile

output = Path(sys.argv[1] if len(sys.argv) > 1 else "out/eigenfaces")
if len(sys.argv) > 2:
    faces = sys.argv[2]
else:
    from skimage import data

    faces = (data.lfw_subset()[:100] * 255).round().astype("uint8")

with tempfile.TemporaryDirectory() as folder:
    archive = streampca.open(folder, create=True)
    archive.ingest(faces)
    model = archive.fit(0.95)
    recipe = archive.snapshot().recipe
    samples = archive.images[:: len(archive) // 3 + 1].compute()
print(model)

rows = [[Tile(model.mean, "mean")]]
for i, share in enumerate(model.explained_variance_ratio[:6]):
    rows[0].append(Tile(pictures.signed(model.components[i], recipe), f"{i + 1}: {share:.1%}"))
counts = [k for k in (1, 5, 10, 20, 40) if k < model.n_components] + [model.n_components]
for face in samples:
    code = model.project(face)
    rebuilt = [Tile(model.reconstruct(code, k), f"k = {k}") for k in counts]
    rows.append([Tile(face, "original"), *rebuilt])

pictures.save(pictures.sheet(rows, recipe), output / "eigenfaces.png")
print(f"Drew {output / 'eigenfaces.png'}")
