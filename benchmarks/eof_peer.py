"""One run of xeofs for benchmarks/eof.py."""

import sys

import numpy as np
import xarray as xr
from xeofs.single import EOF

path, k, components, scores, where, n_iterations, n_extra = sys.argv[1:]
if where == "dask":
    field = xr.open_dataarray(path, chunks={"time": 500})
    options = {"n_power_iter": int(n_iterations), "n_oversamples": int(n_extra)}
else:
    field = xr.load_dataarray(path)
    options = {"n_iter": int(n_iterations), "n_oversamples": int(n_extra)}
# Its own weights are float64, which would double the data. These give the same EOFs sooner.
roots = np.sqrt(np.cos(np.radians(field.lat))).astype("float32")

model = EOF(int(k), solver="randomized", solver_kwargs=options, random_state=0)
model.fit(field, "time", weights=roots)
for result, output in ((model.components(), components), (model.scores(), scores)):
    result.drop_attrs().to_netcdf(output)
