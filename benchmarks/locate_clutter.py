"""How often `locate` calls its best box clutter, in scenes with and without the object.

The rule's constants were set on the photographs, people and kinds of object of `--calibration`.
Without that option, the photographs and the pasted objects are others. A crowd is 12 objects.

    python benchmarks/locate_clutter.py ORL_FOLDER [--calibration] [--scenes 40]
"""

import harness  # isort: skip

import argparse
import tempfile
from pathlib import Path

import data
import numpy as np
from locate import is_right, photographs, scenes
from PIL import Image

import streampca

N_STORED, N_PASTED = 300, 50
NOTHING = [Image.new("L", (1, 1))]


def kinds(orl, is_calibration):
    """The stored objects and the pasted ones, of each kind."""
    paths = [orl / f"s{i}" / f"{j}.pgm" for i in range(1, 41) for j in range(1, 11)]
    faces, (clothes, labels) = [Image.open(path).copy() for path in paths], data.fashion("t10k")
    first = N_STORED if is_calibration else N_STORED + N_PASTED

    def split(images):
        return images[:N_STORED], images[first : first + N_PASTED]

    def worn(label):
        return split([Image.fromarray(one).resize((56, 56)) for one in clothes[labels == label]])

    def parts(box):
        return split([face.crop(box) for face in faces])

    if is_calibration:
        found = {"20 faces": (faces[:200:10], split(faces)[1]), "sneakers": worn(7)}
        return {"faces": split(faces), "eyes": parts((10, 35, 82, 65))} | found
    found = {"bags": worn(8), "dresses": worn(3), "lower faces": parts((14, 56, 78, 108))}
    return {"faces": split(faces)} | found


def crowd(pixels, objects, rng):
    """The scene with an object in each cell of a 4x3 grid, and their boxes."""
    pixels, boxes = pixels.copy(), []
    for row, column in np.ndindex(3, 4):
        one = objects[rng.integers(len(objects))]
        x, y = 160 * np.array([column, row]) + rng.integers(0, np.subtract(160, one.size))
        pixels[y : y + one.height, x : x + one.width] = one
        boxes.append((x, y, *one.size))
    return pixels, boxes


def verdicts(archive, cases, scales):
    """For each scene, whether the best box is on an object, and whether it is called clutter."""
    found = []
    for pixels, truths in cases:
        best = next(iter(archive.locate(pixels, scales=scales)[0].detections), None)
        box = best and (best.x, best.y, best.width, best.height)
        found.append((any(box and is_right(box, t) for t in truths), not best or best.is_clutter))
    return np.array(found, bool).reshape(-1, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("orl", type=Path)
    parser.add_argument("--calibration", action="store_true")
    parser.add_argument("--scenes", type=int, default=40, help="A third as many at several scales")
    given = parser.parse_args()
    photos, rng = photographs()[0 if given.calibration else 1 :: 2], np.random.default_rng(0)
    print(f"Scenes of {len(photos)} photographs. Each cell counts best boxes called clutter.")
    harness.header("object", "none there", "box on it", "box misses it", "crowd")
    for kind, (stored, pasted) in kinds(given.orl, given.calibration).items():
        with tempfile.TemporaryDirectory() as folder:
            archive = streampca.open(f"{folder}/s.zarr", create=True)
            archive.ingest(np.stack(stored))
            absent, present = [], []
            for scales, count in (((1, 1), given.scenes), ((0.8, 1.3), given.scenes // 3)):
                empty = [(pixels, []) for pixels, _ in scenes(photos, NOTHING, count, (1, 1))]
                cases = [(pixels, [box]) for pixels, box in scenes(photos, pasted, count, scales)]
                absent.append(verdicts(archive, empty, scales))
                present.append(verdicts(archive, cases, scales))
            crowds = verdicts(archive, [crowd(one, pasted, rng) for one, _ in empty], scales)
        is_on, is_clutter = np.concatenate(present).T
        groups = np.concatenate(absent)[:, 1], is_clutter[is_on], is_clutter[~is_on], crowds[:, 1]
        harness.row(kind, *(f"{group.sum()} of {len(group)}" for group in groups))


if __name__ == "__main__":
    main()
