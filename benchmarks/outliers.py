"""Junk planted among the ORL faces, flipped labels, and the time of each measure.

python benchmarks/outliers.py ORL_FOLDER [--seeds 0:5] [--parts junk labels speed] [--sheets DIR]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import harness  # isort: skip

import data
import numpy as np
from PIL import Image, ImageOps

import streampca

N_OTHERS = 5


def faces(folder):
    paths = sorted(folder.glob("s*/*.pgm"))
    return np.stack([np.asarray(Image.open(p)) for p in paths]), [p.parent.name for p in paths]


def junk(rng, shape):
    """Noise, a blank of any grey, and some photographs."""
    planted = [rng.integers(0, 256, shape, np.uint8), np.full(shape, rng.integers(256), np.uint8)]
    others = [*data.photographs(), *sorted(data.VIDEOS.glob("*.jpg"))]
    for path in rng.choice(others, N_OTHERS, replace=False):
        with Image.open(path) as photo:
            photo.draft("L", shape)
            planted.append(np.asarray(ImageOps.fit(photo.convert("L"), shape[::-1])))
    return np.stack(planted)


def indexed(folder, images, k, labels=None):
    archive = streampca.open(tempfile.mkdtemp(dir=folder), create=True)
    archive.ingest(images, labels=labels)
    archive.fit(k)
    return archive


def planted_junk(arguments, folder):
    images, _ = faces(arguments.orl)
    harness.header("k", "planted", "in top 20", "worst rank", "named", "top 20 by residual")
    sets = [junk(np.random.default_rng(seed), images.shape[1:]) for seed in arguments.seeds]
    for k in (20, 100, "all"):
        ranks, n_named = {"overall": [], "residual": []}, 0
        for planted in sets:
            both = np.concatenate([planted, images])
            archive = indexed(folder, both, len(both) - 1 if k == "all" else k)
            for by, own in ranks.items():
                found = archive.outliers(len(both), by=by)
                own += [rank for rank, one in enumerate(found, 1) if one.position < len(planted)]
            kinds = {one.position: one.kind for one in archive.outliers() if one.kind}
            n_named += kinds == {0: "noise", 1: "blank"}
        new, old = (np.array(own) for own in ranks.values())
        named = f"{n_named} of {len(sets)}"
        harness.row(k, len(new), (new <= 20).sum(), new.max(), named, (old <= 20).sum())
        if arguments.sheets:
            archive.outliers(12, sheet=arguments.sheets / f"junk-{k}.png")


def flipped_labels(arguments, folder):
    harness.header("data", "flipped", "in top 10%: mean", "least", "likelier is right", "seconds")
    for name, (images, truths) in (("ORL", faces(arguments.orl)), ("Fashion", data.fashion())):
        names, truths = np.unique(np.asarray(truths, str), return_inverse=True)
        shares, right, times = [], [], []
        for seed in arguments.seeds:
            rng, labels = np.random.default_rng(seed), truths.copy()
            flipped = rng.choice(len(labels), len(labels) // 20, replace=False)
            labels[flipped] += rng.integers(1, len(names), len(flipped))
            archive = indexed(folder, images, 50, names[labels % len(names)].tolist())
            ask = partial(archive.outliers, len(labels) // 10, by="label")
            likelier = {one.position: one.likelier_label for one in ask()}
            caught = [at for at in flipped.tolist() if at in likelier]
            shares.append(len(caught) / len(flipped))
            right += [likelier[at] == names[truths[at]] for at in caught]
            if not times:
                times.append(harness.seconds(ask, 1))
        figures = (f"{share:.1%}" for share in (np.mean(shares), min(shares), np.mean(right)))
        harness.row(name, len(flipped), *figures, f"{times[0]:.2f}")
        if arguments.sheets:
            archive.outliers(24, by="label", sheet=arguments.sheets / f"labels-{name}.png")


def speed(_, folder):
    """Whole commands, on crops whose label is their place in the sorted photographs."""
    harness.header("images", "--by", "seconds", "peak MB under --memory 300MB")
    for n_images in (50_000, 500_000):
        images = np.concatenate(list(data.crop_batches(n_images, 12, color=False)))
        labels = (np.arange(n_images) * 20 // n_images).astype(str).tolist()
        store = indexed(folder, images, 50, labels).store.name
        for by in ("residual", "overall", "label"):
            command = harness.STREAMPCA, "outliers", store, "--by", by, "--memory", "300MB"
            run = harness.run(*command, repeats=1 if by == "label" else 3)
            harness.row(f"{n_images:,}", by, f"{run.seconds:.2f}", f"{run.peak_mb:.0f}")


def main():
    parts = {"junk": planted_junk, "labels": flipped_labels, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("orl", type=Path)
    parser.add_argument("--seeds", type=lambda s: range(*map(int, s.split(":"))), default=range(5))
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--sheets", type=Path)
    arguments = parser.parse_args()
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](arguments, folder)


if __name__ == "__main__":
    main()
