"""Files that name other units than the store's are refused."""

import os
from dataclasses import replace

import h5py
import numpy as np
import pytest
import xarray as xr

import streampca
from streampca.errors import InputError
from streampca.unit_names import are_compatible
from tests.sources.helpers import noise

pytestmark = pytest.mark.usefixtures("no_fsync")


def field(units, seed=0):
    values = noise(5, 4, 6, dtype="float32", seed=seed)
    return xr.DataArray(values, dims=("time", "lat", "lon"), name="t", attrs={"units": units})


def saved(path, units, seed=0):
    field(units, seed).to_netcdf(path, engine="scipy")
    return path


def test_sources_queries_and_stores_in_other_units_are_refused(tmp_path):
    archive, other = (streampca.Archive(tmp_path / name, workers=1) for name in "ab")
    archive.index(saved(tmp_path / "k.nc", "K"), 2)
    celsius, cause = saved(tmp_path / "c.nc", "degC", 1), "in degC, and the store's are in K"
    done = archive.ingest([celsius, saved(tmp_path / "kelvin.nc", "kelvin", 2), field("", 3)])
    assert done.added == 10
    assert [cause in one.reason for one in done.skipped] == [True]
    archive.export(tmp_path / "model.npz")
    for ask in (
        archive.match,
        archive.project,
        streampca.load_model(tmp_path / "model.npz").project,
    ):
        for query in (celsius, field("degC")):
            with pytest.raises(InputError, match=cause):
                ask(query)
        assert len(ask(field("degrees_K"))) == 5
    other.ingest(celsius)
    with pytest.raises(InputError, match="units K against degC"):
        archive.merge(other)


def test_a_store_takes_the_commonest_units_of_the_first_sources_that_name_any(tmp_path):
    archive, other = (streampca.Archive(tmp_path / name, workers=1) for name in "ab")
    for one in (archive, other):
        one.ingest(np.asarray(field("")))
    assert archive.ingest(field("m", 1).expand_dims(band=2)).skipped  # It must leave no units.
    done = archive.ingest([field("degC", 2), field("K", 3), field("kelvin", 4)])
    assert (done.added, len(done.skipped)) == (10, 1)
    other.merge(archive)
    for one in (archive, other):
        assert one.ingest(field("degC", 5)).skipped


def test_a_merge_of_stores_in_two_units_takes_neither(tmp_path):
    stores = [streampca.Archive(tmp_path / name, workers=1) for name in "abc"]
    for seed, (store, units) in enumerate(zip(stores, ("", "K", "degC"), strict=True)):
        store.ingest(field(units, seed))
    with pytest.raises(InputError, match="units K against degC"):
        stores[0].merge(stores[1:])
    assert len(stores[0]) == 5


def test_a_store_of_the_first_release_does_not_take_a_stray_file_s_units(tmp_path):
    def flat(units, seed):
        with h5py.File(path := tmp_path / f"{seed}.h5", "w") as file:
            file.create_dataset("x", data=field("", seed).values).attrs["units"] = units
        return path

    def forget_units(transaction):
        transaction.set(recipe=replace(transaction.base.recipe, units="", decoder_version=1))

    (archive := streampca.Archive(tmp_path / "s", workers=1)).ingest(own := flat("K", 0))
    archive.store.commit("ingest", forget_units)
    archive.ingest(flat("degC", 1))
    assert archive.match(own, 1)[0].matches[0].distance == 0
    os.utime(own, (1, 1))
    archive.ingest(own)
    assert archive.ingest(flat("degC", 2)).skipped


def test_new_labels_keep_a_file_s_axes_and_its_step(tmp_path):
    archive = streampca.Archive(tmp_path / "s", workers=1)
    archive.ingest(path := saved(tmp_path / "k.nc", "K"), every=2)
    assert archive.ingest(path, labels=list("abcde")).relabelled == 3
    assert archive.ingest(path).added == 0
    assert [axis.name for axis in archive.grid.dimensions] == ["time", "lat", "lon"]


KINDS = [
    ("K", "kelvin", "Kelvin", "degK", "degrees_K", "deg K", "degrees Kelvin"),
    ("degC", "degree_Celsius", "°C", "Celsius", "deg_C", "degrees C", "C", "deg. C"),
    ("m s-1", "m/s", "m s**-1", "m.s^-1", "meters per second", "metre/sec"),
    ("W m-2 sr-1", "W/m^2/sr", "W/(m2 sr)", "watts sr-1 m-2", "Wm-2 sr-1", "W m\u207b\u00b2/sr"),
    ("1", "kg/kg", "dimensionless", "(0 - 1)"),
    ("hPa", "mb", "millibars"),
    ("Jy/beam", "JY/BEAM"),
    ("1e-3", "0.001", "PSU"),
    ("%", "percent"),
    ("10^-3 m", "10**-3 m", "1e-3 m"),
    ("10^3 m", "1000 m"),
    *[(one,) for one in ("Pa", "m", "mm", "ms", "m s-2", "mJy/beam", "MJy/beam", "degF", "mK")],
]


def test_spellings_of_one_unit_agree_and_no_others_do():
    for kind in KINDS:
        for other in KINDS:
            assert {are_compatible(a, b) for a in kind for b in other} == {kind is other}, kind
        assert are_compatible(kind[0], "unknown")
