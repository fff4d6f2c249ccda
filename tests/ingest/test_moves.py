"""Files that move keep their images, positions, codes and model."""

import os
import shutil
import time
from pathlib import Path

import fsspec
import h5py
import numpy as np
import pytest
import zarr
from PIL import Image

import streampca
from streampca.errors import InputError
from streampca.ingest import batches, run, task
from streampca.store import grids
from tests.ingest.helpers import contents, pictures

pytestmark = pytest.mark.usefixtures("no_fsync")
NAMES = [f"in/{label}/{n}.png" for label in ("cat", "dog") for n in range(3)]


def save(name, image):
    os.makedirs(os.path.dirname(name), exist_ok=True)
    Image.fromarray(image).save(name)


def by_copy(old, new):
    """A move to another disk, which gives new inodes."""
    shutil.copytree(old, new)
    shutil.rmtree(old)


def held(archive):
    here = f"{Path.cwd().as_posix()}/"
    return {name.removeprefix(here): value for name, value in contents(archive).items()}


def labels(archive):
    return {name: label for name, (label, _) in held(archive).items()}


def fitted(archive):
    """All that a move must leave alone."""
    commit = archive.snapshot().commit
    rows = [(s.start, s.images, s.codes) for s in commit.segments]
    return rows, commit.removed, commit.model, commit.index, commit.lineage


def assert_as_new(archive, *sources):
    """The store holds what a new one of those sources would."""
    fresh = streampca.Archive(f"fresh-{os.urandom(4).hex()}.zarr", workers=1)
    fresh.ingest(sources)
    assert held(archive) == held(fresh)
    assert len(archive) == len(fresh)


def assert_only_moves(archive, source, n_moved, **options):
    before, done = fitted(archive), archive.index(source, **options).ingested
    assert (done.moved, done.added, done.replaced, done.removed) == (n_moved, 0, 0, 0)
    assert done.unchanged == len(archive) - n_moved
    assert fitted(archive) == before
    version = archive.snapshot().commit.version
    assert archive.index(source, **options).ingested.unchanged == len(archive)
    assert archive.snapshot().commit.version == version


@pytest.fixture
def archive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, image in zip(NAMES, pictures(6), strict=True):
        save(name, image)
    archive = streampca.Archive("s.zarr", workers=1)
    archive.index("in", 2)
    return archive


@pytest.fixture
def small_commits(monkeypatch):
    monkeypatch.setattr(run, "COMMIT_EVERY_S", 0)
    monkeypatch.setattr(batches.Batcher, "limits", lambda _: batches.Limits(1, 3, 2))


@pytest.mark.parametrize("prune", [False, True])
@pytest.mark.parametrize("move", [os.rename, by_copy])
def test_files_of_every_kind_follow_their_folder(archive, move, prune, small_commits):
    np.save("in/stack.npy", pictures(8, 1))
    first, *others = map(Image.fromarray, pictures(3, 2))
    first.save("in/pages.tif", save_all=True, append_images=others)
    with h5py.File("in/cube.h5", "w") as file:
        file["x"] = pictures(4, 3)
        file["x"].dims[0].label = "time"
    for kind in ("tar", "zip"):
        shutil.make_archive(f"in/{kind}", kind, "in/cat")
    archive.index("in")
    order, grid = list(held(archive)), grids.load(archive.snapshot())[f"{Path.cwd()}/in/cube.h5#x"]
    move("in", "out")
    assert_only_moves(archive, "out", len(order), prune=prune)
    assert list(held(archive)) == [name.replace("in/", "out/") for name in order]
    assert_as_new(archive, "out")
    known = {file: one.name for file, one in grids.load(archive.snapshot()).items() if one}
    assert known[f"{Path.cwd()}/out/cube.h5#x"] == grid.name
    assert not [file for file in known if file.startswith(f"{Path.cwd()}/in/")]
    assert archive.verify().ok


def test_a_renamed_folder_is_not_read(archive, monkeypatch):
    os.rename("in/cat", "in/lynx")
    monkeypatch.delattr(task, "read")
    assert_only_moves(archive, "in", 3)
    assert labels(archive)["in/lynx/0.png"] == "lynx"


