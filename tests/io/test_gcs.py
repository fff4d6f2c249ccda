"""Stores and sources on Google Cloud Storage, behind a proxy that makes things go wrong."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import zarr

import streampca
from streampca.errors import DamagedError, StoreError
from streampca.io import filesystems
from streampca.io.remote import open_storage
from streampca.io.storage import Span
from tests.store import kit


@pytest.fixture
def open_store(gcs):
    return lambda: streampca.Archive(f"{gcs.url}/store", storage_options=gcs.options, workers=1)


def test_a_store_lives_its_life(gcs, open_store, tmp_path):
    images = kit.save(tmp_path / "a.npy", kit.images(30, 0)).values()
    open_storage(gcs.url, gcs.options).write("a.npy", (tmp_path / "a.npy").read_bytes())
    expected = {f"{gcs.url}/a.npy#{row}": image for row, image in enumerate(images)}
    archive = open_store()
    archive.index(f"{gcs.url}/a.npy", 3)
    assert archive.ingest(f"{gcs.url}/*.npy").unchanged == 30
    archive.remove(expected.popitem()[0])
    assert archive.compact(grace_s=0).reclaimed_images == 1
    assert kit.orphans(archive) == set()
    kit.assert_whole(open_store(), expected)


def test_a_read_past_the_end_gives_the_bytes_that_there_are(gcs):
    storage = open_storage(gcs.url, gcs.options)
    storage.write_many({"a": b"012345678\r", "empty": b""})
    spans = {
        Span("a", 8, 20): b"8\r",
        Span("a", 15, 20): b"",
        Span("empty", 0, 4): b"",
        Span("absent", 0, 4): None,
    }
    assert storage.read_many(list(spans)) == list(spans.values())
    assert [storage.read_many([span])[0] for span in spans] == list(spans.values())


def test_a_short_chunk_is_damage(open_store):
    archive, images = open_store(), kit.images(30, 0)
    archive.index(images, 3)
    key = archive.snapshot().segments[0].images.key(0)
    archive.store.storage.write(key, b"short")
    with pytest.raises(DamagedError, match=key):
        open_store().match(images[-1], 1)


def test_one_of_many_racing_creates_wins(gcs):
    storage = open_storage(gcs.url, gcs.options)
    with ThreadPoolExecutor(8) as pool:
        tries = [pool.submit(storage.create, "log/1", bytes([n])) for n in range(8)]
    errors = [type(one.exception()) for one in tries]
    assert errors.count(FileExistsError) == 7
    assert storage.read("log/1") == bytes([errors.index(type(None))])


def test_a_server_that_ignores_the_condition_is_refused(gcs, open_store):
    gcs.proxy.fault = lambda method, path: "unconditional"
    with pytest.raises(StoreError, match="only if it is absent"):
        open_store().ingest(kit.images(5, 0))
    assert open_store().store.storage.names("") == []


@pytest.mark.parametrize("fault", ["lost reply", "503"])
def test_a_troubled_commit_lands_exactly_once(gcs, open_store, fault):
    archive, left = open_store(), [fault]
    archive.ingest(kit.images(5, 0))
    gcs.proxy.fault = lambda _, path: left.pop() if left and "ifGenerationMatch" in path else None
    archive.store.commit("count", lambda change: change.set(lineage=change.base.lineage + 1))
    assert (left, open_store().snapshot().commit.lineage) == ([], 1)
    assert [version.command for version in archive.history()] == ["create", "ingest", "count"]


def on_the_terminal(gcs, *words):
    """In a process of its own: pytest would hide what gcsfs logs, and what it does at exit."""
    command = [Path(sys.executable).with_name("streampca"), *words]
    command += [f"--storage-option={name}={value}" for name, value in gcs.options.items()]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_zarr_source_is_read_without_a_traceback(gcs, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=kit.images(5, 0))
    fs, bucket = filesystems.filesystem(gcs.url, gcs.options)
    fs.put(str(tmp_path / "a.zarr"), f"{bucket}/a.zarr", recursive=True)
    done = on_the_terminal(gcs, "ingest", tmp_path / "store", f"{gcs.url}/a.zarr")
    assert (done.returncode, done.stderr.splitlines()[1:]) == (0, [])  # The first gives the size.
    assert len(streampca.open(tmp_path / "store")) == 5


@pytest.mark.parametrize(("fault", "cause"), [("401", "Unauthorized"), ("403", "AccessDenied")])
def test_a_refusal_is_one_line_on_the_terminal(gcs, fault, cause):
    gcs.proxy.fault = lambda method, path: fault
    done = on_the_terminal(gcs, "info", f"{gcs.url}/store")
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert f"{gcs.url}/store" in line
    assert cause in line


def test_telemetry_is_turned_off(gcs, monkeypatch):
    """gcsfs reads the variable as a client is made, so it must be set before that."""

    monkeypatch.delenv("GCSFS_NO_TELEMETRY")
    monkeypatch.setattr("fsspec.core.url_to_fs", lambda url, **_: (dict(os.environ), url))
    assert filesystems.filesystem(gcs.url, gcs.options)[0].get("GCSFS_NO_TELEMETRY") == "1"
