"""One tar, zip or TIFF that several workers read gives what one worker gives."""

import io

import numpy as np
import pytest
import tifffile

import streampca
from streampca.errors import InputError
from streampca.ingest import batches, plan, run
from streampca.recipe import Recipe
from streampca.sources import Ignored, Listing, Rows, into_pieces, read
from tests.ingest.helpers import contents, counts, pictures
from tests.ingest.interrupting import interrupt
from tests.sources.helpers import encoded, pack

pytestmark = pytest.mark.usefixtures("no_fsync")

IMAGES = pictures(200)
FILES = [encoded(image) for image in IMAGES]
KINDS = ["a.tar", "a.tar.gz", "a.zip", "a.tif"]


def write(path, numbers):
    """A file of these IMAGES, whose members are named by their places."""
    if path.suffix == ".tif":
        tifffile.imwrite(path, IMAGES[list(numbers)], compression="zlib")
        return path
    return pack(path, {f"{place:03}.png": FILES[number] for place, number in enumerate(numbers)})


def outcome(parts):
    found, n_ignored = [], 0
    for item in read(parts, Recipe((6, 9), "uint8")):
        if isinstance(item, Ignored):
            n_ignored += item.count
        elif isinstance(item, Rows):  # How the images are grouped in runs does not matter.
            images = zip(item.names(), item.pixels, strict=True)
            found += [([name], item.label, pixels.tobytes()) for name, pixels in images]
        else:
            found.append(item[1:])
    return found, n_ignored


def assert_pieces_give_the_whole(path):
    (part,) = Listing(path)
    whole = outcome([part])
    for n_pieces in (3, 50):
        pieces = list(into_pieces(part, n_pieces, n_pieces))
        assert len(pieces) > 1
        assert outcome(pieces) == whole
    return whole


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """It cuts even a small file, and commits each piece."""
    monkeypatch.setattr(batches, "_LEAST_TASK_S", 0)
    monkeypatch.setattr(run, "COMMIT_EVERY_S", 0)
    return streampca.Archive(tmp_path / "store.zarr", workers=3)


@pytest.mark.parametrize("name", KINDS[:3])
def test_no_cut_parts_an_image_from_its_label(tmp_path, name):
    stack = io.BytesIO()
    tifffile.imwrite(stack, IMAGES[:2])
    members, labels = {"._a.png": b"", "bad.png": b"junk", "d/two.tif": stack.getvalue()}, ["d"] * 2
    for n in range(10):
        members |= {f"{n}.a.png": FILES[n], f"{n}.cls": b"s%d" % n, f"{n}.b.png": FILES[n]}
        members[f"{n}.json"] = b"{}"
        labels += [f"s{n}"] * 2
    for n in range(50):  # Series under one key, with the label after or before each image.
        members |= {f"cat.{n}.png": FILES[n], f"cat.{n}.cls": b"%d" % n}
    for n in range(50):
        members |= {f"dog.{n}.cls": b"%d" % n, f"dog.{n}.png": FILES[n]}
    found, n_ignored = assert_pieces_give_the_whole(pack(tmp_path / name, members))
    assert [label for _, label, _ in found[1:]] == [*labels, *map(str, [*range(50)] * 2)]
    assert n_ignored == 11


def test_a_damaged_label_costs_only_its_own_image(tmp_path):
    members = {}
    for n in range(9):
        members |= {f"{n}.png": FILES[n], f"{n}.cls": b"label %d" % n}
    data = bytearray(pack(path := tmp_path / "a.zip", members).read_bytes())
    data[data.index(b"3.cls") + 7] ^= 1
    path.write_bytes(data)
    found, _ = assert_pieces_give_the_whole(path)
    name, reason, _ = found.pop(3)
    assert name == f"{path}#3.png"
    assert reason.startswith("its label 3.cls cannot be read")
    assert [label for _, label, _ in found] == [f"label {n}" for n in range(9) if n != 3]


def test_a_series_under_one_key_is_cut(tmp_path):
    members = {f"cat.{number}.png": data for number, data in enumerate(FILES)}
    assert_pieces_give_the_whole(pack(tmp_path / "a.tar", members))


