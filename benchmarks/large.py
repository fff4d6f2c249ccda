"""Every command at 1x and 10x the images, very large frames, and a store larger than memory.

python benchmarks/large.py [tenfold] [frames] [beyond]
"""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import harness  # isort: skip

import data
import numpy as np
import psutil
from PIL import Image


def command(*words):
    return harness.run(harness.STREAMPCA, *words)


def every_command(n_images, folder):
    store, source = folder / f"{n_images}.zarr", data.crops(n_images, 32, color=False)
    more = data.crops(1000, 32, color=False, seed=7)
    Image.fromarray(np.load(more)[500]).save(query := folder / "query.png")
    np.save(labels := folder / "labels.npy", np.arange(n_images) * 10 // n_images)
    memory = ("--memory", "512MB")
    # A report's time is that of finding copies, which copies_scale.py measures at two sizes.
    for name, *words in (
        ("ingest", source, "--labels", labels, *memory),
        ("fit", *memory),
        ("info",),
        ("match", query, *memory),
        ("project", query, *memory),
        ("reconstruct", query, "-o", folder / "rebuilt", *memory),
        ("classify", more, *memory),
        ("index", more, *memory),
        ("outliers", *memory),
        ("export", "--codes", folder / "codes.npy", *memory),
        ("verify", *memory),
        ("remove", f"{source}#5"),
        ("update", *memory),
        ("history",),
        ("compact", *memory),
    ):
        yield name, command(name, store, *words)
    yield "merge", command("merge", folder / f"{n_images}-merged.zarr", store, *memory)


def tenfold(folder):
    harness.header(
        "crops of 32x32, --memory 512MB", "100,000, s", "1,000,000, s", "ratio", "peak MB"
    )
    small = dict(every_command(100_000, folder))
    for name, run in every_command(1_000_000, folder):
        harness.row(
            name, small[name].seconds, run.seconds, run.seconds / small[name].seconds, run.peak_mb
        )


def frames(folder):
    """The model is over three times the cap."""
    harness.header("500 frames of 2048x2048, k = 100, --memory 1GB", "seconds", "peak MB")
    store, more = folder / "frames.zarr", data.movie(20, 2048, photons=990)
    np.save(query := folder / "query.npy", np.load(more)[5:6])
    for name, *words in (
        ("ingest", data.movie(500, 2048)),
        ("fit", "-k", 100),
        ("project", query),
        ("match", query),
        ("reconstruct", query, "-o", folder / "rebuilt"),
        ("ingest", more),
        ("update",),
    ):
        run = command(name, store, *words, "--memory", "1GB")
        harness.row(name, run.seconds, run.peak_mb)


def beyond(folder):
    """The source is one file under many names, so only the store needs the room."""
    source, store = data.crops(100_000, 64), folder / "large.zarr"
    n_copies = int(1.1 * psutil.virtual_memory().total / source.stat().st_size) + 1
    if shutil.disk_usage(folder).free < 1.2 * n_copies * source.stat().st_size:
        raise SystemExit("The disk has no room for a store larger than the memory.")
    (folder / "source").mkdir()
    for number in range(n_copies):
        os.link(source, folder / "source" / f"{number:03}.npy")
    Image.fromarray(np.load(data.crops(100, 64, seed=7))[50]).save(query := folder / "query.png")
    title = (
        f"{n_copies * 100_000:,} crops of 64x64x3, {n_copies * source.stat().st_size / 1e9:.1f} GB"
    )
    harness.header(title, "seconds", "microseconds an image", "peak MB")
    for name, *words in (("ingest", folder / "source"), ("fit",), ("match", query)):
        run = command(name, store, *words)
        harness.row(name, run.seconds, 10 * run.seconds / n_copies, run.peak_mb)
    command("ingest", folder / "cached.zarr", source)
    run = command("fit", folder / "cached.zarr")
    harness.row("fit of 100,000, cached", run.seconds, 10 * run.seconds, run.peak_mb)
    size_bytes, start = 0, time.perf_counter()
    for path in sorted(store.glob("images/*/c.*"))[:500]:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            size_bytes += len(file.read())
    print(f"\nThe disk reads {size_bytes / (time.perf_counter() - start) / 1e6:,.0f} MB/s.")


if __name__ == "__main__":
    harness.describe_machine()
    for job in sys.argv[1:] or ("tenfold", "frames", "beyond"):
        with tempfile.TemporaryDirectory(dir=data.FOLDER) as scratch:
            globals()[job](Path(scratch))
