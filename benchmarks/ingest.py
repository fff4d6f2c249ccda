"""Ingest against the usual Dask recipe, bare decoding and a file copy, as whole processes.

python benchmarks/ingest.py [jpegs] [array] [again]
"""

import shutil
import sys
from pathlib import Path

import harness  # isort: skip

import data
import numpy as np
from PIL import Image


def contestant(name, *words, **options):
    return harness.run(
        sys.executable, Path(__file__).with_name("ingest_peers.py"), name, *words, **options
    )


def tiny_jpegs():
    if not (folder := data.FOLDER / "tiny-jpegs").exists():
        for number, image in enumerate(np.concatenate(list(data.crop_batches(100_000, 32)))):
            (parent := folder / f"{number // 1000:03}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(parent / f"{number:06}.jpg", quality=90)
    return folder


def large_jpegs():
    if not (folder := data.FOLDER / "large-jpegs").exists():
        folder.mkdir(parents=True)
        for number, path in enumerate(data.photographs() * 4):
            shutil.copy(path, folder / f"{number:03}.jpg")
    return folder


def jpegs(store, fresh):
    harness.header(
        "JPEG folder",
        "ours, s",
        "peak MB",
        "usual recipe, s",
        "times ours",
        "bare decoding, s",
        "our share of its rate",
    )
    for title, folder, side in (
        ("196 large", large_jpegs(), 64),
        ("100,000 of 32x32", tiny_jpegs(), 32),
    ):
        ours = harness.run(
            harness.STREAMPCA, "ingest", store, folder, "--size", side, repeats=3, before=fresh
        )
        peer, floor = (
            contestant(name, folder, side, store, before=fresh).seconds
            for name in ("usual", "bare")
        )
        harness.row(
            title,
            ours.seconds,
            ours.peak_mb,
            peer,
            peer / ours.seconds,
            floor,
            f"{floor / ours.seconds:.0%}",
        )


def array(store, fresh):
    source = data.crops(100_000, 64)
    harness.header("1.2 GB .npy", "ours, s", "peak MB", "synced copy, s", "our share of its rate")
    ours = harness.run(harness.STREAMPCA, "ingest", store, source, repeats=3, before=fresh)
    script = 'mkdir "$1" && cp --reflink=never "$0" "$1/copy" && sync "$1/copy"'
    copy = harness.run("sh", "-c", script, source, store, repeats=3, before=fresh).seconds
    harness.row("ingest", ours.seconds, ours.peak_mb, copy, f"{copy / ours.seconds:.0%}")


def again(store, fresh):
    fresh()
    command = (harness.STREAMPCA, "index", store, tiny_jpegs())
    harness.run(*command)
    ours = harness.run(*command, repeats=5).seconds
    floor = contestant("listing", tiny_jpegs(), 0, store, repeats=5).seconds
    harness.header("100,000 unchanged files", "ours, s", "listing with stat, s", "times that")
    harness.row("index again", ours, floor, ours / floor)


if __name__ == "__main__":
    harness.describe_machine()
    path = data.FOLDER / "ingest.zarr"
    for name in sys.argv[1:] or ("jpegs", "array", "again"):
        globals()[name](path, lambda: shutil.rmtree(path, ignore_errors=True))
    shutil.rmtree(path, ignore_errors=True)
