import gzip
import itertools
import os
import shutil
import struct
import subprocess
import sys
import tarfile

import dask.array as da
import numpy as np
import pytest
import zarr
from PIL import Image

import streampca
from streampca.errors import ConflictError, InputError, StoreError
from streampca.ingest import batches, run
from tests.ingest.helpers import contents, counts, pictures
from tests.ingest.interrupting import interrupt

pytestmark = pytest.mark.usefixtures("no_fsync")


def save(folder, images, first=0):
    folder.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images, first):
        Image.fromarray(image).save(folder / f"{number:03}.png")
    return folder


def labels(archive):
    return [image.label for image in archive.catalogue()]


@pytest.fixture
def archive(tmp_path):
    return streampca.Archive(tmp_path / "store.zarr")


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr(batches, "LEAST_SEGMENT_BYTES", 500)
    monkeypatch.setattr(run, "COMMIT_EVERY_S", 0)


def test_nothing_is_counted_twice(tmp_path, archive, monkeypatch):
    folder = save(tmp_path / "cats", pictures(5))
    assert counts(archive.ingest(folder)) == (5, 0, 0, 0)
    version = archive.info().version
    (tmp_path / "link").symlink_to(folder)
    monkeypatch.chdir(folder)
    for spelling in (
        ".",
        "../cats/",
        tmp_path / "link",
        f"file://{folder}",
        "*.png",
        [".", "000.png"],
    ):
        assert counts(archive.ingest(spelling)) == (0, 5, 0, 0)
    assert archive.info().version == version


def test_changed_touched_and_copied_files(tmp_path, archive):
    images = pictures(4)
    folder = save(tmp_path / "cats", images[:3])
    archive.ingest(folder, labels={"000.png": "tom", "001.png": "felix"})
    save(folder, images[3:])
    save(folder, images[1:2], 3)
    os.utime(folder / "001.png", (1, 1))
    assert counts(archive.ingest(folder)) == (1, 2, 1, 0)
    expected = zip(("tom", "felix", "cats", "cats"), images[[3, 1, 2, 1]], strict=True)
    assert contents(archive) == {
        f"{folder}/{n:03}.png": (label, image.tobytes())
        for n, (label, image) in enumerate(expected)
    }
    assert archive.ingest(folder, accept=pytest.fail).unchanged == 4


@pytest.mark.parametrize("way", ["renamed", "copied"])
def test_files_of_one_size_and_time_that_swap_names_are_read_again(tmp_path, archive, way):
    images, paths = pictures(2), [tmp_path / "in" / name for name in ("a.bmp", "b.bmp")]
    paths[0].parent.mkdir()
    for image, path in zip(images, paths, strict=True):
        Image.fromarray(image).save(path)
        os.utime(path, (1, 1))
    archive.ingest(tmp_path / "in")
    move = os.rename if way == "renamed" else shutil.copy2
    for source, target in ((paths[0], tmp_path / "t"), paths[::-1], (tmp_path / "t", paths[1])):
        move(source, target)
    done = archive.ingest(tmp_path / "in")
    assert (done.moved, *counts(done)) == (2, 0, 0, 0, 0)
    assert [contents(archive)[str(path)][1] for path in paths] == list(map(bytes, images[::-1]))


def test_a_dask_array_whose_files_changed_replaces_its_rows(tmp_path, archive):
    path, old, new = str(tmp_path / "frames.zarr"), pictures(60), pictures(60, seed=1)
    stored = zarr.create_array(path, data=old, chunks=(7, 6, 9))
    assert counts(archive.ingest(da.from_zarr(path))) == (60, 0, 0, 0)
    assert counts(archive.ingest(da.from_zarr(path))) == (0, 60, 0, 0)
    stored[:] = new
    assert counts(archive.ingest(da.from_zarr(path))) == (0, 0, 60, 0)
    np.testing.assert_array_equal(archive.images.compute(), new)


@pytest.mark.usefixtures("small_tasks")
def test_bad_files_leave_every_other_name_with_its_own_pixels(tmp_path, archive):
    images = pictures(40)
    folder = save(tmp_path / "cats", images)
    (folder / "007.png").write_bytes(b"")
    (folder / "020.png").write_bytes((folder / "020.png").read_bytes()[:70])
    (folder / "notes.txt").write_text("hello")
    for added in (38, 0):
        done = archive.ingest(folder)
        assert (done.added, done.ignored) == (added, 1)
        assert [one.name[-7:] for one in done.skipped] == ["007.png", "020.png"]
    good = {
        f"{folder}/{n:03}.png": ("cats", images[n].tobytes()) for n in range(40) if n not in (7, 20)
    }
    assert contents(archive) == good
    (folder / "001.png").write_bytes(b"broken since")
    archive.ingest(folder)
    assert contents(archive) == good


