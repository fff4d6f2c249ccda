"""Stores on S3, behind a proxy that makes things go wrong."""

import collections
import logging
import random
import traceback

import fsspec
import numpy as np
import pytest

import streampca
from streampca.errors import DamagedError, StoreError
from streampca.io import failures
from tests.io.s3 import SECRET, round_trips
from tests.store import kit


@pytest.fixture
def open_store(s3, monkeypatch):
    """botocore's own retries are off, so that ours are what is tested, and ours do not wait."""
    monkeypatch.setattr(failures, "_DELAYS_S", (0.0,) * len(failures._DELAYS_S))
    config = {"retries": {"total_max_attempts": 1}, "read_timeout": 2}
    options = s3.options | {"config_kwargs": config}
    return lambda: streampca.Archive(f"{s3.url}/store", storage_options=options, workers=1)


def is_commit(method, path):
    return method == "PUT" and "/log/" in path and path[-6].isdigit()


def test_errors_and_broken_replies_are_survived(s3, open_store, tmp_path):
    rng, faults = random.Random(0), collections.Counter()

    def fault(method, path):
        chosen = rng.choice(["500", "503", "lost reply", "cut", *[None] * 36])
        faults[chosen] += 1
        return chosen

    s3.proxy.fault = fault
    expected = kit.save(tmp_path / "a.npy", kit.images(30, 0))
    open_store().index(tmp_path / "a.npy", 3)
    open_store().remove(expected.popitem()[0])
    open_store().compact()
    kit.assert_whole(open_store(), expected)
    assert len(faults) == 5


@pytest.mark.parametrize(
    "faults",
    [["lost reply"], ["lost reply", "terse"], ["lost reply", *["500"] * 9], ["409"], ["silence"]],
    ids=lambda faults: ", ".join(faults[:2]),
)
def test_a_troubled_commit_lands_exactly_once(s3, open_store, faults):
    archive, left = open_store(), iter(faults)
    archive.store.create()
    s3.proxy.fault = lambda *request: next(left, None) if is_commit(*request) else None
    done = archive.ingest(kit.images(5, 0))
    # A change that is applied twice would show: this one counts.
    left = iter(faults)
    archive.store.commit("count", lambda change: change.set(lineage=change.base.lineage + 1))
    assert next(left, "500") == "500"
    assert (done.added, open_store().snapshot().commit.lineage) == (5, 1)
    assert [version.command for version in archive.history()] == ["create", "ingest", "count"]


def test_a_commit_whose_fate_is_unknown_keeps_its_arrays(s3, open_store, tmp_path):
    expected, archive = kit.save(tmp_path / "a.npy", kit.images(5, 0)), open_store()
    archive.ingest(tmp_path / "a.npy")
    landed = []

    def outage(method, path):
        if is_commit(method, path) and not landed:
            landed.append(path)
            return "lost reply"
        return "500" if landed and "/log/" in path else None

    s3.proxy.fault = outage
    with pytest.raises(StoreError, match=r"log/3\.json"):
        archive.remove(expected.popitem()[0])
    s3.proxy.reset()
    kit.assert_holds(open_store(), expected)
    assert open_store().verify().ok


def test_a_server_that_ignores_the_condition_is_refused(s3, open_store):
    s3.proxy.fault = lambda method, path: "unconditional"
    with pytest.raises(StoreError, match="only if it is absent"):
        open_store().ingest(kit.images(5, 0))
    assert open_store().store.storage.names("") == []


def test_a_server_with_its_own_wording_of_a_conflict_is_accepted(s3, open_store):
    s3.proxy.fault = lambda method, path: "terse"
    assert open_store().ingest(kit.images(5, 0)).added == 5


def test_a_refusal_is_not_taken_for_damage_and_a_short_chunk_is(s3, open_store):
    archive, images = open_store(), kit.images(30, 0)
    archive.index(images, 3)
    s3.proxy.fault = lambda method, path: "403" if "/images/" in path else None
    with pytest.raises(StoreError, match="AccessDenied") as raised:
        open_store().verify(repair=True)
    assert not isinstance(raised.value, DamagedError)
    s3.proxy.reset()
    key = archive.snapshot().segments[0].images.key(0)
    archive.store.storage.write(key, b"short")
    with pytest.raises(DamagedError, match=key):
        open_store().match(images[-1], 1)


def test_one_match_from_a_cold_start_takes_few_round_trips(s3, open_store):
    archive, images = open_store(), kit.images(3000, 0, (32, 32))
    archive.ingest(images[:2000])
    archive.index(images[2000:], 12)
    s3.proxy.reset()
    s3.proxy.delay_s = 0.2  # Long enough that requests sent together overlap.
    assert open_store().match(images[7], 5)[0].matches[0].distance == 0
    assert round_trips(s3.proxy.log) <= 10
    assert {exchange.method for exchange in s3.proxy.log} == {"GET"}


def test_no_secret_reaches_the_store_a_name_a_log_or_an_error(s3, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    fs, bucket = fsspec.filesystem("s3", **s3.options), s3.url.removeprefix("s3://")
    for name, seed in (("copied", 0), ("linked", 1), ("public", 2)):
        kit.save(tmp_path / "a.npy", kit.images(9, seed))
        fs.pipe_file(f"{bucket}/{name}.npy", (tmp_path / "a.npy").read_bytes(), ACL="public-read")
    archive = streampca.Archive(f"{s3.url}/store", storage_options=s3.options)
    archive.index(f"{s3.url}/copied.npy", 3)
    archive.index(f"{s3.url}/linked.npy", link=True)
    signed = f"{s3.proxy.endpoint}/{bucket}/public.npy?X-Amz-Signature={SECRET}"
    streampca.Archive(tmp_path / "web").ingest(signed)
    archive.merge(tmp_path / "web")
    texts = [repr(list(archive.catalogue())), repr(archive.history()), repr(archive.info())]
    assert len(archive) == 27
    with pytest.raises(streampca.StreamPCAError) as raised:
        archive.remove(signed.replace("public", "absent"))
    texts.append(str(raised.value))
    texts += [data.decode("latin-1") for data in fs.cat(fs.find(f"{bucket}/store")).values()]
    s3.proxy.fault = lambda method, path: "403"
    for fail in (archive.verify, streampca.Archive(signed.replace(".npy", ".zarr")).info):
        with pytest.raises(streampca.StreamPCAError) as raised:
            fail()
        texts += traceback.format_exception_only(raised.value)
    assert [text for text in [*texts, caplog.text] if SECRET in text] == []


def test_plain_zarr_reads_the_store_on_s3(s3, open_store):
    import zarr

    archive = open_store()
    archive.ingest(images := kit.images(5, 0))
    group = zarr.open_group(f"{s3.url}/store", mode="r", storage_options=s3.options)
    np.testing.assert_array_equal(group[archive.snapshot().segments[0].images.path], images)
