"""What a fit is asked for: how it is read, checked and remembered."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import streampca
from streampca.errors import InputError
from streampca.pca.solver import tsqr
from streampca_cli.main import cli
from tests.oracles import archive_of, assert_contract, crops, planted, spectrum

pytestmark = pytest.mark.usefixtures("no_fsync")


def noise(n_images, seed=0):
    """Its spectrum is flat, so an update drifts past the tolerance at once."""
    return np.random.default_rng(seed).integers(0, 256, (n_images, 300), np.uint8)


@pytest.mark.parametrize("solver", ["krylov", "tsqr"])
@pytest.mark.parametrize(
    ("n_images", "n_values", "rank"), [(40, 900, 39), (1500, 260, 260), (2500, 500, 170)]
)
def test_a_k_of_one_point_zero_is_all_the_variance(tmp_path, solver, n_images, n_values, rank):
    deviations = 1 / np.arange(1, rank + 1)
    images = planted(n_images, n_values, deviations)[0].astype(np.float32)
    model = archive_of(tmp_path, images).fit(1.0, solver=solver)
    assert (model.n_components, model.notes) == (rank, ())
    np.testing.assert_allclose(model.explained_variance, deviations**2, rtol=1e-5)


def test_one_and_one_point_zero_stay_apart_in_a_store(tmp_path):
    images = noise(290)
    archive = archive_of(tmp_path, images[:20])
    counts = [archive.index(images[:20], k).model.n_components for k in (1, 1.0, None, 1, None)]
    assert counts == [1, 19, 19, 1, 1]
    assert archive.fit(np.float32(1)).n_components == 19
    reopened = streampca.open(tmp_path / "store.zarr")
    assert reopened.index(images[20:30]).model.n_components == 29
    assert reopened.index(images[30:]).model.n_components == 289
    reopened.remove([image.name for image in reopened.catalogue()][:9])
    assert reopened.update().n_components == 280
    assert reopened.fit(np.int8(1)).n_components == 1


def test_all_the_variance_is_remembered_before_there_is_a_model(tmp_path):
    images = noise(10)
    archive = streampca.open(tmp_path / "s", create=True)
    assert [archive.index(images[:1], k).model for k in (1, 1.0)] == [None, None]
    assert archive.index(images[1:]).model.n_components == 9


@pytest.mark.parametrize(("k", "n_components"), [("1", 1), ("1.0", 11), ("2.0", 2), ("1e1", 10)])
def test_k_on_the_command_line(tmp_path, k, n_components):
    archive_of(tmp_path, noise(12))
    result = CliRunner().invoke(cli, ["fit", str(tmp_path / "store.zarr"), "-k", k, "--json"])
    assert json.loads(result.stdout)["n_components"] == n_components


def test_numpy_scalars_give_what_python_numbers_give(tmp_path):
    images, models = crops(900, 8, 8), []
    plain = {"k": 5, "tol": 2**-12, "seed": 3, "forget": 0.5}
    scalars = {"k": np.uint8(5), "tol": np.float32(2**-12), "seed": np.int64(3)}
    for name, options in (("plain", plain), ("scalars", scalars | {"forget": np.float32(0.5)})):
        archive = streampca.open(tmp_path / name, create=True)
        models.append([archive.index(half, **options).model for half in np.split(images, 2)][-1])
    np.testing.assert_array_equal(models[0].explained_variance, models[1].explained_variance)
    assert archive.fit(np.float32(0.5), seed=np.array(1)).explained_variance_ratio.sum() >= 0.5


@pytest.mark.parametrize("name", ["k", "tol", "seed", "forget"])
@pytest.mark.parametrize("value", ["1", [1], True, 1j, np.ones(2), -1, np.nan, np.inf], ids=repr)
def test_a_wrong_number_is_refused_before_any_work(tmp_path, name, value):
    with pytest.raises(InputError, match=rf"{name}\w* must be a .*number"):
        streampca.Archive(tmp_path / "s").index(noise(5), **{name: value})
    assert not (tmp_path / "s").exists()


def test_a_seed_is_whole(tmp_path):
    with pytest.raises(InputError, match="seed must be a whole number"):
        archive_of(tmp_path, noise(5)).fit(seed=0.5)


@pytest.fixture
def tsqr_runs(monkeypatch):
    """The number of images in each run of the exact solver."""
    runs, real = [], tsqr.factorise
    monkeypatch.setattr(
        tsqr, "factorise", lambda data, *more: runs.append(data.n_images) or real(data, *more)
    )
    return runs


@pytest.mark.parametrize("command", ["update", "index", "merge", "repair"])
def test_tsqr_is_not_used_for_a_later_automatic_refit(tmp_path, tsqr_runs, command):
    archive, images = archive_of(tmp_path, noise(600)), [noise(600), noise(700, 1)]
    archive.fit(5, solver="tsqr")
    assert archive.snapshot().commit.target["solver"] == "tsqr"  # As every release records it.
    if command == "repair":
        basis = tmp_path / "store.zarr" / archive.snapshot().commit.model.basis.path
        shutil.rmtree(basis)
        archive.verify(repair=True)
        model, images = archive.model, images[:1]
    elif command == "merge":
        other = archive_of(tmp_path / "other", images[1])
        other.fit(5)
        model = archive.merge(other).model
    elif command == "index":
        model = archive.index(images[1]).model
    else:
        archive.ingest(images[1])
        model = archive.update()
    assert command == "repair" or "Refitted" in model.notes[0]
    assert tsqr_runs == [600]
    assert_contract(model, spectrum(np.concatenate(images)))


def test_tsqr_is_not_used_for_a_first_model_that_an_update_makes(tmp_path, tsqr_runs):
    archive = streampca.open(tmp_path / "s", create=True)
    assert archive.index(noise(1), 5, solver="tsqr").model is None
    archive.ingest(noise(700, 1))
    assert archive.update().n_components == 5
    assert 701 not in tsqr_runs


def test_repeating_index_with_tsqr_fits_once(tmp_path, tsqr_runs):
    archive = streampca.open(tmp_path / "s", create=True)
    for seed in range(3):
        archive.index(noise(600, seed), 5, solver="tsqr")
    assert tsqr_runs == [600]