def test_the_store_may_sit_inside_its_source(tmp_path):
    archive = streampca.Archive(save(tmp_path, pictures(3)) / "store.zarr")
    archive.index(tmp_path)
    assert counts(archive.ingest(tmp_path)) == (0, 3, 0, 0)


def test_a_refused_ingest_creates_nothing(tmp_path, archive):
    (tmp_path / "empty").mkdir()
    folder = save(tmp_path / "cats", pictures(3))
    for source, options in (
        (tmp_path / "empty", {}),
        (tmp_path / "missing", {}),
        (folder, {"labels": ["a", "b"]}),
        (folder, {"labels": {"other.png": "a"}}),
        (folder, {"link": True}),
    ):
        with pytest.raises(InputError):
            archive.index(source, **options)
        assert not os.path.exists(archive.store.name)
    with pytest.raises(StoreError, match="something other"):
        streampca.Archive(folder).ingest(folder)
    assert len(os.listdir(folder)) == 3


def test_options_that_contradict_the_store(tmp_path, archive):
    folder = save(tmp_path / "cats", pictures(3))
    archive.ingest(folder, size=(4, 2))
    assert archive.info().shape == (2, 4)
    with pytest.raises(InputError, match=r"4x2.*64x64"):
        archive.ingest(folder, size=(64, 64))
    with pytest.raises(InputError, match=r"gray.*rgb"):
        archive.ingest(folder, color="rgb")


@pytest.mark.usefixtures("small_tasks")
@pytest.mark.parametrize(
    "form", ["numpy", "dask", "fortran", "big-endian", "zarr2", "zarr3", "idx.gz"]
)
def test_every_form_of_array_gives_the_same_images(tmp_path, archive, form):
    images = pictures(101).astype(np.uint8 if form == "idx.gz" else np.uint16)
    source = tmp_path / {"zarr": "a.zarr", "idx.": "a-idx3-ubyte.gz"}.get(form[:4], "a.npy")
    if form.startswith("zarr"):
        zarr.create_array(source, data=images, chunks=(7, 4, 5), zarr_format=int(form[-1]))
    elif form == "idx.gz":
        source.write_bytes(
            gzip.compress(struct.pack(">4i", 0x803, *images.shape) + images.tobytes())
        )
    elif form in ("numpy", "dask"):
        source = images if form == "numpy" else da.from_array(images, (13, 3, 9))
    else:
        np.save(source, np.asfortranarray(images) if form == "fortran" else images.astype(">u2"))
    assert archive.ingest(source, labels=np.arange(101) % 7).added == 101
    np.testing.assert_array_equal(archive.images.compute(), images)
    assert [i.name.rpartition("#")[2] for i in archive.catalogue()] == list(map(str, range(101)))
    assert labels(archive) == [str(n % 7) for n in range(101)]
    assert counts(archive.ingest(source)) == (0, 101, 0, 0)


@pytest.mark.usefixtures("small_tasks")
def test_an_array_that_grows_changes_and_shrinks(tmp_path, archive):
    images, path = pictures(90), tmp_path / "a.npy"
    for n_rows, changed, expected in (
        (60, None, (60, 0, 0, 0)),
        (90, None, (30, 60, 0, 0)),
        (50, 7, (0, 49, 1, 40)),
    ):
        if changed:
            images[changed] += 1
        np.save(path, images[:n_rows])
        assert counts(archive.ingest(path)) == expected
        stored = {name: row for name, (_, row) in contents(archive).items()}
        assert stored == {f"{path}#{n}": images[n].tobytes() for n in range(n_rows)}
        assert archive.ingest(path, accept=pytest.fail).unchanged == n_rows


def test_rows_that_are_not_finite_are_skipped_each_time(tmp_path, archive):
    images = pictures(9).astype(np.float32)
    images[2], images[8, 1, 1] = np.nan, np.inf
    np.save(tmp_path / "a.npy", images)
    for added in (7, 0):
        done = archive.ingest(tmp_path / "a.npy", labels=list("abcdefghi"))
        assert (done.added, [one.name[-2:] for one in done.skipped]) == (added, ["#2", "#8"])
    assert labels(archive) == list("abdefgh")


@pytest.mark.usefixtures("small_tasks")
def test_labels_given_later_replace_the_earlier_without_a_read(tmp_path, archive):
    np.save(tmp_path / "a.npy", pictures(30))
    sources = [tmp_path / "a.npy", save(tmp_path / "cats", pictures(2))]
    archive.index(sources, 3)
    given = [f"n{number}" for number in range(32)]
    assert counts(archive.ingest(sources, labels=given, accept=pytest.fail)) == (0, 32, 0, 0)
    assert labels(archive) == given
    assert archive.info().n_pending == 0