@pytest.mark.parametrize("move", [os.rename, by_copy])
def test_a_linked_array_is_read_at_its_new_place(archive, move):
    os.mkdir("arrays")
    np.save("arrays/a.npy", stack := pictures(5, 1))
    archive.index("arrays", link=True)
    move("arrays", "there")
    before = fitted(archive)
    assert archive.index("there", link=True).ingested.moved == 5
    assert fitted(archive) == before
    assert held(archive)["there/a.npy#3"] == ("there", stack[3].tobytes())
    assert archive.verify().ok


def test_a_label_follows_its_folder_but_not_a_table(archive):
    assert archive.ingest(labels={"cat/1.png": "Tom", "cat/2.png": "Kit"}).relabelled == 2
    for n in range(3):  # It leaves the folder empty.
        os.rename(f"in/cat/{n}.png", f"in/dog/c{n}.png")
    done = archive.index("in", labels={"c2.png": "Rex"}).ingested
    assert (done.moved, done.missing) == (3, 0)
    assert [labels(archive)[f"in/dog/c{n}.png"] for n in range(3)] == ["dog", "Tom", "Rex"]


@pytest.mark.parametrize("sources", [None, "in"])
@pytest.mark.parametrize("move", [os.rename, by_copy])
def test_a_tables_label_stays_even_where_it_is_the_folders_name(archive, sources, move):
    assert archive.ingest(sources, labels={"cat/0.png": "cat"}).relabelled == 0
    save("in/cat/new.png", pictures(1, 5)[0])
    archive.index("in", labels={"new.png": "cat"})
    archive.compact(grace_s=0)
    move("in/cat", "in/pets")
    archive.index("in")
    archive.move("in/pets", "lynx")
    assert [labels(archive)[f"lynx/{n}.png"] for n in (0, 1, "new")] == ["cat", "lynx", "cat"]


@pytest.mark.parametrize("seed", range(6))
def test_swaps_and_chains_take_their_labels_along(archive, seed):
    archive.ingest(labels=list("abcdef"))
    before, rng = held(archive), np.random.default_rng(seed)
    targets = rng.permutation([*NAMES, "in/a.png", "in/z.png"])[:6].tolist()
    for number, name in enumerate(NAMES):
        os.rename(name, str(number))
    for number, name in enumerate(targets):
        os.rename(str(number), name)
    assert_only_moves(archive, "in", sum(map(str.__ne__, NAMES, targets)))
    assert held(archive) == {new: before[old] for old, new in zip(NAMES, targets, strict=True)}


@pytest.mark.parametrize("seed", range(6))
def test_any_changes_end_as_a_new_store_would(archive, seed, request):
    if seed % 2:
        request.getfixturevalue("small_commits")
    rng, stock = np.random.default_rng(seed), pictures(8)
    for _ in range(3):
        for _ in range(4):
            old = rng.choice(sorted(map(str, Path("in").rglob("*.png"))))
            new = rng.choice([n for n in [*NAMES, "in/a.png", "in/z.png"] if n != old])
            os.replace(old, new) if rng.random() < 0.6 else save(new, rng.choice(stock))
        archive.index("in", prune=True)
        assert_as_new(archive, "in")
    assert archive.verify().ok


def test_equal_files_keep_their_own_rows_and_a_copy_is_kept_too(archive):
    shutil.copy(NAMES[0], "in/cat/copy.png")
    done = archive.index("in", labels={"copy.png": "second"}).ingested
    assert (done.added, done.moved) == (1, 0)
    by_copy("in", "out")
    assert_only_moves(archive, "out", 7)
    os.rename("out/cat/copy.png", "out/cat/other.png")
    assert_only_moves(archive, "out", 1)
    assert [labels(archive)[f"out/cat/{n}.png"] for n in (0, "other")] == ["cat", "second"]


