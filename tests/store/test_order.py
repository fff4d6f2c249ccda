"""Images come back in their sources' order, whatever happened to the store meanwhile."""

import csv
import os

import fsspec
import numpy as np
import pytest

import streampca
from streampca.io.natural import in_natural_order
from tests.sources.helpers import encoded, noise, pack, put, take

pytestmark = pytest.mark.usefixtures("no_fsync")


def names(archive):
    return [os.path.basename(image.name) for image in archive.catalogue()]


@pytest.fixture
def archive(tmp_path):
    return streampca.Archive(tmp_path / "s.zarr", workers=1)


@pytest.mark.parametrize(
    "ordered",
    [
        ["f_2", "f_10", "f_100"],
        ["f_01", "f_1", "f_002", "f_10"],
        ["0", "9", "10", "a", "a1b2", "a1b10", "a2b1"],
        ["a.png", "a/", "a0", "ab"],
        ["f_8", "f_" + "9" * 300],
    ],
)
def test_numbers_in_names_count_as_numbers(ordered):
    assert in_natural_order(ordered[::-1]) == ordered


@pytest.mark.parametrize("source", ["{}", "{}/*.npy", "memory://natural"])
def test_files_are_read_in_natural_order(tmp_path, source):
    for number in (1, 2, 10):
        np.save(path := tmp_path / f"f_{number}.npy", np.full((1, 4, 6), number, np.uint8))
        fsspec.filesystem("memory").pipe(f"/natural/{path.name}", path.read_bytes())
    assert take(source.format(tmp_path)).pixels[:, 0, 0].tolist() == [1, 2, 10]


def test_a_series_is_sorted_and_other_files_stay_as_they_were_given(tmp_path, archive):
    for seed, name in enumerate(["train", "test", "f_10", "f_2", "f_1"]):
        np.save(tmp_path / f"{name}.npy", noise(1, 4, 6, seed=seed))
    archive.ingest([tmp_path / f"{name}.npy" for name in ("train", "test", "f_10", "f_2")])
    archive.ingest(tmp_path / "f_1.npy")
    assert names(archive) == [f"{name}.npy#0" for name in ("train", "test", "f_1", "f_2", "f_10")]


def test_objects_and_members_stay_in_the_order_in_which_they_came(tmp_path, archive):
    pictures = noise(8, 4, 6)
    for picture in pictures[:5]:
        archive.ingest(picture[None])
    members = zip(["z.png", "10.png", "2.png"], map(encoded, pictures[5:]), strict=True)
    archive.ingest(pack(tmp_path / "a.tar", dict(members)))
    np.testing.assert_array_equal(archive.images, pictures)


def test_every_export_has_a_replaced_row_in_its_place(tmp_path, archive):
    first, second = noise(6, 4, 6), noise(3, 4, 6, seed=1)
    np.save(tmp_path / "b.npy", first)
    np.save(tmp_path / "a.npy", second)
    archive.index([tmp_path / "b.npy", tmp_path / "a.npy"], k=3)
    first = np.concatenate([first, noise(1, 4, 6, seed=2)])
    first[[0, 3]] //= 2
    np.save(tmp_path / "b.npy", first)
    archive.index(tmp_path / "b.npy")
    out = {"codes": "codes.npy", "names": "names.csv", "images": "images.zarr"}
    archive.export(**{key: tmp_path / name for key, name in out.items()})
    images = np.concatenate([first, second])
    np.testing.assert_array_equal(take(tmp_path / "images.zarr").pixels, images)
    np.testing.assert_allclose(
        np.load(tmp_path / "codes.npy"), archive.model.project(images), atol=1e-9
    )
    with (tmp_path / "names.csv").open() as file:
        exported = [os.path.basename(row["name"]) for row in csv.DictReader(file)]
    assert exported == [f"b.npy#{n}" for n in range(7)] + [f"a.npy#{n}" for n in range(3)]


def test_a_merged_image_that_had_replaced_another_takes_our_images_place(tmp_path, archive):
    paths, other = [tmp_path / f"{name}.png" for name in "cba"], streampca.Archive(tmp_path / "o")
    archive.ingest([put(path, noise(4, 6, seed=n)) for n, path in enumerate(paths)])
    for seed in (3, 4):
        other.ingest(put(paths[0], noise(4, 6, seed=seed)))
    archive.merge(other.store.name)
    assert names(archive) == ["c.png", "b.png", "a.png"]


def test_a_store_with_no_images_exports_no_names(tmp_path, archive):
    archive.store.create()
    archive.export(names=tmp_path / "names.csv")
    assert (tmp_path / "names.csv").read_text().split() == ["name,label"]


@pytest.mark.parametrize("seed", range(3))
def test_places_outlast_any_replacing_removing_compacting_and_merging(tmp_path, archive, seed):
    rng = np.random.default_rng(seed)
    standing = {name: noise(4, 6, seed=n) for n, name in enumerate("hgfedcba")}
    paths = {name: tmp_path / f"{name}.png" for name in standing}
    archive.ingest([put(paths[name], picture) for name, picture in standing.items()])
    for step in range(12):
        chosen = rng.choice(list(standing), 2, replace=False)
        action = rng.choice(["replace", "merge", "remove", "compact"], p=[0.4, 0.2, 0.1, 0.3])
        if action == "compact":
            archive.compact(grace_s=0)
        elif action == "remove":
            archive.remove(str(paths[chosen[0]]))
            del standing[chosen[0]]
        else:
            standing |= {name: rng.integers(256, size=(4, 6), dtype="u1") for name in chosen}
            other = streampca.Archive(tmp_path / f"{step}.zarr") if action == "merge" else archive
            other.ingest([put(paths[name], standing[name]) for name in chosen])
            if action == "merge":
                archive.merge(other.store.name)
        np.testing.assert_array_equal(archive.images, list(standing.values()))
    copy = streampca.Archive(tmp_path / "copy.zarr")
    copy.ingest(put(tmp_path / "z.png", noise(4, 6, seed=99)))
    copy.merge(archive.store.name)
    assert names(copy) == [f"{name}.png" for name in ("z", *standing)]