def test_images_that_a_table_lacks_are_reported(tmp_path, archive):
    folder = save(tmp_path / "cats", pictures(3))
    for _ in ("read", "unchanged"):
        note = archive.ingest(folder, labels={"000.png": "tom", "001.PNG": "felix"}).notes[-1]
        assert f"for 2 of the images, such as {folder}/001.png" in note
        assert labels(archive) == ["tom", "cats", "cats"]
    assert archive.ingest(folder, labels=dict.fromkeys(os.listdir(folder), "a")).notes == []


def test_a_wrong_count_of_labels_for_a_stream_adds_nothing(tmp_path, archive):
    np.savez(tmp_path / "a.npz", pictures(5))
    with pytest.raises(InputError, match="4 labels for 5 images"):
        archive.ingest(tmp_path / "a.npz", labels=list("abcd"))
    assert not os.path.exists(archive.store.name) or len(archive) == 0


def test_a_container_that_loses_a_member_or_holds_one_twice(tmp_path, archive):
    images = pictures(3)
    folder, path = save(tmp_path / "cats", images), tmp_path / "a.tar"
    for members, expected in (
        ({0: "a", 1: "b"}, {"a": 0, "b": 1}),
        ({0: "c", 1: "b", 2: "c"}, {"b": 1, "c": 2}),
    ):
        with tarfile.open(path, "w") as tar:
            for number, stem in members.items():
                tar.add(folder / f"{number:03}.png", f"{stem}.png")
        archive.ingest(path)
        stored = {name: row for name, (_, row) in contents(archive).items()}
        assert stored == {f"{path}#{stem}.png": images[n].tobytes() for stem, n in expected.items()}


def test_patches_are_named_by_their_place(tmp_path, archive):
    images = pictures(2)
    folder = save(tmp_path / "cats", images)
    assert archive.ingest(folder, patches=(4, 3), stride=3).added == 8
    assert contents(archive)[f"{folder}/001.png#3"][1] == images[1, 3:6, 3:7].tobytes()
    assert archive.ingest(folder, accept=pytest.fail).unchanged == 8


@pytest.mark.usefixtures("small_tasks")
@pytest.mark.parametrize("kind", ["files", "array"])
def test_an_interrupted_ingest_continues(tmp_path, archive, kind):
    images = pictures(60)
    np.save(source := tmp_path / "a.npy", images)
    source = save(tmp_path / "cats", images) if kind == "files" else source
    interrupt(archive, source, 3)
    n_done = len(archive)
    assert 0 < n_done < 60
    assert counts(archive.ingest(source)) == (60 - n_done, n_done, 0, 0)
    np.testing.assert_array_equal(archive.images.compute(), images)


@pytest.mark.usefixtures("small_tasks")
def test_an_ingest_that_starts_again_counts_each_image_once(tmp_path, archive, monkeypatch):
    images, real, calls = pictures(60), run.publish, itertools.count()
    archive.ingest(save(tmp_path / "cats", images[:10]))

    def undermined(*args, **options):
        if next(calls) == 2:
            raise ConflictError
        return real(*args, **options)

    monkeypatch.setattr(run, "publish", undermined)
    folder = save(tmp_path / "cats", images[10:], 10)
    assert counts(archive.ingest(folder, labels=["a"] * 60)) == (50, 10, 0, 0)
    assert labels(archive) == ["a"] * 60


def test_decoding_processes_do_not_rerun_an_unguarded_script(tmp_path):
    images = pictures(300)
    script = tmp_path / "script.py"
    script.write_text(
        "import streampca, sys\n"
        "from streampca.ingest import batches, plan\n"
        "plan._PROCESSES_FROM_S = batches._LEAST_TASK_S = 0\n"
        "print('started')\n"
        "streampca.open('s.zarr', create=True, workers=2).ingest('cats')\n"
        "print('loky' in sys.modules)\n"
    )
    save(tmp_path / "cats", images)
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("started\nTrue\n", "")
    np.testing.assert_array_equal(streampca.open(tmp_path / "s.zarr").images.compute(), images)


def test_a_container_that_breaks_part_way_is_reported_each_time(tmp_path, archive):
    folder = save(tmp_path / "cats", pictures(3))
    (folder / "001.png").write_bytes(b"")
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(folder, "cats")
    for added in (2, 0):
        done = archive.ingest(tmp_path / "a.tar")
        assert (done.added, done.unchanged, len(done.skipped)) == (added, 2 - added, 1)


def test_a_dask_array_persisted_on_a_cluster(archive, cluster):
    from distributed import Client

    images = pictures(90)
    with Client(cluster.scheduler_address):
        assert archive.ingest(da.from_array(images, (20, 6, 9)).persist()).added == 90
        np.testing.assert_array_equal(archive.images.compute(), images)
