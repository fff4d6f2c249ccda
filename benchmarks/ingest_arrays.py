"""Ingesting about 1 GB of each array format, against its own library's reading.

    python benchmarks/ingest_arrays.py [FORMAT...]

The library reads the same values in blocks, in one process, and keeps nothing. Both times are of
whole processes, with the file cached. An ingest also hashes, writes and syncs what it reads.
"""

import os
import sys
import tempfile
from pathlib import Path

import harness
import numpy as np

N, HEIGHT, WIDTH, STEP = 2560, 384, 512, 16  # 1.0 GB of 16-bit values.
SHAPE, DIMS = (N, HEIGHT, WIDTH), ("time", "lat", "lon")
PACKING = {"scale_factor": np.float32(0.01), "add_offset": np.float32(280)}
STARTS = range(0, N, STEP)


def counts():
    return np.random.default_rng(0).poisson(20, (STEP, HEIGHT, WIDTH)).astype("i2")


def whole():
    return np.tile(counts(), (N // STEP, 1, 1))


def fill(array):
    block = counts()
    for start in STARTS:
        array[start : start + STEP] = block


def make_npy(path):
    np.save(path, whole().reshape(40, -1, HEIGHT, WIDTH))


def make_netcdf3(path):
    from scipy.io import netcdf_file

    with netcdf_file(path, "w", version=2) as file:
        for name, side in zip(DIMS, SHAPE, strict=True):
            file.createDimension(name, side)
        variable = file.createVariable("t", "h", DIMS)
        fill(variable.data)
        variable.scale_factor, variable.add_offset = PACKING.values()
        variable._FillValue = np.int16(-1)


def make_time_last(path):
    from scipy.io import netcdf_file

    with netcdf_file(path, "w", version=2) as file:
        for name, side in zip(DIMS, SHAPE, strict=True):
            file.createDimension(name, side)
        variable = file.createVariable("t", "h", ("lat", "lon", "time"))
        variable[:] = np.tile(np.moveaxis(counts(), 0, 2).copy(), N // STEP)


def make_netcdf4(path):
    import zlib

    import h5netcdf
    import h5py

    with h5netcdf.File(path, "w") as file:
        file.dimensions = dict(zip(DIMS, SHAPE, strict=True))
        options = {"chunks": (1, HEIGHT, WIDTH), "compression": "gzip", "fillvalue": -1}
        file.create_variable("t", DIMS, "i2", **options).attrs.update(PACKING)
    chunks = [zlib.compress(frame, 4) for frame in counts()]
    with h5py.File(path, "r+") as file:
        for row in range(N):
            file["t"].id.write_direct_chunk((row, 0, 0), chunks[row % STEP])


def make_cf_zarr(path):
    import zarr

    options = {"dimension_names": DIMS, "attributes": {"scale_factor": 0.01, "_FillValue": -1}}
    group = zarr.open_group(path)
    fill(group.create_array("t", shape=SHAPE, dtype="i2", chunks=(4, HEIGHT, WIDTH), **options))


def make_ome_zarr(path):
    import zarr

    scale = {"axes": [{"name": name} for name in "tczyx"], "datasets": [{"path": "0"}]}
    group = zarr.open_group(path, attributes={"ome": {"multiscales": [scale]}})
    picture = (2, 1, HEIGHT, WIDTH)
    array = group.create_array("0", shape=(N // 2, *picture), dtype="i2", chunks=(2, *picture))
    block = counts().reshape(-1, *picture)
    for start in STARTS:
        array[start // 2 : (start + STEP) // 2] = block


def make_bitshuffle(path):
    import h5py
    import hdf5plugin

    with h5py.File(path, "w") as file:
        options = {"chunks": (1, HEIGHT, WIDTH), **hdf5plugin.Bitshuffle()}
        fill(file.create_dataset("t", SHAPE, "i2", **options))


def make_matlab73(path):
    import h5py

    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("t", data=whole()).attrs["MATLAB_class"] = np.bytes_("int16")


def make_fits(path):
    from astropy.io import fits

    fits.writeto(path, whole())


def make_mrc(path):
    import mrcfile

    with mrcfile.new_mmap(path, SHAPE, 1) as file:
        fill(file.data)


def make_nifti(path):
    import nibabel

    nibabel.save(nibabel.Nifti1Image(whole().T, np.eye(4)), path)


XARRAY = "import xarray; a = xarray.open_dataset(p, engine='{}').t"
H5PY = "import h5py, hdf5plugin; a = h5py.File(p)['t']"
ROWS = "a[i : i + n]"
# The file's name, the ingest's options, and how the library opens it and reads `n` frames.
FORMATS = {
    "npy": ("a.npy", ["--axes", "nnyx"], "a = np.load(p, 'r')", "a[i // 64, i % 64 :][:n].copy()"),
    "netcdf3": ("a.nc", [], XARRAY.format("scipy"), ROWS),
    "time_last": ("a.nc", [], XARRAY.format("scipy"), "a[:, :, i : i + n]"),
    "netcdf4": ("a.nc", [], XARRAY.format("h5netcdf"), ROWS),
    "cf_zarr": ("a.zarr", [], XARRAY.format("zarr"), ROWS),
    "ome_zarr": ("a.zarr", [], "import zarr; a = zarr.open(p)['0']", "a[i // 2 : (i + n) // 2]"),
    "bitshuffle": ("a.h5", [], H5PY, ROWS),
    "matlab73": ("a.mat", ["--axes", "yxn"], H5PY, ROWS),
    "fits": (
        "a.fits",
        [],
        "from astropy.io import fits; f = fits.open(p, memmap=False); a = f[0].section",
        ROWS,
    ),
    "mrc": ("a.mrc", [], "import mrcfile; f = mrcfile.mmap(p); a = f.data", f"{ROWS}.copy()"),
    "nifti": ("a.nii", [], "import nibabel; a = nibabel.load(p).dataobj", "a[:, :, i : i + n]"),
}


def measure(name, folder):
    file, options, opening, reading = FORMATS[name]
    path, store = folder / file, folder / "store.zarr"
    globals()[f"make_{name}"](path)
    os.sync()
    program = (
        f"import numpy as np; p, n = {str(path)!r}, {STEP}; {opening}\n"
        f"for i in {STARTS}: np.asarray({reading})"
    )
    bare = harness.run(sys.executable, "-c", program)
    ours = harness.run(harness.STREAMPCA, "ingest", store, path, "--memory", "512MB", *options)
    stored_gb = sum(one.stat().st_size for one in store.rglob("*") if one.is_file()) / 1e9
    harness.row(
        name, stored_gb, bare.seconds, ours.seconds, bare.seconds / ours.seconds, ours.peak_mb
    )


if __name__ == "__main__":
    harness.header("format", "stored GB", "library, s", "ingest, s", "share of its rate", "peak MB")
    for name in sys.argv[1:] or FORMATS:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, Path(folder))
