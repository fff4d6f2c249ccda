import io
import os
import sys

import numpy as np
import pytest

from streampca.errors import InputError
from streampca.sources import Listing
from tests.sources.helpers import noise, put, take

NAMES = ["a b/é#1.png", "a-b.png", "a.png", "a/[1].PNG", "a/b/c.png", "a0.png"]


@pytest.fixture
def tree(tmp_path):
    for number, name in enumerate(NAMES):
        put(tmp_path / "x" / name, noise(4, 5, seed=number))
    return tmp_path / "x"


def listed(sources, root, **settings):
    return [part.name.removeprefix(f"{root}/") for part in Listing(sources, **settings)]


def test_files_come_in_order_of_full_name_with_folder_labels(tree):
    taken = take(tree)
    assert taken.names == sorted(f"{tree}/{name}" for name in NAMES)
    assert taken.labels == ["a b", "x", "x", "a", "b", "x"]
    assert np.array_equal(taken.pixels, [noise(4, 5, seed=seed) for seed in range(6)])


def test_odd_names_can_be_given_directly(tree):
    raw = put(tree / os.fsdecode(b"\xff\xfe.png"), noise(4, 5))
    bare = put(tree / "scan", noise(4, 5))
    for path in (tree / NAMES[0], tree / NAMES[3], raw, bare):
        assert take(str(path)).names == [str(path)]
    assert str(raw) in take(tree).names


def test_clutter_is_ignored_and_counted(tree):
    for name in (".DS_Store", "._a.png", "Thumbs.db", "notes.txt", "__MACOSX/a.png", "png"):
        put(tree / name, b"junk")
    put(tree / "ours" / "hits.png", noise(4, 5))
    put(tree / "theirs" / "zarr.json", b'{"attributes": {"streampca": {}}}')
    np.save(tree / "labels.npy", np.arange(6))
    (tree / "a" / "loop").symlink_to(tree)
    (tree / "up").symlink_to(tree.parent)
    os.mkfifo(tree / "pipe.png")
    listing = Listing(tree, exclude=str(tree / "ours"))
    for _ in range(2):
        assert [part.name for part in listing] == [f"{tree}/{name}" for name in NAMES]
        assert listing.ignored == 12
    assert listing.roots == [str(tree)]
    everything = sorted(set(tree.iterdir()) - {tree / "up", tree / "pipe.png"})
    assert sorted(listed(everything, tree, exclude=str(tree / "ours"))) == NAMES


def test_no_spelling_lists_a_file_twice(tree, monkeypatch):
    monkeypatch.chdir(tree)
    (tree.parent / "link").symlink_to(tree)
    spellings = ["a.png", "a", "*.png", ".", "../link/", f"file://{tree}/a/..", "../link/a0.png"]
    for sources in (spellings, spellings[::-1]):
        assert sorted(listed(sources, tree)) == NAMES


def test_a_linked_folder_is_listed_under_its_real_name(tree, tmp_path):
    (tmp_path / "view").mkdir()
    for name in ("one", "two"):
        (tmp_path / "view" / name).symlink_to(tree / "a")
    assert listed(tmp_path / "view", tree) == NAMES[3:5]


@pytest.mark.parametrize(
    ("pattern", "places"),
    [
        ("*.png", [1, 2, 5]),
        ("**/*.png", [0, 1, 2, 4, 5]),
        ("a/**", [3, 4]),
        ("a?/../a[0-9].png", []),
        ("*/*/c.png", [4]),
        ("a[0-9].png", [5]),
        ("a*", range(6)),
    ],
)
def test_patterns(tree, pattern, places):
    if not places:
        with pytest.raises(InputError, match="No images"):
            listed(f"{tree}/{pattern}", tree)
    else:
        assert listed(f"{tree}/{pattern}", tree) == [NAMES[place] for place in places]


@pytest.mark.parametrize("separator", ["\n", "\r\n", "\0"])
def test_paths_on_standard_input(tree, monkeypatch, separator):
    paths = [f"{tree}/{name}" for name in (NAMES[3], NAMES[0], "gone.png", NAMES[3])]
    text = separator.join([*paths, ""])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    taken = take("-")
    assert taken.names == paths[:2]
    assert taken.skipped == {paths[2]: "the file is missing"}


def test_stamps_follow_size_and_time(tree):
    def stamps():
        return [part.stamp for part in Listing(tree)]

    before = stamps()
    assert before == stamps() == [next(iter(Listing(tree / name))).stamp for name in NAMES]
    status = (tree / NAMES[0]).stat()
    put(tree / NAMES[0], noise(9, 9))
    os.utime(tree / NAMES[0], ns=(0, status.st_mtime_ns))
    os.utime(tree / NAMES[1], ns=(0, 5))
    assert [a != b for a, b in zip(before, stamps(), strict=True)] == [True] * 2 + [False] * 4


def test_nothing_to_read_is_one_line(tmp_path):
    put(tmp_path / "store" / "zarr.json", b'{"attributes": {"streampca": {}}}')
    cases = [
        (tmp_path / "gone", "gone does not exist"),
        ("", "does not exist"),
        (put(tmp_path / "notes" / "a.txt", b"a").parent, "No images were found"),
        (put(tmp_path / "bad" / "a.png", b"a").parent, "not an image"),
        (tmp_path / "store", "streampca merge"),
        ([], "No source"),
        (3, "not int"),
    ]
    for source, cause in cases:
        with pytest.raises(InputError, match=cause) as caught:
            take(source)
        assert "\n" not in str(caught.value)