def test_a_tiff_keeps_its_page_numbers(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        for image in IMAGES[:9]:
            file.write(image, compression="lzw")
            file.write(image[:3], subfiletype=1)
        for side in (64, 32, 16):  # A pyramid whose levels are neither flagged nor tiled.
            file.write(np.zeros((side, side), np.uint8), tile=(16, 16) if side == 64 else None)
    found, _ = assert_pieces_give_the_whole(path)
    assert [names for names, _, _ in found] == [[f"{path}#{n}"] for n in range(0, 20, 2)]
    tifffile.imwrite(path, IMAGES[:20], imagej=True, truncate=True)
    found, _ = assert_pieces_give_the_whole(path)
    assert b"".join(pixels for _, _, pixels in found) == IMAGES[:20].tobytes()


@pytest.mark.parametrize("name", KINDS)
def test_a_file_that_stays_changes_and_shrinks(tmp_path, archive, name):
    path = write(tmp_path / name, range(30))
    assert counts(archive.ingest(path)) == (30, 0, 0, 0)
    assert archive.info().version >= 4  # Its creation, and a commit for each piece.
    np.testing.assert_array_equal(archive.images.compute(), IMAGES[:30])
    assert counts(archive.ingest(path, accept=pytest.fail)) == (0, 30, 0, 0)
    write(path, numbers := [*range(15), 99, *range(16, 24)])
    assert counts(archive.ingest(path)) == (0, 23, 1, 6)
    stored = {name: pixels for name, (_, pixels) in contents(archive).items()}
    names = (f"{path}#{n}" if name == "a.tif" else f"{path}#{n:03}.png" for n in range(24))
    assert stored == dict(zip(names, (IMAGES[n].tobytes() for n in numbers), strict=True))
    assert counts(archive.ingest(path, accept=pytest.fail)) == (0, 24, 0, 0)


@pytest.mark.parametrize("n_commits", [1, 2])
@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_an_interrupted_file_is_finished(tmp_path, archive, name, n_commits):
    interrupt(archive, path := write(tmp_path / name, range(60)), n_commits)
    assert 0 < (n_done := len(archive)) < 60
    assert counts(archive.ingest(path)) == (60 - n_done, n_done, 0, 0)
    np.testing.assert_array_equal(archive.images.compute(), IMAGES[:60])
    assert archive.ingest(path, accept=pytest.fail).unchanged == 60


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
@pytest.mark.parametrize("damage", ["member", "cut short"])
def test_damage_is_listed_as_one_worker_lists_it_each_time(tmp_path, archive, name, damage):
    members = {f"{n}.png": b"junk" if (n, damage) == (3, "member") else FILES[n] for n in range(90)}
    path = pack(tmp_path / name, {"notes.txt": b"", **members})
    if damage == "cut short":
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    alone = streampca.Archive(tmp_path / "alone.zarr", workers=1)
    expected = alone.ingest(path)
    assert expected.skipped
    for _ in range(2):
        done = archive.ingest(path)
        assert (done.skipped, done.ignored) == (expected.skipped, expected.ignored)
    assert list(contents(archive).items()) == list(contents(alone).items())


@pytest.mark.parametrize("name", KINDS[:3])
@pytest.mark.parametrize("place", [1, 29])
def test_the_last_image_of_a_name_stands_on_every_run(tmp_path, archive, name, place):
    members = {"./000.png" if n == place else f"{n:03}.png": FILES[n] for n in range(30)}
    path = pack(tmp_path / name, members)
    for _ in range(2):
        archive.ingest(path)
        assert len(archive) == 29
        assert contents(archive)[f"{path}#000.png"][1] == IMAGES[place].tobytes()


def test_patches_of_a_touched_stack_are_not_stored_again(tmp_path, archive):
    path = write(tmp_path / "a.tif", range(12))
    assert archive.ingest(path, patches=(3, 3)).added == 72
    path.write_bytes(path.read_bytes() + b"\0")
    assert counts(archive.ingest(path)) == (0, 72, 0, 0)
    assert archive.ingest(path, accept=pytest.fail).unchanged == 72


@pytest.mark.parametrize("place", ["processes", "cluster"])
def test_pieces_travel_to_other_processes(tmp_path, archive, monkeypatch, request, place):
    monkeypatch.setattr(plan, "_PROCESSES_FROM_S", 0)
    if place == "cluster":
        address = request.getfixturevalue("cluster").scheduler_address
        archive = streampca.Archive(tmp_path / "store.zarr", scheduler=address)
    paths = [write(tmp_path / name, range(n)) for name, n in (("a.tar", 20), ("a.zip", 100))]
    assert archive.ingest(paths).added == 120
    assert archive.info().version >= 4
    np.testing.assert_array_equal(archive.images.compute(), [*IMAGES[:20], *IMAGES[:100]])
    assert archive.ingest(paths, accept=pytest.fail).unchanged == 120


def test_an_npz_is_not_cut_like_the_zip_that_it_is(tmp_path, archive):
    np.savez(path := tmp_path / "a.npz", x=IMAGES, y=np.arange(200))
    assert counts(archive.ingest(path)) == (200, 0, 0, 0)
    assert archive.ingest(path, accept=pytest.fail).unchanged == 200


@pytest.mark.parametrize("n_labels", [10, 14])
def test_a_stack_needs_one_label_for_each_page(tmp_path, archive, n_labels):
    path = write(tmp_path / "a.tif", range(12))
    with pytest.raises(InputError, match=f"{n_labels} labels for 12 images"):
        archive.ingest(path, labels=list(range(n_labels)))
    assert archive.ingest(path, labels=list(range(12))).added == 12
    assert [image.label for image in archive.catalogue()] == list(map(str, range(12)))


def test_a_table_is_checked_against_every_piece(tmp_path, archive):
    path = pack(tmp_path / "a.tar", {f"{n // 15}/{n % 15}.png": FILES[n] for n in range(30)})
    with pytest.raises(InputError, match="Give more of each path"):
        archive.ingest(path, labels={"1.png": "cat"})
    assert archive.ingest(path, labels={"1/14.png": "cat"}).added == 30
    assert [image.label for image in archive.catalogue()] == ["0"] * 15 + ["1"] * 14 + ["cat"]
    assert archive.ingest(path, accept=pytest.fail).unchanged == 30
