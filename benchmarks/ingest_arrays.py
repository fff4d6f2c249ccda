"""Ingesting 5 GB of 16-bit values in each array format, against its own library's reading.

    python benchmarks/ingest_arrays.py [--gb GB] [--brief] [FORMAT...] [writing]

The library brings every value into memory in its real units, a block at a time in one process, and
keeps nothing. An ingest also hashes, writes and syncs what it reads. All times are of whole
processes, with the file cached unless they say "cold". `writing` times durable writing alone.
`--brief` leaves out the linked and cold runs.
"""

import argparse
import gzip
import io
import mmap
import os
import shutil
import sys
import tempfile
import time
import zlib
from pathlib import Path
from typing import NamedTuple

import harness
import numpy as np

HEIGHT, WIDTH, STEP = 384, 512, 16
DIMS = ("time", "lat", "lon")
PACKING = {"scale_factor": np.float32(0.01), "add_offset": np.float32(280)}
BLOCK = np.random.default_rng(0).poisson(20, (STEP, HEIGHT, WIDTH)).astype("i2")
MOST_OLD_MATLAB_FRAMES = 5440  # An array holds under 2 GiB.

# Each maker writes `n` frames, a multiple of 64, by repeating BLOCK.


def fill(array):
    for start in range(0, len(array), STEP):
        array[start : start + STEP] = BLOCK


def write_repeated(path, header, data, n_times):
    with open(path, "wb") as file:
        file.write(header)
        for _ in range(n_times):
            file.write(data)


def repeat_chunks(dataset):
    """Fill an HDF5 array that has a chunk for each frame, without compressing each anew."""
    dataset[:STEP] = BLOCK
    chunks = [dataset.id.read_direct_chunk((row, 0, 0))[1] for row in range(STEP)]
    for row in range(STEP, len(dataset)):
        dataset.id.write_direct_chunk((row, 0, 0), chunks[row % STEP])


