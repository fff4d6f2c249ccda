"""A model file gives its store's answers without the store, and a bad one is refused."""

import io
import json
import pickle
import shutil
import zipfile
from dataclasses import replace

import fsspec
import numpy as np
import pytest
from PIL import Image

import streampca
from streampca.errors import BudgetError, InputError
from streampca.model_file import write_model
from streampca.pca.transforms.gap_model import GapModel

RNG = np.random.default_rng(0)
IMAGES = (RNG.random((40, 4)) @ RNG.random((4, 120)) * 50 + RNG.random((40, 120)) * 9).astype("u1")
IMAGES = IMAGES.reshape(40, 10, 12)
MASK = RNG.random((10, 12)) > 0.2
HOLED = np.where(RNG.random(IMAGES.shape) < 0.1, np.float32(np.nan), IMAGES)


def exported(folder, images=IMAGES, ingest=None, **options):
    archive = streampca.open(folder / "s.zarr", create=True, workers=1)
    archive.ingest(images, **(ingest or {}))
    archive.fit(4, **options)
    archive.export(folder / "model.npz")
    return archive, folder / "model.npz"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("plain"))


@pytest.mark.parametrize(
    ("images", "options"),
    [
        (IMAGES, {}),
        (IMAGES, {"transform": "anscombe", "mask": MASK, "standardize": True}),
        (IMAGES, {"transform": "light"}),
        (HOLED, {"weights": RNG.random((10, 12))}),
    ],
)
def test_it_answers_as_its_store_did(tmp_path, images, options):
    archive, path = exported(tmp_path, images, **options)
    Image.fromarray(IMAGES[3]).resize((24, 20)).convert("RGB").save(tmp_path / "large.png")
    queries = [tmp_path / "large.png", images[:3], HOLED[5]]
    codes = np.array([found.code for found in archive.project(queries, whiten=True)])
    rebuilt = np.array([found.pixels for found in archive.reconstruct(queries, k=2)])
    (one,) = archive.project(images[0])
    stack = np.array([found.pixels for found in archive.reconstruct(images[:3], k=2)])
    figures = archive.model.to_json()
    shutil.rmtree(tmp_path / "s.zarr")

    model = pickle.loads(pickle.dumps(streampca.load_model(path)))
    assert isinstance(model, streampca.Model)
    assert model.to_json() == figures
    np.testing.assert_allclose(model.project(queries, whiten=True), codes, atol=1e-12)
    np.testing.assert_allclose(model.reconstruct(queries, 2), rebuilt, atol=1e-9)
    np.testing.assert_allclose(model.project(images[0]), one.code, atol=1e-12)
    for given in (images[:3], model.project(images[:3]), model.project(images[:3]).tolist()):
        np.testing.assert_allclose(model.reconstruct(given, 2), stack, atol=1e-9)


def test_it_reads_a_file_by_the_stores_axes_and_names_no_file(tmp_path):
    np.save(source := tmp_path / "private-name.npy", IMAGES.transpose(1, 2, 0))
    archive, path = exported(tmp_path, source, {"axes": "yxn", "bin": 2})
    model, stored = streampca.load_model(path), archive.images.compute()
    for given in (source, np.load(source), stored):
        np.testing.assert_allclose(model.project(given), archive.model.project(stored), atol=1e-9)
    for word in ("private-name", tmp_path.name):
        assert not any(word.encode(form) in path.read_bytes() for form in ("utf-8", "utf-32-le"))


def test_a_gap_model_is_kept_whole(plain, tmp_path):
    model = plain[0].model
    gaps = GapModel(model.mean + 1, model.components[:2], np.array([0.1, 0.2]))
    model = replace(model, transform=replace(model.transform, gap_model=gaps))
    with open(tmp_path / "m.npz", "wb") as file:
        write_model(file, model, plain[0].snapshot().recipe, None)
    codes = streampca.load_model(tmp_path / "m.npz").project(HOLED)
    np.testing.assert_allclose(codes, model.project(HOLED.astype(float)), atol=1e-9)


def test_other_units_are_refused_as_by_the_store(plain):
    archive, path = plain
    fsspec.filesystem("memory").pipe("/models/m.npz", path.read_bytes())
    with pytest.raises(InputError, match="other units") as theirs:
        archive.project(IMAGES[:2] / 255)
    with pytest.raises(InputError) as ours:
        streampca.load_model("memory://models/m.npz").project(IMAGES[:2] / 255)
    assert str(ours.value) == str(theirs.value)


def saved(**arrays):
    np.savez(buffer := io.BytesIO(), **{k: v for k, v in arrays.items() if v is not None})
    return buffer.getvalue()


def test_a_bad_file_is_explained(plain, tmp_path):
    data, arrays = plain[1].read_bytes(), dict(np.load(plain[1], allow_pickle=False))
    metadata = json.loads(arrays["metadata"].item())
    at = data.index(arrays["components"].tobytes())
    cases = [
        (b"", "not a streampca model"),
        (saved(images=IMAGES), "not a streampca model"),
        (saved(**arrays | {"format": None, "metadata": None}), "0.1.0.*Export it"),
        (saved(**arrays | {"format": 2}), "Upgrade"),
        (data[:-200], "damaged: it is cut short"),
        (data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], "damaged.*CRC"),
        (saved(**arrays | {"mean": arrays["mean"][1:]}), "damaged.*shape"),
        (saved(**arrays | {"mean": arrays["mean"] * np.nan}), "damaged.*finite"),
        (saved(**arrays | {"mean": arrays["mean"].astype(object)}), "pickled"),
        (saved(**arrays | {"components": None}), "damaged.*components"),
        (saved(**arrays | {"metadata": json.dumps(metadata | {"function": "?"})}), "unknown"),
    ]
    for content, cause in cases:
        (tmp_path / "bad.npz").write_bytes(content)
        with pytest.raises(InputError, match=cause):
            streampca.load_model(tmp_path / "bad.npz")
    with pytest.raises(InputError, match=r"Cannot read .*absent"):
        streampca.load_model(tmp_path / "absent.npz")


@pytest.mark.parametrize(("in_directory", "error"), [(True, BudgetError), (False, InputError)])
def test_a_file_that_claims_more_than_memory_is_not_loaded(plain, tmp_path, in_directory, error):
    with zipfile.ZipFile(plain[1]) as old, zipfile.ZipFile(tmp_path / "m.npz", "w") as new:
        for name in set(old.namelist()) - {"components.npy"}:
            new.writestr(name, old.read(name))
        with new.open("components.npy", "w") as member:
            header = {"descr": "<f4", "fortran_order": False, "shape": (2**40, 120)}
            np.lib.format.write_array_header_1_0(member, header)
        new.getinfo("components.npy").file_size += in_directory * 480 * 2**40
    with pytest.raises(error, match="needs about" if in_directory else "another size"):
        streampca.load_model(tmp_path / "m.npz")
