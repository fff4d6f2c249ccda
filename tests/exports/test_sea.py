"""The example's EOFs against those of the `eofs` package."""

import runpy
import sys
from pathlib import Path

import numpy as np
import xarray as xr
from eofs.standard import Eof

EXAMPLE = Path(__file__).parents[2] / "examples" / "eofs_of_the_sea.py"


def test_the_eofs_of_the_sea_are_those_of_eofs(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), str(tmp_path)])
    found = runpy.run_path(str(EXAMPLE))
    assert "those of 1983 and 1998" in capsys.readouterr().out
    model, patterns, series = found["model"], found["patterns"], found["series"]

    sst = xr.load_dataset(found["source"]).sst
    roots = np.sqrt(np.cos(np.radians(sst.latitude.values.astype(float))))[:, None]
    oracle = Eof(sst.values.astype(float), weights=roots)
    theirs, their_series = oracle.eofs(neofs=5), oracle.pcs(npcs=5)
    is_sea = ~np.isnan(theirs[0])
    assert 0 < is_sea.sum() < is_sea.size
    np.testing.assert_array_equal(np.isnan(patterns), np.isnan(theirs))
    assert patterns.dims == ("component", "latitude", "longitude")
    for result in (patterns, series):
        for name in set(result.dims) - {"component"}:
            np.testing.assert_array_equal(result[name], sst[name])

    np.testing.assert_allclose(model.explained_variance, oracle.eigenvalues(5), rtol=0.01)
    np.testing.assert_allclose(model.total_variance, oracle.totalAnomalyVariance(), rtol=1e-6)
    ours = patterns.values[:, is_sea].astype(float)
    anomalies = ((sst.values - sst.values.mean(axis=0)) * roots)[:, is_sea]
    left = np.square(anomalies - series.values @ ours).sum() / (len(sst) - 1)
    assert left / oracle.eigenvalues()[5:].sum() - 1 <= 3e-4
    cosines = np.sum(ours * theirs[:, is_sea], axis=1)
    assert np.abs(cosines).min() > 1 - 1e-4
    errors = np.linalg.norm(series.values * np.sign(cosines) - their_series, axis=0)
    assert (errors / np.linalg.norm(their_series, axis=0)).max() < 0.01
