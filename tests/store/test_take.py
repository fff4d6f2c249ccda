import uuid

import numpy as np
import pytest

from streampca.errors import DamagedError
from streampca.store import chunks, gather, pixels
from tests.search.planted import plant


@pytest.fixture(params=["disk", "compressed", "remote"])
def stored(request, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_BYTES", 64_000)
    monkeypatch.setattr(gather, "_REMOTE_GAP_BYTES", 1000)
    monkeypatch.setattr(gather, "_REMOTE_REQUESTS", 20)
    rows = np.random.default_rng(0).integers(0, 2**16, (900, 500), np.uint16)
    path = f"memory://{uuid.uuid4().hex}" if request.param == "remote" else tmp_path
    return rows, plant(path, rows, k=0, cuts=[1, 400], compressed=request.param == "compressed")


@pytest.mark.parametrize("count", [0, 1, 30, 2000])
def test_take_gives_the_rows_in_the_order_asked(stored, count):
    rows, snapshot = stored
    positions = np.random.default_rng(count).integers(0, len(rows), count)
    np.testing.assert_array_equal(pixels.take(snapshot, positions), rows[positions])


def test_stream_gives_any_range(stored):
    rows, snapshot = stored
    pieces = list(pixels.stream(snapshot, 70, 833))
    np.testing.assert_array_equal(np.concatenate([piece for _, piece in pieces]), rows[70:833])
    assert all((piece[0] == rows[first]).all() for first, piece in pieces)


@pytest.mark.parametrize("positions", [[410], [408, 410, 412]])
@pytest.mark.parametrize("fault", ["deleted", "cut short", "flipped"])
def test_damage_is_an_error_that_names_the_chunk(stored, fault, positions):
    _, snapshot = stored
    storage, key = snapshot.store.storage, snapshot.segments[2].images.key(0)
    data = bytearray(storage.read(key))
    data[10_100] ^= 1
    storage.delete(key)
    if fault != "deleted":
        storage.write(key, data if fault == "flipped" else data[:10_050])
    with pytest.raises(DamagedError, match=key):
        pixels.take(snapshot, positions)
