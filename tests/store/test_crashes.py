"""A command may stop at any moment: the store stays whole, and the same command finishes."""

import contextlib
import errno
import itertools
import os
import random
import shutil
import time
from pathlib import Path

import pytest

import streampca
from streampca.errors import StoreError
from tests.store import crashing, kit


class Scene:
    """A store with history, removed images and small segments, and work waiting for it."""

    def __init__(self, root):
        self.root, self.store, self.folder = root, root / "store", root / "in"
        archive, self.before = kit.indexed(self.store, self.folder / "a.npy", 30)
        for name in "bc":
            self.before |= kit.save(self.folder / f"{name}.npy", kit.images(4, ord(name)))
            archive.ingest(self.folder)
        archive.remove(self.before.popitem()[0])
        kit.indexed(root / "other", root / "o.npy", 20, seed=7)
        kit.save(self.folder / "b.npy", kit.images(5, 8))
        kit.save(self.folder / "d.npy", kit.images(6, 9))
        (self.folder / "c.npy").unlink()

    def prepare(self, command):
        if command in ("index anew", "merge anew"):
            shutil.rmtree(self.store)
        if command == "repair":
            ref = streampca.open(self.store).snapshot().segments[0].images
            os.truncate(self.store / ref.key(0), 1000)

    def run(self, command, store):
        archive = streampca.Archive(store, workers=1)
        match command.removesuffix(" anew"):
            case "index":
                archive.index(self.folder, 4, prune=True)
            case "fit":
                archive.fit(3)
            case "update":
                archive.update(forget=0.5)
            case "remove" if str(self.folder / "a.npy#3") in kit.contents(archive):
                archive.remove(str(self.folder / "a.npy#3"))
            case "merge":
                archive.merge(self.root / "other")
            case "rollback":
                archive.rollback(3)
            case "compact":
                archive.compact(grace_s=0)
            case "repair":
                archive.verify(repair=True)
        return archive


COMMANDS = ["index anew", "index", "fit", "update", "remove", "merge", "merge anew", "rollback"]
COMMANDS += ["compact", "repair"]


def outcome(archive):
    """What a rerun must reproduce."""
    assert archive.verify().problems == []
    names = {name: pixels.tobytes() for name, pixels in kit.contents(archive).items()}
    model = archive.model
    figures = [*model.mean, model.total_variance, *model.explained_variance]
    return (names, archive.info().n_pending, model.n_images), figures


def check_recovery(scene, command, store, wanted):
    archive = streampca.Archive(store, workers=1)
    if archive.store.exists() and command != "repair":
        assert archive.verify().problems == []
    exact, figures = outcome(scene.run(command, store))
    assert exact == wanted[0]
    assert figures == pytest.approx(wanted[1], rel=1e-4)
    shutil.rmtree(store)  # Far quicker now than once it has reached the disk.


def _copy(source, target):
    if source.exists():  # Files are never changed in place, so links will do.
        shutil.copytree(source, target, copy_function=os.link)
    return target


@pytest.fixture
def scene(tmp_path, no_fsync):
    return Scene(tmp_path)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_kill_before_each_operation(scene, command):
    """A copy of the store from before an operation is just what a kill there would leave."""
    scene.prepare(command)
    stops = []

    def stop_here(kind, path):
        if kind != "read":
            stops.append(_copy(scene.store, scene.root / f"stop{len(stops)}"))

    with crashing.listening(stop_here):
        archive = scene.run(command, scene.store)
    wanted = outcome(archive)
    assert len(stops) >= 5
    for store in stops:
        check_recovery(scene, command, store, wanted)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_disk_that_fills_up(scene, command):
    """From some operation on, new files are cut short and the write fails. Deleting still works."""
    scene.prepare(command)
    writes = []
    reference = _copy(scene.store, scene.root / "reference")
    with crashing.listening(lambda kind, _: kind in ("open", "os.link") and writes.append(kind)):
        scene.run(command, reference)
    wanted = outcome(streampca.open(reference))
    # Every step of each commit, and a few of the many alike before them.
    links = [number for number, kind in enumerate(writes) if kind == "os.link"]
    for room in sorted({*range(0, len(writes), 9), *(n + d for n in links for d in (-1, 0, 1))}):
        store, count = _copy(scene.store, scene.root / f"full{room}"), itertools.count()

        def fill(kind, path, count=count, room=room):
            if kind in ("open", "os.link") and next(count) >= room:
                if kind == "open":
                    Path(path).write_bytes(b"cut")
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        message = "is full"
        with crashing.listening(fill):
            try:
                scene.run(command, store)
            except StoreError as error:
                message = str(error)
        assert "No space left on device" in message or "is full" in message
        check_recovery(scene, command, store, wanted)


def test_ctrl_c_around_the_commit(scene):
    """Unlike a kill, it runs the clean-up code, which must spare what was committed."""
    wanted = outcome(scene.run("index", _copy(scene.store, scene.root / "reference")))
    for kind, nth in itertools.product(("os.link", "os.remove", "os.rename"), range(2)):
        store, count = _copy(scene.store, scene.root / f"{kind}{nth}"), itertools.count()

        def interrupt(heard, _, kind=kind, nth=nth, count=count):
            if heard == kind and next(count) == nth:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt), crashing.listening(interrupt):
            scene.run("index", store)
        check_recovery(scene, "index", store, wanted)


def test_sigkill_at_random_times(tmp_path):
    folder, store, expected = tmp_path / "in", tmp_path / "store", {}
    for number in range(4):
        expected |= kit.save(folder / f"{number}.npy", kit.images(30, number))
    context, rng = kit.processes(), random.Random(0)
    for _ in range(8):
        started = context.Event()
        arguments = (store, folder, folder / "1.npy", started)
        process = context.Process(target=crashing.keep_busy, args=arguments)
        process.start()
        try:
            assert started.wait(60)
            time.sleep(rng.uniform(0, 0.6))
        finally:
            process.kill()
            process.join()
        assert process.exitcode == (-15 if os.name == "nt" else -9)
        archive = streampca.open(store)
        assert archive.verify().problems == []
        assert all((expected[name] == image).all() for name, image in kit.contents(archive).items())
    archive.index(folder, 4)
    archive.compact(grace_s=0)
    kit.assert_whole(archive, expected)
    assert kit.orphans(archive) == set()


@pytest.mark.skipif(os.name == "nt", reason="Windows syncs no folder")
def test_everything_is_on_the_disk_before_a_commit_names_it(tmp_path, monkeypatch):
    """What a power cut needs: each new file, and the folders that lead to it, were synced."""
    store, synced, early = tmp_path / "store", set(), []
    kit.save(tmp_path / "a.npy", kit.images(20, 0))
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))

    def check(kind, path):
        if kind == "os.link":
            files = [Path(path), *store.glob("*/*/c.*"), *store.glob("*/*/zarr.json")]
            needed = {*files, *(folder for file in files[1:] for folder in file.parents[:3])}
            early.append([one for one in needed if one.stat().st_ino not in synced])
        elif kind == "os.remove":  # Its inode may be used again.
            with contextlib.suppress(FileNotFoundError):
                synced.discard(os.stat(path).st_ino)

    with crashing.listening(check):
        streampca.Archive(store, workers=1).index(tmp_path / "a.npy", 3)
    assert early == [[]] * 4
