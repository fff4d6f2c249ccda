import numpy as np
import pytest

import streampca
from streampca.errors import StoreError
from streampca.store import retention
from tests.store import kit

pytestmark = pytest.mark.usefixtures("no_fsync")


def test_a_rollback_is_a_commit_that_can_be_undone(tmp_path):
    archive, first = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    second = first | kit.save(tmp_path / "b.npy", kit.images(9, 1))
    archive.index(tmp_path / "b.npy")
    assert archive.rollback(3) == 6
    kit.assert_whole(archive, first)
    assert archive.rollback(5) == 7
    kit.assert_whole(archive, second)
    assert [(v.version, v.command, v.summary["n_images"]) for v in archive.history()] == [
        (1, "create", 0),
        (2, "ingest", 60),
        (3, "fit", 60),
        (4, "ingest", 69),
        (5, "update", 69),
        (6, "rollback", 60),
        (7, "rollback", 69),
    ]
    assert archive.history(2) == archive.history()[-2:]
    for version in (-1, 0, 8):
        with pytest.raises(StoreError, match="does not exist"):
            archive.rollback(version)


def test_an_earlier_version_answers_as_it_did_and_is_read_only(tmp_path):
    archive, expected = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    query = kit.images(1, 1)
    before = archive.match(query, space="subspace"), archive.project(query)[0].code
    archive.index(kit.images(200, 1), 6)
    old = streampca.open(tmp_path / "store", version=3)
    assert old.match(query, space="subspace") == before[0]
    np.testing.assert_array_equal(old.project(query)[0].code, before[1])
    kit.assert_matches(old, expected, query)
    with pytest.raises(StoreError, match="read-only"):
        old.update()
    assert archive.compact().versions_given_up == [1, 2, 3, 4, 5]
    with pytest.raises(StoreError, match="no longer kept"):
        old.match(query)
    assert [version.kept for version in archive.history()] == [False] * 5 + [True]


def test_a_removal_can_be_undone_long_after_and_old_versions_leave_nothing_behind(tmp_path):
    archive, expected = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    archive.remove(f"{tmp_path}/a.npy#1?")
    for seed in range(1, 2 * retention.RECENT):
        archive.ingest(kit.images(1, seed))
    with pytest.raises(StoreError, match="no longer kept"):
        archive.rollback(5)
    assert kit.orphans(archive) == set()
    archive.rollback(3)
    kit.assert_whole(archive, expected)


@pytest.mark.parametrize("integer", [np.int64, np.uint8])
def test_a_version_may_be_a_numpy_integer(tmp_path, integer):
    archive, expected = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    archive.remove(f"{tmp_path}/a.npy#1")
    assert len(streampca.open(tmp_path / "store", version=integer(3))) == 60
    assert archive.rollback(integer(3)) == 5
    kit.assert_whole(archive, expected)
    assert [version.version for version in archive.history(integer(200))] == [1, 2, 3, 4, 5]
