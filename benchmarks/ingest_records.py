"""Ingesting DICOM and Parquet under `--memory 512MB`, against their own libraries' reading.

    python benchmarks/ingest_records.py [--gb 1] [FORMAT...]

The library decodes the same images in one process, and keeps nothing. Both times are of whole
processes, with the files cached. An ingest also hashes, writes and syncs what it reads. Its peak
is that of all its processes together.
"""

import argparse
import io
import os
import struct
import sys
import tempfile
from pathlib import Path

import harness
import numpy as np

SIDE = 512  # Of a DICOM slice.
SLICE_BYTES = 2 * SIDE * SIDE
N_PHOTOGRAPHS = 64


def slice_header(is_rescaled):
    """The whole header of a real CT or MR slice, with pixels of the usual size."""
    import pydicom.examples

    dataset = pydicom.examples.ct if is_rescaled else pydicom.examples.mr
    dataset.pop("DataSetTrailingPadding", None)
    dataset.Rows = dataset.Columns = SIDE
    dataset.PixelData = np.random.default_rng(0).poisson(900, (SIDE, SIDE)).astype("i2").tobytes()
    return dataset


def make_folder(path, n_bytes, is_rescaled):
    slice_header(is_rescaled).save_as(file := io.BytesIO())
    for number in range(n_bytes // SLICE_BYTES):
        (series := path / f"series{number // 500}").mkdir(parents=True, exist_ok=True)
        (series / f"{number}.dcm").write_bytes(file.getvalue())


def make_ct(path, n_bytes):
    make_folder(path, n_bytes, True)


def make_mr(path, n_bytes):
    make_folder(path, n_bytes, False)


def make_frames(path, n_bytes):
    """Files of many frames. Uncompressed pixel data cannot pass 4 GiB, so each has at most that."""
    dataset, n_files = slice_header(False), -(-n_bytes // (4 * 10**9))
    frame, dataset.PixelData = dataset.PixelData, b""
    dataset.NumberOfFrames = n_frames = n_bytes // n_files // SLICE_BYTES
    path.mkdir()
    for number in range(n_files):
        with open(path / f"{number}.dcm", "wb") as file:
            dataset.save_as(file)
            file.seek(-4, os.SEEK_END)  # The length of the empty pixel data.
            file.write(struct.pack("<I", n_frames * SLICE_BYTES))
            file.writelines([frame] * n_frames)


def make_table(path, n_bytes, side, group_rows):
    """JPEG files in Hugging Face's form. Each has its own tail, so that none is a repeat."""
    import pyarrow as pa
    from PIL import Image
    from pyarrow import parquet

    rng, files = np.random.default_rng(0), []
    for _ in range(N_PHOTOGRAPHS):
        coarse = Image.fromarray(rng.integers(0, 256, (side // 4, side // 3, 3), np.uint8))
        coarse.resize((side * 4 // 3, side)).save(file := io.BytesIO(), "JPEG", quality=90)
        files.append(file.getvalue())
    n_rows = n_bytes * len(files) // sum(map(len, files))

    def batch(start):
        rows = range(start, min(start + 1000, n_rows))
        cells = [{"bytes": files[n % len(files)] + b"%d" % n, "path": f"{n}.jpg"} for n in rows]
        return pa.record_batch({"image": cells, "label": [n % 10 for n in rows]})

    table = pa.Table.from_batches(list(map(batch, range(0, n_rows, 1000))))
    parquet.write_table(table, path, row_group_size=group_rows or n_rows)


def make_parquet(path, n_bytes):
    make_table(path, n_bytes, 375, 100)  # As `datasets` writes images.


def make_one_group(path, n_bytes):
    make_table(path, n_bytes, 180, None)  # pyarrow writes pages of about 1,000 images, here 22 MB.


def make_thumbnails(path, n_bytes):
    make_table(path, n_bytes // 10, 48, 1000)


DICOM = """
import pathlib, pydicom
for file in sorted(pathlib.Path(p).rglob('*.dcm')):
    d = pydicom.dcmread(file)
    pydicom.pixels.apply_modality_lut(d.pixel_array, d)
"""
FRAMES = """
import pathlib, pydicom
for file in sorted(pathlib.Path(p).rglob('*.dcm')):
    for frame in pydicom.iter_pixels(file): pass
"""
PARQUET = """
import io, numpy, PIL.Image, pyarrow.parquet
for batch in pyarrow.parquet.ParquetFile(p, pre_buffer=False, buffer_size=2**20).iter_batches(100):
    for cell in batch['image'].field('bytes').to_pylist():
        numpy.asarray(PIL.Image.open(io.BytesIO(cell)))
"""
# The source's name, and how its library reads it.
FORMATS = {
    "ct": ("ct", DICOM),
    "mr": ("mr", DICOM),
    "frames": ("frames", FRAMES),
    "parquet": ("a.parquet", PARQUET),
    "one_group": ("a.parquet", PARQUET),
    "thumbnails": ("a.parquet", PARQUET),
}


def size_gb(path):
    return sum(one.stat().st_size for one in (path, *path.rglob("*")) if one.is_file()) / 1e9


def measure(name, folder, n_bytes):
    file, reading = FORMATS[name]
    path, store = folder / file, folder / "store.zarr"
    globals()[f"make_{name}"](path, n_bytes)
    os.sync()
    bare = harness.run(sys.executable, "-c", f"p = {str(path)!r}{reading}")
    ours = harness.run(harness.STREAMPCA, "ingest", store, path, "--memory", "512MB")
    share = bare.seconds / ours.seconds
    harness.row(
        name, size_gb(path), size_gb(store), bare.seconds, ours.seconds, share, ours.peak_mb
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", help=", ".join(FORMATS))
    parser.add_argument("--gb", type=float, default=1, help="the size of each source")
    arguments = parser.parse_args()
    harness.header(
        "format", "GB", "stored GB", "library, s", "ingest, s", "share of its rate", "peak MB"
    )
    for name in arguments.formats or FORMATS:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, Path(folder), int(arguments.gb * 1e9))
