"""The benchmarks' inputs: random crops of real photographs, kept between runs.

They need Debian's `mate-backgrounds`, `plasma-workspace-wallpapers`, `lomiri-wallpapers-16.04`,
`opencv-doc` and `dataset-fashion-mnist`. STREAMPCA_BENCH_DIR says where they are kept.
"""

import gzip
import itertools
import os
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

FOLDER = Path(os.environ.get("STREAMPCA_BENCH_DIR", Path(tempfile.gettempdir(), "streampca-bench")))
FASHION = Path("/usr/share/datasets/fashion-mnist")
VIDEOS = Path("/usr/share/doc/opencv-doc/examples/data")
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


def _kept(name, shape, dtype, batches):
    """The path of a `.npy`, which is written from `batches` unless it is there."""
    if not (path := FOLDER / f"{name}.npy").exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        with partial.open("wb") as file:
            header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            file.writelines(batches)
        partial.rename(path)
    return path


def crops(n_images, side, *, color=True, seed=0, dtype="uint8"):
    """The path of a `.npy` of (n_images, side, side[, 3]) crops."""
    name = f"crops-{n_images}-{side}-{'rgb' if color else 'gray'}-{dtype}-{seed}"
    gain = np.array({"uint8": 1, "uint16": 257, "float32": 1 / 255}[dtype], dtype)
    batches = (b.astype(dtype) * gain for b in crop_batches(n_images, side, color=color, seed=seed))
    return _kept(name, (n_images, side, side, *([3] if color else [])), dtype, batches)


def movie(n_frames, side, video="vtest", photons=1000):
    """The path of a `.npy` of uint16 frames, as a camera would count them.

    The video's central square is scaled to `side`, and white is so many `photons` over an offset
    of 100. The video repeats as needed, with fresh shot noise.
    """

    def frames():
        import av

        rng = np.random.default_rng(0)
        with av.open(VIDEOS / f"{video}.avi") as file:
            pictures = [frame.to_image().convert("L") for frame in file.decode(video=0)]
        for picture in itertools.islice(itertools.cycle(pictures), n_frames):
            light = np.asarray(ImageOps.fit(picture, (side, side))) * (photons / 255)
            yield (100 + rng.poisson(light)).astype(np.uint16)

    name = f"{video}-{n_frames}-{side}-{photons}"
    return _kept(name, (n_frames, side, side), "uint16", frames())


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
