import contextlib
import io
import os
import queue
import sys
import threading
import time
import types
import zipfile

import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

import streampca
from streampca.errors import InputError
from tests.store import kit

SETTLE_S = 0.2


def png(seed):
    buffer = io.BytesIO()
    Image.fromarray(kit.images(1, seed)[0]).save(buffer, "png")
    return buffer.getvalue()


@contextlib.contextmanager
def watching(archive, folder, settle_s=SETTLE_S, **options):
    """Gives a function that waits until the batches' `field` adds up to `count`."""
    batches, stop = queue.Queue(), threading.Event()

    def run():
        try:
            for indexed in archive.watch(folder, settle_s=settle_s, stop=stop, k=2, **options):
                batches.put(indexed.ingested)
        except Exception as error:
            batches.put(error)

    def wait_for(field, count):
        seen = []
        while sum(getattr(batch, field) for batch in seen) < count:
            seen.append(batches.get(timeout=60))
            if isinstance(seen[-1], Exception):
                raise seen[-1]
        return seen

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield wait_for
    finally:
        stop.set()
        thread.join()
    assert batches.empty()


def test_files_are_taken_in_batches_as_they_come_change_and_go(tmp_path):
    archive = streampca.Archive(tmp_path / "store.zarr", workers=1)  # Inside the watched folder.
    (tmp_path / "0.png").write_bytes(png(0))
    with watching(archive, tmp_path, prune=True) as wait_for:
        wait_for("added", 1)
        (tmp_path / "new").mkdir()
        for seed in range(1, 21):
            (tmp_path / "new" / f"{seed}.png").write_bytes(png(seed))
        assert len(wait_for("added", 20)) < 10
        (tmp_path / "new" / "1.png").write_bytes(png(99))
        wait_for("replaced", 1)
        (tmp_path / "0.png").unlink()
        wait_for("removed", 1)
    files = tmp_path.glob("new/*")
    kit.assert_whole(archive, {str(file): np.array(Image.open(file)) for file in files})


def test_a_file_that_is_still_open_waits_however_long_its_writer_pauses(tmp_path):
    folder, archive = tmp_path / "in", streampca.Archive(tmp_path / "store", workers=1)
    folder.mkdir()
    # Until it is closed, this is a valid stack that ends in black images.
    stack = np.lib.format.open_memmap(folder / "slow.npy", "w+", np.uint8, (4, *kit.SHAPE))
    stack[:2] = kit.images(4, 0)[:2]
    with watching(archive, folder) as wait_for:
        time.sleep(2 * SETTLE_S)
        (folder / "quick.png").write_bytes(png(1))
        wait_for("added", 1)
        assert list(kit.contents(archive)) == [str(folder / "quick.png")]
        stack[:] = kit.images(4, 0)
        del stack
        assert [batch.replaced for batch in wait_for("added", 4)] == [0]
    np.testing.assert_array_equal(archive.images[1:], kit.images(4, 0))


def test_a_zarr_array_waits_while_its_chunks_arrive(tmp_path):
    folder, archive = tmp_path / "in", streampca.Archive(tmp_path / "store", workers=1)
    images = kit.images(20, 0)
    array = zarr.create_array(folder / "a.zarr", shape=images.shape, chunks=(1, 6, 8), dtype="u1")
    with watching(archive, folder, settle_s=1.5) as wait_for:
        for row, image in enumerate(images):
            array[row] = image
            time.sleep(0.1)
        wait_for("added", 20)
    np.testing.assert_array_equal(archive.images, images)
    assert [version.command for version in archive.history()].count("ingest") == 1


def test_an_unreadable_file_is_reported_once_and_ends_nothing(tmp_path):
    folder, archive = tmp_path / "in", streampca.Archive(tmp_path / "store", workers=1)
    folder.mkdir()
    (folder / "bad.png").write_bytes(png(0)[:30])
    with watching(archive, folder) as wait_for:
        time.sleep(4 * SETTLE_S)
        for seed, skipped in ((1, [str(folder / "bad.png")]), (2, [])):
            (folder / f"{seed}.png").write_bytes(png(seed))
            assert [one.name for batch in wait_for("added", 1) for one in batch.skipped] == skipped
        (folder / "bad.png").write_bytes(png(0))
        wait_for("added", 1)
    assert len(archive) == 3


def test_an_unusable_page_inside_a_container_is_reported_once(tmp_path):
    folder, archive = tmp_path / "in", streampca.Archive(tmp_path / "store", workers=1)
    folder.mkdir()
    (folder / "0.png").write_bytes(png(0))
    archive.ingest(folder)
    pages = io.BytesIO()
    tifffile.imwrite(pages, kit.images(2, 0).astype(np.float32))  # They have no 8-bit scale.
    with zipfile.ZipFile(folder / "a.zip", "w") as packed:
        packed.writestr("b.tif", pages.getvalue())
    with watching(archive, folder) as wait_for:
        for seed, skipped in ((1, [f"{folder}/a.zip#b.tif#{page}" for page in (0, 1)]), (2, [])):
            (folder / f"{seed}.png").write_bytes(png(seed))
            assert [one.name for batch in wait_for("added", 1) for one in batch.skipped] == skipped


def test_wrong_arguments_are_refused(tmp_path):
    archive, _ = kit.indexed(tmp_path / "store", tmp_path / "in" / "a.npy")
    for folder, options, message in [
        (tmp_path / "absent", {}, "not a folder"),
        ("memory://photos", {}, "not a folder"),
        (tmp_path / "in", {"settle_s": -1}, "--settle"),
        (tmp_path / "in", {"settle_s": 0, "size": 5}, "--size asks for 5x5"),
    ]:
        with pytest.raises(InputError, match=message):
            next(archive.watch(folder, **options))


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere every name is Unicode")
@pytest.mark.parametrize("odd", ["file", "folder inside", "watched folder"])
def test_a_name_that_is_not_utf8_is_indexed_like_any_other(tmp_path, odd):
    latin = os.fsdecode(b"caf\xe9")
    folder = tmp_path / (latin if odd == "watched folder" else "in")
    inner = folder / (latin if odd == "folder inside" else "inner")
    inner.mkdir(parents=True)
    archive = streampca.Archive(folder / "store.zarr", workers=1)
    files = [folder / "first.png", inner / f"{latin}.png", folder / "later.png"]
    with watching(archive, folder, prune=True) as wait_for:
        for seed, file in enumerate(files):
            file.write_bytes(png(seed))
            wait_for("added", 1)
        files[1].write_bytes(png(9))
        wait_for("replaced", 1)
        files.pop(0).unlink()
        wait_for("removed", 1)
    kit.assert_holds(archive, {str(file): np.array(Image.open(file)) for file in files})


def test_a_batch_goes_on_while_another_thread_imports_distributed(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", types.ModuleType("distributed"))
    (tmp_path / "0.png").write_bytes(png(0))
    assert next(streampca.Archive(tmp_path / "s").watch(tmp_path, settle_s=0)).ingested.added == 1