def test_moved_files_among_new_ones_take_no_room(archive):
    by_copy("in", "out")
    save("out/cat/new.png", pictures(1, 9)[0])
    done = archive.index("out").ingested
    assert (done.moved, done.added, done.unchanged) == (6, 1, 0)
    assert archive.snapshot().commit.n_rows == 7
    assert_as_new(archive, "out")


def test_a_stack_moves_only_to_one_that_has_all_its_images(archive):
    np.save("in/a.npy", stack := pictures(5, 1))
    archive.index("in")
    os.unlink("in/a.npy")
    np.save("in/b.npy", np.concatenate([stack[:4], pictures(1, 2)]))
    np.save("in/grown.npy", np.concatenate([stack, pictures(2, 3)]))
    done = archive.index("in").ingested
    assert (done.moved, done.added, done.missing) == (5, 7, 0)
    assert_as_new(archive, "in")


def test_archives_of_other_members_swap_names(archive):
    os.rename("in/dog/0.png", "in/dog/a.png")
    for n in (1, 2):
        os.unlink(f"in/dog/{n}.png")
    for label in ("cat", "dog"):
        shutil.make_archive(f"in/{label}", "tar", f"in/{label}")
    archive.index("in", prune=True)
    for old, new in (("in/cat.tar", "t"), ("in/dog.tar", "in/cat.tar"), ("t", "in/dog.tar")):
        os.rename(old, new)
    assert_only_moves(archive, "in", 4)
    assert_as_new(archive, "in")


def test_a_file_does_not_move_into_memory(archive):
    np.save("in/a.npy", stack := pictures(3, 1))
    archive.index("in")
    os.unlink("in/a.npy")
    done = archive.ingest(stack)
    assert (done.added, done.moved) == (3, 0)


def test_objects_move_within_their_bucket(archive, s3):
    remote = fsspec.filesystem("s3", **s3.options)
    remote.put("in/cat/", f"{s3.url}/a/", recursive=True)
    archive = streampca.Archive("r.zarr", workers=1, storage_options=s3.options)
    archive.index(s3.url, 2)
    remote.mv(f"{s3.url}/a/0.png", f"{s3.url}/b/0.png")
    assert_only_moves(archive, s3.url, 1)
    remote.rm(f"{s3.url}/a/1.png")
    assert archive.index(s3.url).ingested.missing == 1


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_one_file_under_two_names(archive, link):
    os.mkdir("other")
    link(os.path.abspath(NAMES[0]), "other/0.png")
    link(os.path.abspath(NAMES[1]), "in/cat/link.png")
    before = held(archive)
    for sources, n_added in (("other", 1), ("in/cat/link.png", 1), (["in", "other"], 0)):
        done = archive.index(sources).ingested
        assert (done.added, done.moved) == (n_added, 0)
    os.unlink("other/0.png")
    os.unlink("in/cat/link.png")
    archive.remove("other")
    assert archive.index("in", prune=True).ingested.removed == 1
    assert held(archive) == before


@pytest.mark.parametrize("name", ["a.npy", "a.zarr"])
def test_a_link_to_an_array_does_not_take_its_name(archive, name):
    {"a.npy": np.save, "a.zarr": zarr.save}[name](name, pictures(3, seed=4))
    archive.ingest(name)
    before = held(archive)
    os.mkdir("other")
    os.symlink(os.path.abspath(name), f"other/{name}")
    assert archive.ingest("other").moved == 0
    assert before.items() <= held(archive).items()


def test_a_file_that_left_a_link_behind_has_moved(archive):
    os.mkdir("cat")
    os.rename(NAMES[0], "cat/0.png")
    os.symlink(os.path.abspath("cat/0.png"), NAMES[0])
    done = archive.index("cat").ingested
    assert (done.added, done.moved) == (0, 1)


def test_a_folder_that_left_a_link_behind_has_moved(archive):
    os.rename("in", "out")
    os.symlink("out", "in")
    assert_only_moves(archive, "in", 6)
    assert_as_new(archive, "out")


