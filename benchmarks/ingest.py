"""Ingest against the usual Dask recipe, bare decoding and a file copy, as whole processes.

python benchmarks/ingest.py [jpegs] [packed] [hdf5] [tiff] [array] [again]
"""

import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import harness  # isort: skip

import data
import numpy as np
from PIL import Image


def contestant(name, *words, **options):
    return harness.run(
        sys.executable, Path(__file__).with_name("ingest_peers.py"), name, *words, **options
    )


def _jpeg_folder(name, batches):
    if not (folder := data.FOLDER / name).exists():
        for number, image in enumerate(image for batch in batches() for image in batch):
            (parent := folder / f"{number // 1000:03}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(parent / f"{number:06}.jpg", quality=90)
    return folder


def tiny_jpegs():
    return _jpeg_folder("tiny-jpegs", lambda: data.crop_batches(100_000, 32))


def small_jpegs():
    return _jpeg_folder("small-jpegs", lambda: data.crop_batches(30_000, 96, seed=1))


def fashion_jpegs():
    return _jpeg_folder("fashion-jpegs", lambda: data.fashion()[:1])


def packed_copy(folder, suffix):
    """The folder as one file. A tar has a PAX header for each member, as Python writes it."""
    if not (path := folder.with_suffix(suffix)).exists():
        is_zip, mode = suffix == ".zip", "w:gz" if suffix == ".tgz" else "w"
        with (
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) if is_zip else tarfile.open(path, mode)
        ) as packer:
            for member in sorted(folder.rglob("*.jpg")):
                (packer.write if is_zip else packer.add)(member, member.relative_to(folder))
    return path


def hdf5_copy(source, chunk_rows, **filters):
    import h5py

    name = "-".join(map(str, (source.stem, chunk_rows, *filters.values())))
    if not (path := data.FOLDER / f"{name}.h5").exists():
        images = np.load(source, mmap_mode="r")
        with h5py.File(path, "w") as file:
            file.create_dataset("x", data=images, chunks=(chunk_rows, *images.shape[1:]), **filters)
    return path


def tiff_copy(source, compression):
    import tifffile

    if not (path := data.FOLDER / f"{source.stem}-{compression}.tif").exists():
        tifffile.imwrite(path, np.load(source, mmap_mode="r"), compression=compression)
    return path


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


def ingest(store, fresh, source, *options):
    return harness.run(
        harness.STREAMPCA, "ingest", store, source, *options, repeats=3, before=fresh
    )


def packed(store, fresh):
    harness.header("JPEGs", "as", "seconds", "peak MB", "times the loose files' time")
    for title, folder in (
        ("100,000 of 32x32", tiny_jpegs()),
        ("30,000 of 96x96", small_jpegs()),
        ("60,000 of Fashion-MNIST", fashion_jpegs()),
    ):
        loose = None
        for suffix in ("", ".tar", ".tgz", ".zip"):
            ours = ingest(store, fresh, packed_copy(folder, suffix))
            loose = loose or ours.seconds
            harness.row(title, suffix or "files", ours.seconds, ours.peak_mb, ours.seconds / loose)


def hdf5(store, fresh):
    harness.header(
        "HDF5", "ours, s", "peak MB", "h5py, s", "our share of its rate", "libdeflate, s", "share"
    )
    for title, source, chunk_rows, filters in (
        ("40,000 of 64x64x3, gzip", data.crops(40_000, 64, seed=5), 64, {}),
        ("1,000 of 512x512 uint16, shuffle and gzip", data.movie(1000, 512), 1, {"shuffle": True}),
        ("400,000 of 32x32, gzip, one to a chunk", data.crops(400_000, 32, color=False), 1, {}),
        (
            "1,500 of 384x384 uint16, gzip, four to a chunk",
            data.movie(1500, 384, "Megamind"),
            4,
            {},
        ),
    ):
        path = hdf5_copy(source, chunk_rows, compression="gzip", **filters)
        ours = ingest(store, fresh, path)
        floors = (contestant(name, path, 0, store, repeats=3).seconds for name in ("h5", "inflate"))
        cells = (cell for floor in floors for cell in (floor, f"{floor / ours.seconds:.0%}"))
        harness.row(title, ours.seconds, ours.peak_mb, *cells)


def tiff(store, fresh):
    harness.header("TIFF stack", "ours, s", "peak MB", "with one worker, s", "times ours")
    for title, source, compression in (
        ("1,000 of 512x512 uint16, LZW", data.movie(1000, 512), "lzw"),
        ("20,000 of 32x32x3, Deflate", data.crops(20_000, 32), "zlib"),
    ):
        path = tiff_copy(source, compression)
        ours, alone = ingest(store, fresh, path), ingest(store, fresh, path, "--workers", 1).seconds
        harness.row(title, ours.seconds, ours.peak_mb, alone, alone / ours.seconds)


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
    for name in sys.argv[1:] or ("jpegs", "packed", "hdf5", "tiff", "array", "again"):
        globals()[name](path, lambda: shutil.rmtree(path, ignore_errors=True))
    shutil.rmtree(path, ignore_errors=True)
