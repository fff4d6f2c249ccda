import shutil
from fnmatch import fnmatchcase

import h5py
import numpy as np
import pytest
from PIL import Image

import streampca
from streampca.errors import InputError
from streampca.sources.discovery import globs
from tests.store import kit

pytestmark = pytest.mark.usefixtures("no_fsync")
FILES = ["a/1.png", "a/2.png", "a/deep/3.png", "a#1.png", "ab/1.png", "b/[1].png", "b/1.png"]
ROWS = [f"s.npy#{row}" for row in range(12)]
OTHERS = ["h.h5#x#0", "h.h5#x#1", "t.tar#1.png", "t.tar#2.png", "t.tar#deep/3.png"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "in"
    for file, image in zip(FILES, kit.images(len(FILES), 0), strict=True):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / file)
    kit.save(folder / "s.npy", kit.images(12, 1))
    with h5py.File(folder / "h.h5", "w") as file:
        file["x"] = kit.images(2, 2)
    shutil.make_archive(folder / "t", "tar", folder / "a")
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def archive(tmp_path, folder):
    archive = streampca.open(tmp_path / "store", create=True, workers=1)
    archive.index(folder, 3)
    assert missing(archive, folder) == []
    return archive


def missing(archive, folder):
    held = {image.name.replace("#./", "#") for image in archive.catalogue()}
    return [name for name in FILES + ROWS + OTHERS if f"{folder}/{name}" not in held]


@pytest.mark.parametrize(
    ("names", "gone"),
    [
        (["a/1.png", "./a/../a/1.png"], ["a/1.png"]),
        (["a"], FILES[:3]),
        (["a/", "a/2.png"], FILES[:3]),
        (["a#1.png"], ["a#1.png"]),
        (["b/[1].png"], ["b/[1].png"]),
        (["s.npy#1", "s.npy#10"], ["s.npy#1", "s.npy#10"]),
        (["s.npy", "h.h5", "t.tar"], ROWS + OTHERS),
        (["h.h5#x#1"], ["h.h5#x#1"]),
        (["a/*.png"], FILES[:2]),
        (["a/**"], FILES[:3]),
        (["*/b/*"], FILES[5:]),
        (["*.npy", "*.h5"], ROWS + OTHERS[:2]),
        (["s.npy#1?"], ROWS[10:]),
        (["a/**/*.png"], FILES[:3]),
        (["**/deep/*"], FILES[2:3]),
        (["h.h5#?#0"], OTHERS[:1]),
    ],
)
def test_remove_takes_exactly_what_is_named(archive, folder, names, gone):
    assert archive.remove(names) == len(gone)
    assert missing(archive, folder) == gone


@pytest.mark.parametrize("name", ["", "a/1", "1.png", "s.npy#12", "s.npy#01", "*.gif", "a/2.png"])
def test_a_name_that_matches_nothing_removes_nothing(archive, folder, name):
    archive.remove("a/2.png")
    with pytest.raises(InputError, match="othing was removed"):
        archive.remove(["a/1.png", name])
    assert missing(archive, folder) == ["a/2.png"]


@pytest.mark.parametrize(("pattern", "cause"), [("a/*/", "whole name"), ("a/**.png", "whole step")])
def test_a_pattern_that_may_mean_something_else_is_refused(archive, pattern, cause):
    with pytest.raises(InputError, match=cause):
        archive.remove(pattern)


def test_a_pattern_that_stops_at_a_folder_is_told_how_to_go_on(archive):
    with pytest.raises(InputError, match=r"end it in /\*\*"):
        archive.remove("*/a")
    assert archive.remove("*/a/**") > 0


def test_a_removed_image_leaves_matches_at_once_and_the_model_at_the_update(archive, folder):
    expected = kit.contents(archive)
    query = expected.pop(f"{folder}/s.npy#4")
    archive.remove("s.npy#4")
    kit.assert_matches(archive, expected, query[None])
    assert (archive.model.n_images, archive.info().n_pending) == (len(expected) + 1, 1)
    archive.update()
    kit.assert_whole(archive, expected)


def test_prune_removes_only_what_is_gone_from_under_its_sources(archive, folder):
    for file in ("a/2.png", "a#1.png", "ab/1.png", "h.h5", "t.tar"):
        (folder / file).unlink()
    assert archive.index("a", prune=True).ingested.removed == 1
    (folder / "b/1.png").unlink()
    (folder / "b/1.png").symlink_to(folder / "unmounted" / "1.png")
    archive.index(folder, prune=True)
    assert missing(archive, folder) == ["a/2.png", "a#1.png", "ab/1.png", *OTHERS]
    kit.assert_models(archive.model, kit.contents(archive))


@pytest.mark.parametrize("mount_point", [False, True])
@pytest.mark.parametrize("sources", [["b"], ["a", "b"]])
def test_prune_refuses_a_source_that_is_missing_altogether(archive, folder, sources, mount_point):
    shutil.rmtree(folder / "b")
    if mount_point:
        (folder / "b").mkdir()
    with pytest.raises(InputError, match=f"{folder}/b"):
        archive.index(sources, prune=True)
    assert missing(archive, folder) == []


def test_a_store_can_be_emptied_and_filled_again(archive, folder):
    archive.remove(folder)
    assert archive.compact(grace_s=0).segments_after == 0
    assert archive.verify().ok
    expected = kit.save(folder / "new.npy", np.flip(kit.images(9, 5), 1))
    assert archive.index("new.npy").model.n_components == 3
    kit.assert_whole(archive, expected)


@pytest.mark.parametrize("base", ["http://127.0.0.1:9", "s3://bucket", None])
def test_a_pattern_means_the_same_on_the_web_and_whatever_is_on_disk(tmp_path, base):
    (tmp_path / "[ab]").mkdir()
    base, names = base or tmp_path.resolve().as_posix(), ["a/1.png", "b/12.png", "[ab]/1.png"]
    for pattern, expected in (
        ("[ab]/*.png", names[:2]),
        ("a/?.png", names[:1]),
        ("?/1?.png", ["b/12.png"]),
    ):
        matches = globs.matcher(f"{base}/{pattern}", fnmatchcase)
        assert [name for name in names if matches(f"{base}/{name}")] == expected