def test_an_unmounted_disk_loses_nothing_to_copies(archive):
    archive.ingest(labels=list("abcdef"))
    before = held(archive)
    os.rename("in", "unplugged")
    os.mkdir("in")
    time.sleep(0.02)  # Past the clock's tick.
    shutil.copytree("unplugged", "copies")
    done = archive.index("copies").ingested
    assert (done.added, done.moved) == (6, 0)
    assert "not mounted" in " ".join(done.notes)
    os.rmdir("in")
    os.rename("unplugged", "in")
    assert archive.index("in").ingested.unchanged == 6
    assert before.items() <= held(archive).items()


def test_a_mount_point_older_than_the_store_keeps_its_images(archive):
    shutil.copytree("in/cat", "backup")  # Older than the mount point, as if moved out of it.
    time.sleep(0.02)
    os.mkdir("in/disk")
    time.sleep(1.02 - time.time() % 1)  # The log has whole seconds.
    archive = streampca.Archive("later.zarr", workers=1)
    archive.index("in", 2)
    archive.move("in/cat", "in/disk/cat")  # As if they had been read from a disk there.
    shutil.rmtree("in/cat")
    done = archive.index("backup").ingested
    assert (done.added, done.moved) == (3, 0)
    with pytest.raises(InputError, match="in/disk looks like the place of a disk"):
        archive.index("in", prune=True)
    assert len(archive) == 9
    archive.remove("in/disk")
    for name in NAMES[3:]:  # An emptied folder is no mount point.
        os.unlink(name)
    save("in/new.png", pictures(1, 7)[0])
    assert archive.index("in", prune=True).ingested.removed == 3


def test_a_folder_has_moved_though_new_files_took_its_names(archive):
    os.rename("in", "out")
    for name, image in zip(NAMES, pictures(6, 1), strict=True):
        save(name, image)
    assert_only_moves(archive, "out", 6)
    assert archive.index("in").ingested.added == 6
    assert_as_new(archive, "in", "out")


@pytest.mark.parametrize("move", [os.rename, by_copy])
def test_a_label_that_a_move_and_a_table_both_change_counts_once(archive, move):
    move("in/cat", "in/pets")
    done = archive.index("in", labels={"pets/0.png": "cat", "pets/1.png": "Tom"}).ingested
    assert [labels(archive)[f"in/pets/{n}.png"] for n in range(3)] == ["cat", "Tom", "pets"]
    assert (done.moved, done.relabelled) == (3, 2)


@pytest.mark.parametrize("name", ["a.h5", "a.dat"])
def test_an_array_is_not_taken_for_another_in_its_file(archive, name):
    os.mkdir("cubes")
    with h5py.File(f"cubes/{name}", "w") as file:
        file["left/x"], file["right/x"] = pictures(3, 1), pictures(3, 2)
    archive.ingest(f"cubes/{name}#left/x")
    os.rename("cubes", "there")
    assert archive.ingest(f"there/{name}#right/x").added == 3
    assert archive.ingest(f"there/{name}#left/x").moved == 3
    for key, seed in (("left", 1), ("right", 2)):
        stored = [held(archive)[f"there/{name}#{key}/x#{row}"][1] for row in range(3)]
        assert b"".join(stored) == pictures(3, seed).tobytes()
    save("there/0.png", pictures(1, 3)[0])
    assert archive.index("there/*.png", prune=True).ingested.removed == 0


def test_a_disk_that_is_mounted_elsewhere_has_moved(archive):
    os.rename("in", "elsewhere")
    os.mkdir("in")
    assert_only_moves(archive, "elsewhere", 6)


def test_a_rerun_or_another_writer_finishes_a_move(archive, small_commits, monkeypatch):
    by_copy("in", "out")
    before, publish, calls = fitted(archive), run.publish, []

    def interfering(*arguments, **keywords):
        calls.append(None)
        if len(calls) == 2:
            raise KeyboardInterrupt
        if len(calls) == 3:
            assert streampca.Archive("s.zarr", workers=1).ingest("out").moved == 4
        return publish(*arguments, **keywords)

    monkeypatch.setattr(run, "publish", interfering)
    with pytest.raises(KeyboardInterrupt):
        archive.index("out")
    done = archive.index("out").ingested
    assert (done.moved, done.added, done.unchanged) == (0, 0, 6)
    assert fitted(archive) == before
    assert_as_new(archive, "out")


