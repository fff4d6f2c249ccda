"""Masked, weighted EOFs against xeofs: python benchmarks/eof.py [N_TIMES [CONTESTANT...]]

Each contestant goes from one NetCDF file to two, of components and of scores, in whole processes.
The file is a global field at one degree with 30% land. 8,000 times make 2 GB of float32.
STREAMPCA_BENCH_PEERS names the Python that has xeofs, if this one does not.
"""

import os
import shutil
import sys
from pathlib import Path

import harness  # isort: skip

import data
import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

K, N_MODES = 20, 300
LATITUDES, LONGITUDES = np.arange(-89.5, 90), np.arange(0.5, 360)
FOLDER = data.FOLDER / "eof"
STORE, COMPONENTS, SCORES = (FOLDER / name for name in ("s.zarr", "components.nc", "scores.nc"))
PEER = [
    os.environ.get("STREAMPCA_BENCH_PEERS", sys.executable),
    Path(__file__).with_name("eof_peer.py"),
]
# A peer's setting is where the data is, the power iterations and the extra directions. These
# are the cheapest found whose excess error is within our default tolerance, 3e-4.
CONTESTANTS = ("ours", "ours:--link", "memory:1:100", "dask:1:100")


def field(n_times):
    """Ever finer patterns whose variances fall as a power, on a climate, and with noise."""
    if (path := FOLDER / f"sst-{n_times}.nc").exists():
        return path
    FOLDER.mkdir(parents=True, exist_ok=True)
    rng, ranks = np.random.default_rng(0), np.arange(1, N_MODES + 1)

    def pattern(width):
        smooth = gaussian_filter(rng.standard_normal((180, 360), "f4"), width, mode="wrap")
        return smooth / smooth.std()

    height = pattern(12)
    climate = (273 + 28 * np.cos(np.radians(LATITUDES)) ** 2)[:, None].astype("f4")
    climate = np.where(height > np.quantile(height, 0.7), np.nan, climate)
    patterns = np.array([pattern(20 / rank**0.4) for rank in ranks])
    values = np.tensordot(
        (rng.standard_normal((n_times, N_MODES)) / ranks**0.6).astype("f4"), patterns, 1
    )
    for one in values:
        one += climate + 0.2 * rng.standard_normal(one.shape, "f4")
    coordinates = {
        "time": ("time", np.arange(n_times), {"units": "days since 2000-01-01"}),
        "lat": ("lat", LATITUDES, {"units": "degrees_north"}),
        "lon": ("lon", LONGITUDES, {"units": "degrees_east"}),
    }
    array = xr.DataArray(values, coordinates, tuple(coordinates), "sst", {"units": "K"})
    array.to_netcdf(staged := path.with_suffix(".part"), engine="h5netcdf")
    return staged.rename(path)


class Oracle:
    """The weighted anomalies in float64, and their variances by a subspace iteration."""

    def __init__(self, path):
        values = xr.load_dataarray(path).values
        self.is_sea = ~np.isnan(values[0])
        roots = np.sqrt(np.cos(np.radians(LATITUDES)))[:, None] * self.is_sea
        self.rows = values.reshape(len(values), -1).compress(self.is_sea.ravel(), 1).astype(float)
        self.rows -= self.rows.mean(axis=0)
        self.rows *= roots[self.is_sea]
        if not (kept := path.with_suffix(".truth.npy")).exists():
            # The 121st variance is about a tenth of the 20th, so each round gains two digits.
            left = np.random.default_rng(0).standard_normal((6 * K, len(values)))
            for _ in range(5):
                left = np.linalg.qr(self.rows @ (left @ self.rows).T)[0].T
            np.save(kept, np.linalg.svdvals(left @ self.rows)[:K] ** 2)
        self.best = np.load(kept)
        self.least = np.vdot(self.rows, self.rows) - self.best.sum()

    def errors(self):
        """The written components' excess error, and the error of the scores' variances."""
        patterns = xr.load_dataarray(COMPONENTS).transpose(..., "lat", "lon").values
        assert (np.isnan(patterns) != self.is_sea).all()
        axes = np.linalg.qr(patterns[:, self.is_sea].T.astype(float))[0]
        excess = (self.best.sum() - np.square(self.rows @ axes).sum()) / self.least
        scores = xr.load_dataarray(SCORES).transpose("time", ...).values.astype(float)
        return excess, np.abs(np.square(scores).sum(axis=0) / self.best - 1).max()


def ours(path, *options):
    index = ("index", STORE, path, "-k", K, "--weights", "area", *options)
    export = ("export", STORE, "--components", COMPONENTS, "--codes", SCORES)
    return [harness.run(harness.STREAMPCA, *command) for command in (index, export)]


def clear():
    shutil.rmtree(STORE, ignore_errors=True)
    for path in (COMPONENTS, SCORES):
        path.unlink(missing_ok=True)


def main(n_times=8000, *contestants):
    oracle = Oracle(path := field(int(n_times)))
    harness.describe_machine()
    print(f"{path.stat().st_size / 1e9:.2f} GB, k = {K}")
    harness.header("contestant", "s", "of which export", "peak MB", "excess", "variance error")
    for contestant in contestants or CONTESTANTS:
        clear()
        harness.warm(path)
        kind, *setting = contestant.split(":")
        if kind == "ours":
            title, runs = f"streampca {' '.join(setting)}", ours(path, *setting)
        else:
            title = f"xeofs, {kind}, {' iterations, '.join(setting)} extra directions"
            runs = [harness.run(*PEER, path, K, COMPONENTS, SCORES, kind, *setting)]
        seconds, peak_mb = sum(run.seconds for run in runs), max(run.peak_mb for run in runs)
        harness.row(title, seconds, runs[1].seconds if runs[1:] else "", peak_mb, *oracle.errors())
    clear()


if __name__ == "__main__":
    main(*sys.argv[1:])