def repeat_folders(array, path):
    """The same for a Zarr array, whose chunks have a folder for each run of rows."""
    block = BLOCK.reshape(-1, *array.shape[1:])
    array[: len(block)] = block
    period = len(block) // array.chunks[0]
    for run in range(period, array.shape[0] // array.chunks[0]):
        shutil.copytree(path / f"c/{run % period}", path / f"c/{run}")


def make_npy(path, n):
    shape, header = (n // 64, 64, HEIGHT, WIDTH), io.BytesIO()
    fields = {"descr": "<i2", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    write_repeated(path, header.getvalue(), BLOCK, n // STEP)


def make_netcdf3(path, n):
    from scipy.io import netcdf_file

    with netcdf_file(path, "w", version=2) as file:
        for name, side in zip(DIMS, (None, HEIGHT, WIDTH), strict=True):
            file.createDimension(name, side)
        variable = file.createVariable("t", "h", DIMS)
        variable[:STEP] = BLOCK
        variable.scale_factor, variable.add_offset = PACKING.values()
        variable._FillValue = np.int16(-1)
    header = path.read_bytes()[: -BLOCK.nbytes]
    header = header[:4] + n.to_bytes(4) + header[8:]  # The count of records.
    write_repeated(path, header, BLOCK.astype(">i2"), n // STEP)


def make_time_last(path, n):
    header = io.BytesIO()
    fields = {"descr": "<i2", "fortran_order": False, "shape": (HEIGHT, WIDTH, n)}
    np.lib.format.write_array_header_1_0(header, fields)
    write_repeated(path, header.getvalue(), np.tile(BLOCK[:, 0].T, n // STEP).copy(), HEIGHT)


def make_netcdf4(path, n, **options):
    import h5netcdf
    import h5py

    with h5netcdf.File(path, "w") as file:
        file.dimensions = dict(zip(DIMS, (n, HEIGHT, WIDTH), strict=True))
        options = {"chunks": (1, HEIGHT, WIDTH), "compression": "gzip", "fillvalue": -1} | options
        file.create_variable("t", DIMS, "i2", **options).attrs.update(PACKING)
    with h5py.File(path, "r+") as file:
        repeat_chunks(file["t"])


def make_xarray(path, n):
    make_netcdf4(path, n, compression=None)


def make_cf_zarr(path, n):
    import zarr

    options = {"dimension_names": DIMS, "attributes": {"_FillValue": -1}, "dtype": "i2"}
    shape, chunks = (n, HEIGHT, WIDTH), (4, HEIGHT, WIDTH)
    array = zarr.open_group(path).create_array("t", shape=shape, chunks=chunks, **options)
    repeat_folders(array, path / "t")


def make_ome_zarr(path, n):
    import zarr

    scale = {"axes": [{"name": name} for name in "tczyx"], "datasets": [{"path": "0"}]}
    group = zarr.open_group(path, attributes={"ome": {"multiscales": [scale]}})
    picture = (2, 1, HEIGHT, WIDTH)
    array = group.create_array("0", shape=(n // 2, *picture), dtype="i2", chunks=(2, *picture))
    repeat_folders(array, path / "0")


def make_detector(path, n):
    """A master file, and four data files with bitshuffle and LZ4."""
    import h5py
    import hdf5plugin

    options = {"chunks": (1, HEIGHT, WIDTH), **hdf5plugin.Bitshuffle()}
    with h5py.File(path, "w") as master:
        for name in (f"data_{number:06}" for number in range(1, 5)):
            master[f"entry/data/{name}"] = h5py.ExternalLink(f"{name}.h5", "data")
            with h5py.File(path.with_name(f"{name}.h5"), "w") as file:
                repeat_chunks(file.create_dataset("data", (n // 4, HEIGHT, WIDTH), "i2", **options))


def make_matlab73(path, n):
    import h5py

    with h5py.File(path, "w", userblock_size=512) as file:
        fill(dataset := file.create_dataset("t", (n, HEIGHT, WIDTH), "i2"))
        dataset.attrs["MATLAB_class"] = np.bytes_("int16")


def make_matlab6(path, n):
    from scipy.io import savemat

    savemat(path, {"t": np.tile(BLOCK, (n // STEP, 1, 1)).T})


def make_fits(path, n):
    from astropy.io import fits

    header = fits.PrimaryHDU(BLOCK).header
    header["NAXIS3"] = n
    write_repeated(path, header.tostring().encode(), BLOCK.astype(">i2"), n // STEP)
    os.truncate(path, -(-path.stat().st_size // 2880) * 2880)  # FITS is in blocks of this size.


def make_mrc(path, n):
    import mrcfile

    with mrcfile.new(path, BLOCK) as file:
        header = file.header.copy()
    header["nz"] = header["mz"] = n
    write_repeated(path, header.tobytes(), BLOCK, n // STEP)


def make_nifti(path, n, pack=bytes):
    import nibabel

    header = nibabel.Nifti1Header()
    header.set_data_shape((WIDTH, HEIGHT, n))
    header.set_data_dtype("i2")
    header.set_data_offset(352)
    write_repeated(path, pack(header.binaryblock + bytes(4)), pack(BLOCK.tobytes()), n // STEP)


def make_nifti_gz(path, n):
    make_nifti(path, n, lambda data: gzip.compress(data, zlib.Z_BEST_SPEED))  # As NiBabel does.


class Format(NamedTuple):
    file: str
    opening: str  # How the library opens the file `p`, which has `N` frames,
    reading: str = "a[i : i + n]"  # and reads `n` of them from `i` on.
    options: tuple[str, ...] = ()
    runs_cold: bool = True  # The slowest formats are spared that.
    can_link: bool = True


XARRAY = "import xarray; a = xarray.open_dataset(p, engine='{}', cache=False).t"
NIBABEL = "import nibabel; a = nibabel.load(p, keep_file_open=True).dataobj"
DETECTOR = "import h5py, hdf5plugin; a = list(h5py.File(p)['entry/data'].values())"
NPY, LAST, YXN = "a = np.load(p, 'r')", "a[:, :, i : i + n]", ("--axes", "yxn")
FORMATS = {
    "npy": Format("a.npy", NPY, "a[i // 64, i % 64 :][:n].copy()", ("--axes", "nnyx")),
    "time_last": Format("a.npy", NPY, f"{LAST}.copy()", YXN, runs_cold=False),
    "netcdf3": Format("a.nc", XARRAY.format("scipy")),
    "netcdf4": Format("a.nc", XARRAY.format("h5netcdf"), runs_cold=False),
    "xarray": Format("a.nc", XARRAY.format("h5netcdf"), can_link=False),
    "cf_zarr": Format("a.zarr", XARRAY.format("zarr")),
    "ome_zarr": Format("a.zarr", "import zarr; a = zarr.open(p)['0']", "a[i // 2 : (i + n) // 2]"),
    "detector": Format("a_master.h5", DETECTOR, "a[4 * i // N][i % (N // 4) : i % (N // 4) + n]"),
    "matlab73": Format("a.mat", "import h5py; a = h5py.File(p)['t']", options=YXN),
    "matlab6": Format("a.mat", "import scipy.io; a = scipy.io.loadmat(p)['t']", LAST, YXN),
    "fits": Format(
        "a.fits", "from astropy.io import fits; f = fits.open(p, memmap=False); a = f[0].section"
    ),
    "mrc": Format("a.mrc", "import mrcfile; f = mrcfile.mmap(p)", "f.data[i : i + n].copy()"),
    "nifti": Format("a.nii", NIBABEL, LAST),
    "nifti_gz": Format("a.nii.gz", NIBABEL, LAST, runs_cold=False, can_link=False),
}


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def size_gb(folder):
    return sum(path.stat().st_size for path in files_in(folder)) / 1e9


def evict(folder):
    for path in files_in(folder):
        with open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def make(name, n, source):
    """Gives the number of frames, which is `n` where the format allows so many."""
    n = min(n, MOST_OLD_MATLAB_FRAMES) if name == "matlab6" else n
    source.mkdir()
    globals()[f"make_{name}"](source / FORMATS[name].file, n)
    os.sync()
    return n


def measure(name, n, source, is_brief):
    form = FORMATS[name]
    path, store = source / form.file, source.with_name("store.zarr")
    opening = f"import numpy as np; p, n, N = {str(path)!r}, {STEP}, {n}; {form.opening}\n"
    bare = [sys.executable, "-c", f"{opening}for i in range(0, N, n): np.asarray({form.reading})"]
    ours = [harness.STREAMPCA, "ingest", store, path, "--memory", "512MB", *form.options]
    if name == "xarray":
        call = f"import streampca; streampca.Archive({str(store)!r}, memory='512MB').ingest(a)"
        ours = [sys.executable, "-c", opening + call]

    def timed(command, is_cold=False):
        shutil.rmtree(store, ignore_errors=True)
        os.sync()
        if is_cold:
            evict(source)
        return harness.run(*command)

    library, ingest = timed(bare), timed(ours)
    sizes = size_gb(source), size_gb(store)
    assert sizes[1] >= n * BLOCK[0].nbytes / 1e9, "Some frames were not stored."
    link_s = timed([*ours, "--link"]).seconds if form.can_link and not is_brief else ""
    runs_cold = form.runs_cold and not is_brief
    cold_s = [timed(one, True).seconds if runs_cold else "" for one in (bare, ours)]
    share = f"{library.seconds / ingest.seconds:.0%}"
    times = library.seconds, ingest.seconds
    harness.row(name, *sizes, *times, share, ingest.peak_mb, link_s, *cold_s)


def writing_s(n, path, flags):
    """Seconds for one thread to write and sync `n` frames that it has in memory."""
    data = mmap.mmap(-1, BLOCK.nbytes)  # It starts on a page, as a direct write needs.
    data[:] = BLOCK.tobytes()
    start = time.perf_counter()
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | flags), "wb", buffering=0) as file:
        for _ in range(n // STEP):
            file.write(data)
        os.fsync(file.fileno())
    seconds = time.perf_counter() - start
    path.unlink()
    os.sync()
    return seconds


def measure_writing(n, folder):
    harness.header("GB written and synced", "through the file cache, s", "directly, s")
    for n_frames in (n, 2 * n):  # Packed values take twice the room once they are real.
        times = (writing_s(n_frames, folder / "a", flags) for flags in (0, os.O_DIRECT))
        harness.row(n_frames * BLOCK[0].nbytes / 1e9, *times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--gb", type=float, default=5.0)
    parser.add_argument("--brief", action="store_true")
    parser.add_argument("names", nargs="*", default=[*FORMATS, "writing"])
    arguments = parser.parse_args()
    n_frames = 64 * -int(-arguments.gb * 1e9 // (64 * BLOCK[0].nbytes))
    harness.header(
        *("format", "file, GB", "store, GB", "library, s", "ingest, s", "share of its rate"),
        *("peak MB", "--link, s", "cold library, s", "cold ingest, s"),
    )
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as folder:
            if name == "writing":
                measure_writing(n_frames, Path(folder))
            else:
                source = Path(folder, "source")
                measure(name, make(name, n_frames, source), source, arguments.brief)
