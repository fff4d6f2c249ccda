"""Ingest of large TIFFs of measurements, against tifffile's bare reading.

    python benchmarks/tiffs.py DIR [hyperstack ome bands bands-planar bands-zlib geotiff] [--gb 1]

Each file is made in DIR and deleted. Every time is that of a whole process, with a warm cache.
"""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import STREAMPCA, describe_machine, header, row, run, warm  # isort: skip

import numpy as np
import tifffile

HEIGHT, WIDTH = 384, 512
BANDS = {"photometric": "rgb", "extrasamples": ["unspecified"]}
STACK = {"metadata": {"axes": "TCYX"}, "photometric": "minisblack"}
PLACED = [  # A pixel scale, a tie point, and the key that says they are degrees.
    (33550, "d", 3, (0.01, 0.01, 0)),
    (33922, "d", 6, (0, 0, 0, 10, 50, 0)),
    (34735, "H", 8, (1, 1, 0, 1, 1024, 0, 1, 2)),
]
KINDS = {  # One image's shape, and how the file is written.
    "hyperstack": ((3, HEIGHT, WIDTH), STACK | {"imagej": True}),
    "ome": ((3, HEIGHT, WIDTH), STACK | {"ome": True}),
    "bands": ((HEIGHT, WIDTH, 4), BANDS),
    "bands-planar": ((4, HEIGHT, WIDTH), BANDS | {"planarconfig": "separate"}),
    "bands-zlib": ((HEIGHT, WIDTH, 4), BANDS | {"compression": "zlib"}),
    # One page, whose bands are the images: a tiled raster with a band for each date.
    "geotiff": (
        (2048, 2048),
        {
            "photometric": "minisblack",
            "planarconfig": "separate",
            "tile": (512, 512),
            "extratags": PLACED,
        },
    ),
}
READ = "import sys, tifffile; tifffile.imread(sys.argv[1])"
# The least that any ingest does: read each page, and put its bytes on the disk.
COPY = """
import os, sys, tifffile
with tifffile.TiffFile(sys.argv[1]) as tif, open(sys.argv[2], "wb") as out:
    for page in tif.pages:
        out.write(page.asarray())
    out.flush()
    os.fsync(out.fileno())
"""


def measure(kind, folder, n_bytes, repeats):
    shape, settings = KINDS[kind]
    image = np.random.default_rng(0).poisson(500, shape).astype(np.uint16)
    path, store, copy = folder / "a.tif", folder / "store", folder / "copy"
    n_images = int(n_bytes // image.nbytes)
    pages = image if "metadata" in settings else [image]
    tifffile.imwrite(
        path,
        np.broadcast_to(image, (n_images, *shape))
        if settings.keys() & {"compression", "tile"}
        else (page for _ in range(n_images) for page in pages),
        shape=(n_images, *shape),
        dtype=image.dtype,
        bigtiff=n_bytes > 4e9 and kind != "hyperstack",  # ImageJ lists only its first page instead.
        **settings,
    )
    warm(path)
    bare = run(sys.executable, "-c", READ, path, repeats=repeats)
    clear = partial(copy.unlink, missing_ok=True)
    copied = run(sys.executable, "-c", COPY, path, copy, repeats=repeats, before=clear)
    clear()
    form = ("--axes", "nyx") if kind == "geotiff" else ("--size", f"{WIDTH}x{HEIGHT}")
    command = (STREAMPCA, "ingest", store, path, *form, "--memory", "512MB")
    ours = run(*command, repeats=repeats, before=partial(shutil.rmtree, store, ignore_errors=True))
    assert f"Added {n_images:,} images" in ours.output, ours.output
    rates = [n_images * image.nbytes / 1e6 / one.seconds for one in (bare, copied, ours)]
    if kind == "hyperstack" and n_bytes > 4e9:
        rates[1] = "-"  # The copy got only the one page that such a file lists.
    row(kind, n_images, *rates, f"{bare.seconds / ours.seconds:.0%}", ours.peak_mb)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--gb", type=float, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    describe_machine()
    header("file", "images", "imread MB/s", "copy MB/s", "ingest MB/s", "of imread", "peak MB")
    for kind in options.kinds:
        with tempfile.TemporaryDirectory(dir=options.folder) as folder:
            measure(kind, Path(folder), options.gb * 1e9, options.repeats)


if __name__ == "__main__":
    main()
