"""What ingest is measured against: python benchmarks/ingest_peers.py NAME SOURCE SIDE STORE"""

import os
import sys
from pathlib import Path


def usual(folder, side, store):
    """`dask.delayed` over Pillow, stacked and written by `to_zarr`."""
    import dask
    import dask.array as da
    import numpy as np
    from PIL import Image

    def read(paths):
        return np.stack([Image.open(path).convert("RGB").resize((side, side)) for path in paths])

    paths = sorted(Path(folder).rglob("*.jpg"))
    step = max(1, min(1000, len(paths) // 16))  # A task for each file would be slower still.
    runs = [paths[start : start + step] for start in range(0, len(paths), step)]
    blocks = [
        da.from_delayed(dask.delayed(read)(r), (len(r), side, side, 3), np.uint8) for r in runs
    ]
    da.concatenate(blocks).to_zarr(store)


def _decode(paths, side):
    from PIL import Image

    for path in paths:
        with Image.open(path) as image:
            image.draft("RGB", (2 * side, 2 * side))
            image.resize((side, side), Image.Resampling.LANCZOS).tobytes()


def bare(folder, side, _):
    """Only the decoding, with JPEG's own downscaling, in a process for each core."""
    from concurrent.futures import ProcessPoolExecutor

    paths = sorted(str(path) for path in Path(folder).rglob("*.jpg"))
    n_runs = 8 * os.cpu_count()
    with ProcessPoolExecutor() as pool:
        list(pool.map(_decode, [paths[n::n_runs] for n in range(n_runs)], [side] * n_runs))


def _over_chunks(unpack, path):
    """`unpack(path, first rows of chunks)` in a process for each core."""
    from concurrent.futures import ProcessPoolExecutor

    import h5py

    with h5py.File(path) as file:
        starts = range(0, len(file["x"]), file["x"].chunks[0])
    step = -(-len(starts) // (8 * os.cpu_count()))
    runs = [starts[first : first + step] for first in range(0, len(starts), step)]
    with ProcessPoolExecutor() as pool:
        list(pool.map(unpack, [path] * len(runs), runs))


def _read(path, starts):
    import h5py

    with h5py.File(path) as file:
        array = file["x"]
        step = starts.step * max(1, 2**20 // (starts.step * array[0].nbytes))
        for start in range(starts.start, starts.stop, step):
            array[start : min(start + step, starts.stop)]


def _inflate(path, starts):
    import h5py
    from imagecodecs import deflate_decode

    with h5py.File(path) as file:
        array = file["x"]
        out, corner = bytearray(starts.step * array[0].nbytes), (0,) * (array.ndim - 1)
        for start in starts:
            deflate_decode(array.id.read_direct_chunk((start, *corner))[1], out=out)


def h5(path, *_):
    """Only h5py's reading of the array, on all cores."""
    _over_chunks(_read, path)


def inflate(path, *_):
    """Only the inflating of its chunks by libdeflate, on all cores. Shuffled bytes stay so."""
    _over_chunks(_inflate, path)


def listing(folder, *_):
    for entry in os.scandir(folder):
        if entry.is_dir():
            listing(entry.path)
        else:
            entry.stat()


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2], int(sys.argv[3]), sys.argv[4])
