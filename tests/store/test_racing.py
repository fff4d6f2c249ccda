"""Writers, readers and compaction at the same time."""

import time

import numpy as np
import pytest

import streampca
from streampca.errors import ConflictError
from streampca.ingest import run
from streampca.maintenance import reclaiming
from streampca.store import rewrite
from streampca.store.chunks import write_array
from streampca.store.log import Store
from tests.store import crashing, kit


@pytest.mark.parametrize(("back_end", "n_files"), [("disk", 4), ("s3", 2)])
def test_four_writers_with_a_reader_and_a_compaction(request, tmp_path, back_end, n_files):
    store, options = tmp_path / "store", None
    if back_end == "s3":
        s3 = request.getfixturevalue("s3")
        store, options = f"{s3.url}/store", s3.options
    files = [[tmp_path / f"{writer}-{n}.npy" for n in range(n_files)] for writer in range(4)]
    every = kit.save(tmp_path / "common.npy", kit.images(10, 0))
    for seed, file in enumerate(np.ravel(files), 1):
        every |= kit.save(file, kit.images(8, seed))
    context = kit.processes()
    barrier = context.Barrier(4)
    jobs = [(store, options, own, tmp_path / "common.npy", barrier) for own in files]
    writers = [context.Process(target=crashing.write, args=job, daemon=True) for job in jobs]
    for writer in writers:
        writer.start()
    archive, seen = streampca.Archive(store, storage_options=options, workers=1), set()
    lasting = [name for name in every if name.endswith("#1")]
    queries = np.array([every[name] for name in lasting])
    while any(writer.is_alive() for writer in writers):
        time.sleep(0.1 if back_end == "disk" else 1)
        if archive.store.exists() and len(archive):
            best = [result.matches[0] for result in archive.match(queries, 1)]
            for query, match in zip(queries.astype(float), best, strict=True):
                assert match.distance == np.square(query - every[match.name]).sum()
            found = {match.name for match in best if match.distance == 0}
            if found != seen:
                assert found > seen
                # On the slow test server, work that is cleared again and again takes too long.
                archive.compact(grace_s=0 if back_end == "disk" else 3600)
            seen = found
    assert [writer.exitcode for writer in writers] == [0] * 4
    removed = {f"{file}#0" for own in files for file in own[1::2]}
    archive.update()
    kit.assert_whole(archive, {name: every[name] for name in every if name not in removed})


def interrupted_by(monkeypatch, archive, rival, times=1):
    """Let `rival` run just before each of the archive's next commits is published."""
    storage, left = archive.store.storage, iter(range(times))
    create = storage.create

    def late(key, data):
        if (number := next(left, None)) is not None:
            rival(number)
        create(key, data)

    monkeypatch.setattr(storage, "create", late)


ACTIONS = ["ingest", "replace", "remove", "fit", "update", "merge", "compact"]


def act(action, archive, root, expected, seed):
    """Changes that give the same images in either order."""
    if action in ("ingest", "replace"):
        file = root / f"{'new' if action == 'ingest' else 'old'}{seed}.npy"
        expected |= kit.save(file, kit.images(5, 10 + seed))
        archive.ingest(file)
    elif action == "remove":
        del expected[str(root / f"a.npy#{seed}")]
        archive.remove(str(root / f"a.npy#{seed}"))
    elif action == "merge":
        other, images = kit.indexed(root / f"other{seed}", root / f"o{seed}.npy", 12, 20 + seed)
        expected |= images
        archive.merge(other)
    elif action == "compact":
        archive.compact(grace_s=0)
    else:
        getattr(archive, action)()


@pytest.mark.parametrize("winner", ACTIONS)
@pytest.mark.parametrize("loser", ACTIONS)
def test_the_loser_of_a_race_loses_nothing(tmp_path, monkeypatch, no_fsync, loser, winner):
    archive, expected = kit.indexed(tmp_path / "store", tmp_path / "a.npy", 30)
    archive.remove(expected.popitem()[0])
    archive.update()
    for seed in (1, 2):
        expected |= kit.save(tmp_path / f"old{seed}.npy", kit.images(5, seed))
        archive.ingest(tmp_path / f"old{seed}.npy")
    rival = streampca.open(tmp_path / "store", workers=1)
    interrupted_by(monkeypatch, archive, lambda _: act(winner, rival, tmp_path, expected, 2))
    act(loser, archive, tmp_path, expected, 1)
    rival.update()
    kit.assert_whole(rival, expected)


@pytest.mark.parametrize("command", ["compact", "merge"])
def test_long_work_is_not_redone_after_each_lost_race(tmp_path, monkeypatch, no_fsync, command):
    archive, expected = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    other, theirs = kit.indexed(tmp_path / "other", tmp_path / "o.npy", seed=1)
    archive.remove(expected.popitem()[0])
    archive.update()
    rival, written = Store(tmp_path / "store"), []

    def touch(number):
        rival.commit(
            "touch", lambda change: change.set(target=change.base.target | {"seed": number + 1})
        )

    interrupted_by(monkeypatch, archive, touch, times=10)
    with crashing.listening(lambda kind, path: kind == "open" and written.append(path)):
        archive.compact() if command == "compact" else archive.merge(other)
    assert len([path for path in written if "/images/" in path and "/c." in path]) == 1
    kit.assert_whole(archive, expected | (theirs if command == "merge" else {}))


def test_arrays_that_a_compaction_may_have_cleared_are_never_committed(tmp_path):
    archive, _ = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    ref = write_array(archive.store.storage, "catalogue", np.array([3]))
    assert archive.compact().orphans_spared == 1
    time.sleep(0.002)
    assert archive.compact(grace_s=0).orphans_deleted == 1
    with pytest.raises(ConflictError, match="run the command again"):
        archive.store.commit("remove", lambda transaction: transaction.set(removed=ref))


def test_new_images_that_were_cleared_are_not_joined_as_none(tmp_path, monkeypatch, no_fsync):
    archive, expected = kit.indexed(tmp_path / "store", tmp_path / "0.npy", 8)
    for seed in range(1, rewrite._LEAST_JOINED):
        expected |= kit.save(tmp_path / f"{seed}.npy", kit.images(8, seed))
    archive.ingest(tmp_path / "1.npy")
    archive.ingest(tmp_path / "2.npy")
    rivals, publish = [streampca.open(tmp_path / "store", workers=1)], run.publish

    def late(*arguments, **options):
        if rivals:
            rivals.pop().compact(grace_s=0)
        return publish(*arguments, **options)

    monkeypatch.setattr(run, "publish", late)
    monkeypatch.setattr(reclaiming, "joined", lambda _: [])  # As if it had begun before them.
    archive.index(tmp_path / "3.npy")
    kit.assert_whole(archive, expected)