def test_missing_files_are_counted_under_the_folders_given(archive):
    os.unlink(NAMES[0])
    assert archive.index("in/dog").ingested.missing == 0
    done = archive.index("in").ingested
    assert (done.missing, done.first_missing) == (1, f"{Path.cwd()}/{NAMES[0]}")
    done = archive.index("in", prune=True).ingested
    assert (done.missing, done.removed) == (0, 1)


def test_watch_tells_of_a_move(archive):
    os.rename(NAMES[0], "in/dog/new.png")
    assert next(archive.watch("in", settle_s=0)).ingested.moved == 1


@pytest.mark.parametrize("store", ["plain", "compressed"])
def test_a_store_of_format_1_follows_a_move(tmp_path, store):
    from tests.store.test_frozen import SOURCES

    shutil.unpack_archive(Path(__file__).parents[1] / "store/format1.zip", tmp_path)
    stacks, memory = np.load(tmp_path / "images.npz"), fsspec.filesystem("memory")
    assert not memory.exists(f"{SOURCES}/first.npy")
    with memory.open(renamed := f"{SOURCES}/renamed.npy", "wb") as file:
        np.save(file, stacks["first"])
    archive = streampca.open(tmp_path / store)
    done = archive.ingest(renamed)
    memory.rm(renamed)
    assert (done.moved, done.added) == (28, 2)  # Two had been removed.


def test_move_rebases_names_and_the_next_index_adds_nothing(archive):
    np.save("in/linked.npy", pictures(4, 1))
    save("in/mask.png", np.tri(6, 9, dtype=np.uint8) * 255)
    archive.index("in/linked.npy", link=True, mask="in/mask.png")
    before, names, version = fitted(archive), list(held(archive)), archive.history()[-1].version
    by_copy("in", "out")
    assert archive.move("in/", "out") == 10
    assert list(held(archive)) == [name.replace("in/", "out/") for name in names]
    assert archive.index("out").ingested.unchanged == 10
    assert fitted(archive) == before
    archive.rollback(version)
    assert [one.name for one in archive.catalogue()] == [f"{Path.cwd()}/{n}" for n in names]


def test_move_takes_files_urls_and_other_systems_paths(archive):
    assert archive.move("in/cat/0.png", "in/dog/7.png") == 1
    assert archive.move("in/dog", "https://me:secret@127.0.0.1/pets/") == 4
    assert labels(archive)["https://127.0.0.1/pets/7.png"] == "pets"
    assert archive.move("https://127.0.0.1/pets", "in/cat/dogs") == 4
    assert archive.move("in/cat", "in/cat/dogs") == 6  # Onto names that it frees.
    assert len(held(archive)) == 6


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("in/ca", "x", "No image"),
        ("in/cat", "in/dog", "holds .* already"),
        ("in", "in/", "already"),
        ("in/cat/0.png", "in/dog", "is a folder"),
        ("", "x", "empty"),
    ],
)
def test_a_move_that_is_refused_changes_nothing(archive, old, new, cause):
    version = archive.snapshot().commit.version
    with pytest.raises(InputError, match=cause):
        archive.move(old, new)
    assert archive.snapshot().commit.version == version


def test_relabelling_needs_no_sources_and_counts(archive):
    assert (
        archive.index("in", labels={"cat/0.png": "x", "cat/1.png": "cat"}).ingested.relabelled == 1
    )
    shutil.rmtree("in")
    before = fitted(archive)
    assert archive.index(labels={"cat/0.png": "x", "dog/2.png": "y"}).ingested.relabelled == 1
    assert list(labels(archive).values()) == ["x", "cat", "cat", "dog", "dog", "y"]
    assert fitted(archive) == before
    for wrong, cause in (({"0.png": "x"}, "could be"), (["a"], "1 labels for 6"), (None, "source")):
        with pytest.raises(InputError, match=cause):
            archive.ingest(labels=wrong)
