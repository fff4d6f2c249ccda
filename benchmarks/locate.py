"""`locate` against OpenCV's matchTemplate: strangers' faces pasted into photographs.

ORL people 1-30 are stored, and are OpenCV's 300 templates. Each scene is a random 640x480 crop of
a wallpaper photograph with one face of people 31-40; every second face is at half contrast. The
first detection is right if its intersection over union with the face is at least 0.5.

    python benchmarks/locate.py ORL_FOLDER [--scales 0.5:2] [--scenes 200] [--peer-scenes 100]
"""

import harness  # isort: skip

import argparse
import re
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import data
import numpy as np
from PIL import Image

import streampca
from streampca.recognition.locate import options

SIZE = (640, 480)
# The wallpapers that are drawings or paintings.
ARTWORK = "Elephants|umang|Autumn|Flow|Honeywave|PastelHills|SafeLanding|Shell|Volna"


def photographs():
    found = []
    for path in data.photographs():
        if not re.search(ARTWORK, str(path)):
            with Image.open(path) as photo:
                photo.thumbnail((1600, 1600))
                found.append(photo.convert("L"))
    return found


def scenes(photos, faces, count, scales):
    """(pixels, (x, y, width, height)) of each scene."""
    rng = np.random.default_rng(3)
    for number in range(count):
        photo = photos[number % len(photos)]
        zoom = min(photo.width / SIZE[0], photo.height / SIZE[1]) * rng.uniform(0.6, 1)
        corner = rng.uniform(0, np.subtract(photo.size, np.multiply(SIZE, zoom)))
        box = (*corner, *(corner + np.multiply(SIZE, zoom)))
        pixels = np.array(photo.resize(SIZE, Image.Resampling.LANCZOS, box))
        face, scale = faces[number % len(faces)], np.exp(rng.uniform(*np.log(scales)))
        width, height = round(face.width * scale), round(face.height * scale)
        values = np.asarray(face.resize((width, height), Image.Resampling.LANCZOS), float)
        if (number + number // len(faces)) % 2:
            values = (values + values.mean()) / 2
        x, y = rng.integers(0, (SIZE[0] - width + 1, SIZE[1] - height + 1))
        pixels[y : y + height, x : x + width] = values.round()
        yield pixels, (x, y, width, height)


def is_right(box, truth):
    sides = [
        max(0, min(box[i] + box[i + 2], truth[i] + truth[i + 2]) - max(box[i], truth[i]))
        for i in (0, 1)
    ]
    common = sides[0] * sides[1]
    return common >= (box[2] * box[3] + truth[2] * truth[3] - common) / 2


def match_templates(scene, templates, sizes, pool):
    """The best box by normalised correlation. The scene is reduced for boxes above scale 1."""
    import cv2  # Late, so that the machine's description names NumPy's BLAS and not OpenCV's.

    cv2.setNumThreads(1)  # The pool gives each core templates of its own.

    def best_of(job):
        picture, template = job
        return cv2.minMaxLoc(cv2.matchTemplate(picture, template, cv2.TM_CCOEFF_NORMED))[1::2]

    found = []
    for size in sizes:
        zoom = min(1, templates[0].shape[1] / size[0])
        picture = cv2.resize(scene, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
        small = tuple(round(side * zoom) for side in size)
        jobs = [(picture, cv2.resize(t, small, interpolation=cv2.INTER_AREA)) for t in templates]
        score, (x, y) = max(pool.map(best_of, jobs))
        found.append((score, (x / zoom, y / zoom, *size)))
    return max(found)[1]


def trial(find, cases):
    """Whether each first detection is right, and the seconds that each took."""
    results = []
    for pixels, truth in cases:
        start = time.perf_counter()
        box = find(pixels)
        results.append((is_right(box, truth), time.perf_counter() - start))
    return np.array(results).reshape(-1, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("orl", type=Path)
    parser.add_argument("--scales", type=options.parse_scales, default="1")
    parser.add_argument("--scenes", type=int, default=200)
    parser.add_argument("--peer-scenes", type=int, default=100, help="OpenCV gets the first few")
    given = parser.parse_args()
    harness.describe_machine()
    paths = [given.orl / f"s{i}" / f"{j}.pgm" for i in range(1, 41) for j in range(1, 11)]
    faces, photos = [Image.open(path).copy() for path in paths], photographs()
    templates = [np.asarray(face) for face in faces[:300]]
    cases = list(scenes(photos, faces[300:], given.scenes, given.scales))
    print(f"{len(cases)} scenes from {len(photos)} photographs, at scales {given.scales}")

    with tempfile.TemporaryDirectory() as folder:
        archive = streampca.open(f"{folder}/faces.zarr", create=True)
        archive.ingest(paths[:300])

        def ours(pixels):
            (one,) = archive.locate(pixels, scales=given.scales)
            return next((d.x, d.y, d.width, d.height) for d in one.detections)

        print(f"The first use, which fits the basis, takes {trial(ours, cases[:1])[0, 1]:.2f} s")
        own = trial(ours, cases)
        sizes = options.window_sizes(archive.snapshot().recipe, given.scales, SIZE)

    harness.header("method", "scenes", "first detection right", "ms a scene", "times ours")
    rows = [("streampca", own)]
    if few := cases[: given.peer_scenes]:
        with ThreadPoolExecutor(archive.compute.workers) as pool:
            peer = trial(lambda pixels: match_templates(pixels, templates, sizes, pool), few)
        rows += [("streampca", own[: len(few)]), ("OpenCV matchTemplate", peer)]
    for method, results in rows:
        right, seconds = results.mean(axis=0)
        harness.row(
            method, len(results), f"{right:.1%}", 1000 * seconds, seconds / own[:, 1].mean()
        )


if __name__ == "__main__":
    main()
