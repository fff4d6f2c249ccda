"""Arrays indexed in place."""

import os
import shutil

import h5py
import numpy as np
import pytest
import tifffile
import zarr

import streampca
from streampca.errors import InputError
from streampca.store import pixels
from streampca.store.links import LinkChangedError
from tests.store import kit

pytestmark = pytest.mark.usefixtures("no_fsync")


class Linked:
    def __init__(self, root, kind):
        self.kind, self.store = kind, root / "store"
        self.path = root / f"array.{kind.rstrip('23')}"
        self.name = f"{self.path}#x" if kind == "h5" else str(self.path)

    def write(self, array):
        """Gives the images by name."""
        if self.kind == "npy":
            return kit.save(self.path, array)
        if self.kind == "tif":
            tifffile.imwrite(self.path, array, photometric="minisblack")
        elif self.kind == "h5":
            with h5py.File(self.path, "w") as file:
                file.create_dataset("x", data=array, compression="gzip")
        else:
            options = {"zarr_format": int(self.kind[-1]), "chunks": (17, 4, 8), "overwrite": True}
            zarr.create_array(self.path, data=array, **options)
        return {f"{self.name}#{row}": image for row, image in enumerate(array)}

    def open(self):
        return streampca.open(self.store, create=True, workers=1)

    def index(self):
        done = self.open().index(self.path, 4, link=True).ingested
        return done.added, done.replaced, done.removed


@pytest.fixture(params=["npy", "h5", "tif", "zarr2", "zarr3"])
def linked(request, tmp_path):
    linked = Linked(tmp_path, request.param)
    linked.write(kit.images(40, 0))
    assert linked.index() == (40, 0, 0)
    return linked


def test_a_grown_array_still_answers_and_the_next_index_adds_the_rest(linked):
    expected = linked.write(np.concatenate([kit.images(40, 0), kit.images(7, 1)]))
    kit.assert_matches(linked.open(), dict(list(expected.items())[:40]), kit.images(2, 1))
    assert linked.index() == (7, 0, 0)
    kit.assert_whole(linked.open(), expected)
    assert os.listdir(linked.store / "images") == ["zarr.json"]


def test_a_changed_array_is_never_answered_from(linked, monkeypatch):
    changed = kit.images(40, 0)[:35]
    changed[3] = 255 - changed[3]  # No search for the query would read its old self.
    expected, archive = linked.write(changed), linked.open()
    for use in (archive.fit, lambda: archive.match(changed[3], 1)):
        with pytest.raises(LinkChangedError, match=f"streampca index {linked.store}"):
            use()
    assert [problem.path for problem in archive.verify().problems] == [linked.name]
    assert linked.index() == (0, 1, 5)
    kit.assert_whole(archive, expected)
    # The new state is noted, so that a query need not read the whole array to trust it.
    stamp = streampca.sources.array_stamp(linked.name)
    assert {segment.link_stamp for segment in archive.snapshot().segments} == {stamp}
    assert archive.compact().segments_after == 1
    kit.assert_whole(archive, expected)


def test_a_missing_array_can_be_put_back_or_removed(linked, tmp_path):
    copied = kit.save(tmp_path / "copied.npy", kit.images(9, 1))
    linked.open().index(tmp_path / "copied.npy")
    shutil.move(linked.path, tmp_path / "away")
    archive = linked.open()
    with pytest.raises(LinkChangedError, match=f"{linked.name}.*`streampca remove"):
        archive.match(kit.images(1, 2))
    assert "streampca remove" in archive.verify().problems[0].remedy
    shutil.move(tmp_path / "away", linked.path)
    assert archive.verify().ok
    shutil.move(linked.path, tmp_path / "away")
    assert archive.remove(linked.path) == 40
    archive.update()
    kit.assert_whole(archive, copied)
    assert archive.compact().reclaimed_images == 40
    kit.assert_whole(archive, copied)


def test_an_array_that_grows_row_by_row_keeps_few_segments_and_merges(tmp_path):
    linked = Linked(tmp_path, "npy")
    for n_images in range(5, 20):
        expected = linked.write(kit.images(20, 0)[:n_images])
        linked.index()
    assert len(linked.open().snapshot().segments) <= 3
    archive, own = kit.indexed(tmp_path / "both", tmp_path / "own.npy", seed=1)
    archive.merge(linked.store)
    assert archive.compact().segments_after == 2
    kit.assert_whole(archive, own | expected)


@pytest.mark.parametrize(
    "ask",
    [
        lambda archive, _: archive.match(kit.images(1, 2), space="subspace"),
        lambda archive, _: archive.classify(kit.images(1, 2)),
        lambda archive, _: archive.outliers(),
        lambda archive, _: archive.duplicates(),
        lambda archive, folder: archive.report(folder / "report.html"),
    ],
)
def test_no_question_lets_a_change_pass_after_another_was_asked(tmp_path, ask):
    """`classify` looks only at the labelled images, which must not vouch for the others."""
    linked = Linked(tmp_path, "npy")
    linked.write(images := kit.images(40, 0))
    archive = linked.open()
    archive.ingest(linked.path, link=True, labels=["a", "b"] * 10 + [""] * 20)
    archive.fit(4)
    images[30] = 255 - images[30]
    linked.write(images)
    for question in (lambda *_: archive.classify(kit.images(1, 2)), ask):
        with pytest.raises(LinkChangedError):
            question(archive, tmp_path)
    assert archive.info().n_images == 40
    assert len(archive.project(images[0])) == 1


@pytest.mark.parametrize(
    ("shape", "dtype", "saving", "asked"),
    [
        ((70, 256, 256), "u2", {"imagej": True, "metadata": {"axes": "TYX"}}, {}),
        ((9, 6, 7, 3), "u1", {"photometric": "rgb"}, {"color": "gray", "every": 2}),
        ((9, 6, 7), ">i2", {"byteorder": ">"}, {"size": 4}),
        ((9, 6, 7), "f4", {"truncate": True}, {}),
    ],
)
def test_a_linked_tiff_gives_what_a_copy_holds(tmp_path, shape, dtype, saving, asked):
    values = np.random.default_rng(0).integers(0, 250, shape).astype(dtype)
    tifffile.imwrite(path := tmp_path / "movie.tif", values, **saving)
    found = []
    for link in (True, False):
        archive = streampca.open(tmp_path / f"{link}.zarr", create=True, workers=2)
        archive.ingest(path, link=link, **asked)
        snapshot = archive.snapshot()
        assert all((segment.images is None) == link for segment in snapshot.segments)
        found.append(pixels.take(snapshot, np.arange(snapshot.n_images)))
    np.testing.assert_array_equal(*found)
    if not asked:
        np.testing.assert_array_equal(found[0].reshape(shape), values)


@pytest.mark.parametrize(
    ("saving", "asked"),
    [
        ({"compression": "zlib"}, {}),
        ({"photometric": "miniswhite"}, {}),
        ({"imagej": True, "metadata": {"axes": "CYX", "mode": "composite"}}, {}),
        ({}, {"select": "y=0:2"}),
    ],
)
def test_a_tiff_that_needs_decoding_cannot_be_linked(tmp_path, saving, asked):
    tifffile.imwrite(path := tmp_path / "movie.tif", kit.images(6, 0), **saving)
    with pytest.raises(InputError, match="cannot be linked"):
        streampca.open(tmp_path / "store", create=True).ingest(path, link=True, **asked)
