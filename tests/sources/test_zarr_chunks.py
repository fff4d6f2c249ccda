"""Chunks that are decoded without the `zarr` package give what it gives."""

import numcodecs
import numpy as np
import pytest
import zarr
from zarr import codecs

from streampca.sources.formats import zarr_chunks
from tests.sources.helpers import noise, take

VALUES = noise(7, 8, 11, dtype="uint16")
KEYS = [np.s_[:], np.s_[2:6], np.s_[6:7, 1:8, 5:11], np.s_[3:3]]
PLAIN = {
    "zstd": {},
    "bytes": {"dtype": "u1"},
    "blosc": {"compressors": codecs.BloscCodec()},
    "dotted keys": {"chunk_key_encoding": {"name": "v2", "separator": "."}},
    "2 zstd": {"zarr_format": 2},
    "2 blosc": {"zarr_format": 2, "compressors": numcodecs.Blosc()},
}
OTHER = {
    "sharded": {"shards": (6, 10, 12)},
    "transposed": {"filters": codecs.TransposeCodec(order=(2, 1, 0))},
    "big-endian": {"serializer": codecs.BytesCodec(endian="big")},
    "checksum": {"compressors": [codecs.ZstdCodec(), codecs.Crc32cCodec()]},
    "uncompressed": {"compressors": None},
    "2 column-major": {"zarr_format": 2, "order": "F"},
    "2 big-endian": {"zarr_format": 2, "dtype": ">u2"},
    "2 filtered": {"zarr_format": 2, "filters": [numcodecs.Delta("u2")]},
}


def saved(folder, **options):
    """The first three rows are never written."""
    options = {"shape": VALUES.shape, "chunks": (3, 5, 6), "dtype": "u2"} | options
    zarr.create_array(folder, fill_value=9, **options)[3:] = VALUES[3:].astype(options["dtype"])
    return zarr.open_array(folder)


@pytest.mark.parametrize("form", [*PLAIN, *OTHER])
def test_slices_are_those_that_zarr_gives(tmp_path, form):
    array = saved(tmp_path, **(PLAIN | OTHER)[form])
    stack = zarr_chunks.stack_of(array, str(tmp_path))
    assert (stack is array) == (form in OTHER)
    if form in PLAIN:
        assert stack._chunk((1, 0, 0)) is not None
        for key in KEYS:
            np.testing.assert_array_equal(stack[key], array[key], strict=True)


@pytest.mark.parametrize("data", [b"", b"damaged", numcodecs.Zstd().encode(bytes(10))])
def test_a_damaged_chunk_is_reported(tmp_path, data):
    saved(path := tmp_path / "a.zarr")
    recipe = take(path).recipe
    (path / "c/1/0/0").write_bytes(data)
    assert list(take(path, recipe).skipped) == [str(path)]
