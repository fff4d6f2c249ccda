"""Embeddings by DINOv2: how fast files are indexed, how true the vectors are, and what they gain.

python benchmarks/embed.py rate [--images 2000] [--size 640x480]
python benchmarks/embed.py fidelity
python benchmarks/embed.py accuracy [--orl FOLDER]
"""

import argparse
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

import harness  # isort: skip

import data
import numpy as np
from PIL import Image

import streampca
from streampca.recipe import parse_size
from streampca.sources.formats import pillow

MODEL = "facebook/dinov2-small"
PEER = Path(__file__).with_name("embed_peer.py")


def crops_of(photo, rng, count, size, left=0.0, right=1.0):
    """Crops of random places and scales, from between those shares of the photograph's width."""
    span = (right - left) * photo.width
    for _ in range(count):
        width = rng.uniform(0.4, 1) * min(span, photo.height * size[0] / size[1])
        height = width * size[1] / size[0]
        x = left * photo.width + rng.uniform(0, span - width)
        y = rng.uniform(0, photo.height - height)
        yield photo.resize(size, box=(x, y, x + width, y + height), reducing_gap=2)


def jpegs(n_images, size):
    folder = data.FOLDER / f"embed-{n_images}-{size[0]}x{size[1]}"
    if not folder.exists():
        rng, paths = np.random.default_rng(0), data.photographs()
        (partial := folder.with_suffix(".partial")).mkdir(parents=True, exist_ok=True)
        for path, numbers in zip(paths, np.array_split(range(n_images), len(paths)), strict=True):
            crops = crops_of(Image.open(path).convert("RGB"), rng, len(numbers), size)
            for number, crop in zip(numbers, crops, strict=True):
                crop.save(partial / f"{number:06}.jpg", quality=90)
        partial.rename(folder)
    return folder


def bare_rate(n_images):
    """Of our own network, on tensors that are ready in memory."""
    import torch

    from streampca.networks import hub, transformer
    from streampca.networks.base import Runners
    from streampca.runtime.machine import n_cores

    model = transformer.Transformer(MODEL, hub.find(MODEL, None).folder, "cpu")._model
    batch, pool = (
        torch.randn(transformer._CPU_BATCH, 3, 224, 224),
        transformer._pool(Runners(n_cores())),
    )
    forward = torch.inference_mode()(model)
    batches = [batch] * (n_images // len(batch))
    return n_images / harness.seconds(lambda: list(pool.map(forward, batches)), repeats=1)


def rate(options, scratch):
    folder, n_images = jpegs(options.images, options.size), options.images
    harness.warm(*folder.iterdir())
    n_timed = min(n_images, 256)  # The others' rates leave their start out, so fewer will do.
    rates = {"our network alone, before": bare_rate(n_timed)}
    ours = harness.run(harness.STREAMPCA, "index", scratch / "s.zarr", folder, "--embed", "dinov2")
    rates["our network alone, after"] = bare_rate(n_timed)
    for title, way in (("`transformers` alone, in bfloat16", "bare"), ("the usual loop", "loop")):
        rates[title] = float(harness.run(sys.executable, PEER, way, folder, n_timed).output)
    streampca.Archive(scratch / "first.zarr").ingest(min(folder.iterdir()), embed="dinov2")
    began_s = time.perf_counter()  # The model is loaded now.
    streampca.Archive(scratch / "warm.zarr").index(folder, embed="dinov2")
    own, warm = n_images / ours.seconds, n_images / (time.perf_counter() - began_s)
    print(f"{n_images:,} JPEGs of {options.size}. The command peaked at {ours.peak_mb:.0f} MB.")
    harness.header("", "images a second", "the command is", "`Archive.index` is")
    harness.row("`streampca index`, whole process", own, "", "")
    harness.row("`Archive.index`, with the model loaded", warm, "", "")
    for title, theirs in rates.items():
        harness.row(title, theirs, f"{own / theirs:.2f}x", f"{warm / theirs:.2f}x")


def fidelity(_, scratch):
    from embed_peer import usual_loop

    paths = [*data.photographs(), *sorted(data.VIDEOS.glob("*.jpg"))]
    # The reference ignores colour profiles, so it would be given another picture than we are.
    paths = [path for path in paths if not pillow._to_srgb(Image.open(path))]
    archive = streampca.Archive(scratch / "s.zarr", embed="dinov2")
    archive.ingest(paths)
    names = [image.name for image in archive.catalogue()]
    cosines = np.vecdot(archive.embeddings.compute(), usual_loop()(names, batch=4))
    harness.header("photographs", "least cosine", "median")
    harness.row(len(names), f"{cosines.min():.5f}", f"{np.median(cosines):.5f}")


def scenes():
    """Crops, labelled by their photograph: of its left half to store, and of its right to test."""
    rng, sets = np.random.default_rng(0), ([], [])
    # A wallpaper that comes in several sizes counts once: they share a folder, or a name's start.
    names = {
        path.parents[2].name
        if "wallpapers" in path.parts
        else re.sub(r"_\d+x\d+", "", path.stem): path
        for path in data.photographs()
    }
    for name, path in names.items():
        photo = Image.open(path).convert("RGB")
        for own, half in zip(sets, ((0, 0.5), (0.5, 1)), strict=True):
            own += [(crop, name) for crop in crops_of(photo, rng, 10, (320, 240), *half)]
    return sets


def fashion():
    parts = (
        zip(*(a[:n] for a in data.fashion(part)), strict=True)
        for part, n in (("train", 2000), ("t10k", 1000))
    )
    return [[(Image.fromarray(image), str(label)) for image, label in part] for part in parts]


def faces(folder):
    halves = (
        (Path(folder, f"s{s}/{i}.pgm") for s in range(1, 41) for i in own)
        for own in (range(1, 6), range(6, 11))
    )
    return [[(Image.open(p).copy(), p.parent.name) for p in half] for half in halves]


def accuracy(options, scratch):
    sets = {"scenes": scenes(), "Fashion-MNIST": fashion()}
    if options.orl:
        sets["ORL"] = faces(options.orl)
    harness.header("set", "labels", "stored", "tests", "pixels", "embeddings", "in 64 components")
    for title, both in sets.items():
        for part, pictures in zip(("stored", "tests"), both, strict=True):
            for number, (picture, label) in enumerate(pictures):
                (own := scratch / part / label).mkdir(parents=True, exist_ok=True)
                picture.save(own / f"{number}.png", compress_level=1)
        archive = streampca.Archive(scratch / f"{title}.zarr")
        archive.index(scratch / "stored")
        plain = archive.evaluate(scratch / "tests", k=64)[0]
        archive.index(embed="dinov2")
        scores = (f"{s.accuracy:.1%}" for s in (plain, *archive.evaluate(scratch / "tests", k=64)))
        harness.row(title, len({label for _, label in both[0]}), *map(len, both), *scores)
        for part in ("stored", "tests"):
            shutil.rmtree(scratch / part)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=["rate", "fidelity", "accuracy"])
    parser.add_argument("--images", type=int, default=2000)
    parser.add_argument("--size", type=parse_size, default=(640, 480))
    parser.add_argument("--orl")
    options = parser.parse_args()
    harness.describe_machine()
    with tempfile.TemporaryDirectory() as scratch:
        globals()[options.part](options, Path(scratch))
