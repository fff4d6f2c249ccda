"""The benchmarks' inputs: random crops of real photographs, kept between runs.

They need Debian's `mate-backgrounds`, `plasma-workspace-wallpapers`, `lomiri-wallpapers-16.04`
and `dataset-fashion-mnist`. STREAMPCA_BENCH_DIR says where they are kept.
"""

import gzip
import os
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

FOLDER = Path(os.environ.get("STREAMPCA_BENCH_DIR", Path(tempfile.gettempdir(), "streampca-bench")))
FASHION = Path("/usr/share/datasets/fashion-mnist")
_LONG_SIDE = 1280


def photographs():
    """The large JPEG wallpapers, sorted."""
    folders = (Path("/usr/share/backgrounds"), Path("/usr/share/wallpapers"))
    found = (path for folder in folders for path in folder.rglob("*.jpg"))
    paths = sorted(p for p in found if not p.is_symlink() and p.stat().st_size > 200_000)
    if not paths:
        raise SystemExit("No photographs found. See docs/benchmarks.md for the packages.")
    return paths


def crop_batches(n_images, side, *, color=True, seed=0):
    """Crops sorted by photograph, as real archives are. Photographs are 1280 pixels long."""
    rng, paths = np.random.default_rng(seed), photographs()
    for path, count in zip(
        paths, np.diff(np.linspace(0, n_images, len(paths) + 1, dtype=int)), strict=True
    ):
        with Image.open(path) as photo:
            photo.thumbnail((_LONG_SIDE, _LONG_SIDE))
            pixels = np.asarray(photo.convert("RGB" if color else "L"))
        tops, lefts = (rng.integers(0, length - side, count) for length in pixels.shape[:2])
        if count:
            yield np.stack(
                [pixels[y : y + side, x : x + side] for y, x in zip(tops, lefts, strict=True)]
            )


def crops(n_images, side, *, color=True, seed=0, dtype="uint8"):
    """The path of a `.npy` of (n_images, side, side[, 3]) crops."""
    path = FOLDER / f"crops-{n_images}-{side}-{'rgb' if color else 'gray'}-{dtype}-{seed}.npy"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        shape = (n_images, side, side, *([3] if color else []))
        gain = {"uint8": 1, "uint16": 257, "float32": 1 / 255}[dtype]
        partial = path.with_suffix(f".{os.getpid()}")
        with partial.open("wb") as file:
            header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for batch in crop_batches(n_images, side, color=color, seed=seed):
                file.write(batch.astype(dtype) * np.array(gain, dtype))
        partial.rename(path)
    return path


def fashion(part="train"):
    """(images, labels) of Fashion-MNIST's "train" or "t10k" part."""
    images = gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((FASHION / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28)
    return pixels, np.frombuffer(labels, np.uint8, offset=8)


def store(source, k=None):
    """The path of a store of the `.npy` at `source`, fitted where `k` is given."""
    import streampca

    path = FOLDER / f"{Path(source).stem}-k{k}.zarr"
    archive = streampca.open(path, create=True)
    archive.ingest(source)
    if k and not archive.info().n_components:
        archive.fit(k)
    return path
