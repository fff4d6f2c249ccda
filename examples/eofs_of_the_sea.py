"""EOFs of fifty winters of Pacific sea temperatures, with land missing and each cell's area.

    python examples/eofs_of_the_sea.py [FOLDER]

It reads the data file that the `eofs` package installs, and needs the `xarray` extra. The patterns
and their time series stay in FOLDER. On the command line the same is:

    streampca index sea.zarr 'sst_ndjfm_anom.nc#sst' -k 5 --weights area
    streampca export sea.zarr --components eofs.nc --codes pcs.nc
"""

import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

import xarray as xr

import streampca

source = distribution("eofs").locate_file("eofs/examples/example_data/sst_ndjfm_anom.nc")

with tempfile.TemporaryDirectory() as scratch:
    folder = Path(sys.argv[1] if sys.argv[1:] else scratch)
    archive = streampca.open(folder / "sea.zarr", create=True)
    model = archive.index(f"{source}#sst", k=5, weights="area").model
    archive.export(components=folder / "eofs.nc", codes=folder / "pcs.nc")
    patterns, series = (xr.load_dataarray(folder / name) for name in ("eofs.nc", "pcs.nc"))

first = patterns.sel(component=1)
print(f"{series.time.size} winters on {first.size} cells. {first.isnull().sum():d} are land.")
for number, variance in enumerate(model.explained_variance, 1):
    print(f"EOF {number}: variance {variance:6.2f}, {variance / model.total_variance:.1%} of all")

# A component's sign is arbitrary. This one is turned so that a warm equator is positive.
peak = first.isel(abs(first).argmax(...))
index = series.sel(component=1) * (1 if peak > 0 else -1)
winters = sorted(index.sortby(index).time.dt.year.values[-2:].tolist())
print(f"EOF 1 peaks at {peak.latitude:g} N, {peak.longitude:g} E, where El Nino warms the sea.")
print(f"Its two strongest winters are those of {winters[0]} and {winters[1]}.")
