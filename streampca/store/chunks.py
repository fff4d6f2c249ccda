"""Write-once Zarr v3 arrays, chunked along one axis, read and written without `zarr`.

An uncompressed chunk is its raw bytes and a CRC32C, so one row is one range read.
"""

import contextlib
import json
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from streampca.arrays import Array, aligned
from streampca.errors import DamagedError, StoreError
from streampca.io.storage import DiskFullError, Span, Storage
from streampca.io.system import PAGE_BYTES
from streampca.recipe import Recipe

CHUNK_BYTES = 4 << 20
# Reading one image means decompressing its whole chunk, so these are small.
COMPRESSED_CHUNK_BYTES = 256 << 10
_ZSTD_LEVEL = 3
_CRC_RESIDUE = 0x48674BC7  # The CRC32C of any bytes followed by their own CRC32C.


class ArrayRef(NamedTuple):
    """All that a reader needs to know of a stored array."""

    path: str
    shape: tuple[int, ...]
    dtype: str
    chunk_rows: int
    compressed: bool = False
    chunk_columns: int | None = None  # Given where each chunk is a run of columns of every row.

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * np.dtype(self.dtype).itemsize

    @property
    def n_bytes(self) -> int:
        return self.shape[0] * self.row_bytes

    @property
    def n_chunks(self) -> int:
        if self.chunk_columns:
            return -(-self.shape[1] // self.chunk_columns)
        return -(-self.shape[0] // self.chunk_rows)

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return (self.chunk_rows, *([self.chunk_columns] if self.chunk_columns else self.shape[1:]))

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunk_shape) * np.dtype(self.dtype).itemsize

    def key(self, chunk: int) -> str:
        if self.chunk_columns:
            return f"{self.path}/c.0.{chunk}"
        return f"{self.path}/c.{chunk}" + ".0" * (len(self.shape) - 1)


class ArrayWriter:
    """Streams rows into a new array under `group`, or at the root. `close` makes it durable."""

    def __init__(
        self,
        storage: Storage,
        group: str | None,
        row_shape: Sequence[int],
        dtype: Any,
        *,
        expected_rows: int | None = None,
        compressed: bool = False,
        cached: bool = True,  # Whether the chunks should stay in the file cache, to be read soon.
    ) -> None:
        self._storage = storage
        self._write = storage.write_many if cached or compressed else storage.write_uncached
        path = f"{group}/{storage.new_name()}" if group else ""
        ref = ArrayRef(path, (0, *row_shape), np.dtype(dtype).name, 1, compressed)
        target_bytes = COMPRESSED_CHUNK_BYTES if compressed else CHUNK_BYTES
        rows = max(1, target_bytes // ref.row_bytes)
        if expected_rows:  # Zarr pads the last chunk, so make the chunks even.
            rows = math.ceil(expected_rows / math.ceil(expected_rows / rows))
        self._ref = ref._replace(chunk_rows=rows)
        self._bytes = aligned((rows * ref.row_bytes + 4,), np.uint8, PAGE_BYTES)
        self._rows = _as_rows(self._ref, self._bytes)
        self._unsent: dict[str, Any] = {}
        self._keys: list[str] = []  # All that it has tried to write.
        self.n_rows = 0

    def append(self, rows: Array) -> None:
        size = self._ref.chunk_rows
        while len(rows):
            filled = self.n_rows % size
            piece, rows = rows[: size - filled], rows[size - filled :]
            self._rows[filled : filled + len(piece)] = piece.reshape(-1, *self._ref.shape[1:])
            self.n_rows += len(piece)
            if self.n_rows % size == 0:
                self._flush()

    def write_all(self, blocks: Iterable[Array]) -> ArrayRef:
        for rows in blocks:
            self.append(rows)
        return self.close()

    def _flush(self) -> None:
        ref = self._ref
        data = self._bytes[: ref.chunk_bytes + 4]
        if ref.compressed:
            data = np.frombuffer(bytearray(_zstd().encode(data[:-4])) + bytes(4), np.uint8)
        _seal(data)
        key, send_bytes = ref.key((self.n_rows - 1) // ref.chunk_rows), self._storage.send_bytes
        self._unsent[key] = bytes(data) if send_bytes else data  # A chunk that waits needs a copy.
        if sum(map(len, self._unsent.values())) >= send_bytes:
            self._send()

    def _send(self) -> None:
        self._keys += self._unsent
        try:
            self._write(self._unsent)
        except DiskFullError:
            self.discard()  # Give the disk its room back.
            raise
        self._unsent = {}

    def discard(self) -> None:
        """Delete what was written, if that can be done. A root may hold others' files too."""
        with contextlib.suppress(StoreError):
            self._storage.delete(*([self._ref.path] if self._ref.path else self._keys))

    def close(self) -> ArrayRef:
        if 0 < self.n_rows < self._ref.chunk_rows:
            self._ref = self._ref._replace(chunk_rows=self.n_rows)
            self._flush()
        elif filled := self.n_rows % self._ref.chunk_rows:
            self._rows[filled:] = 0
            self._flush()
        ref = self._ref._replace(shape=(self.n_rows, *self._ref.shape[1:]))
        self._unsent[f"{ref.path}/zarr.json"] = metadata(ref)
        self._send()
        self._storage.sync(ref.path)
        return ref


def metadata(ref: ArrayRef) -> bytes:
    """The array's `zarr.json`."""
    zstd = {"name": "zstd", "configuration": {"level": _ZSTD_LEVEL, "checksum": False}}
    grid = {"chunk_shape": ref.chunk_shape}
    document = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": ref.shape,
        "data_type": ref.dtype,
        "chunk_grid": {"name": "regular", "configuration": grid},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": 0,
        "codecs": [
            {"name": "bytes", "configuration": {"endian": "little"}},
            *([zstd] if ref.compressed else []),
            {"name": "crc32c"},
        ],
    }
    return json.dumps(document).encode()


def _zstd() -> Any:
    from numcodecs import Zstd

    return Zstd(level=_ZSTD_LEVEL)


def _as_rows(ref: ArrayRef, data: Any) -> Array:
    flat = np.frombuffer(data, np.dtype(ref.dtype).newbyteorder("<"), math.prod(ref.chunk_shape))
    return flat.reshape(ref.chunk_shape)


def _seal(data: Array) -> None:
    """Fill the last four bytes with the checksum of the others."""
    data[-4:].view("<u4")[0] = google_crc32c.value(data[:-4])


def encode_columns(ref: ArrayRef, values: Array) -> Array:
    """The bytes of a chunk that is a run of columns. The last run may be short."""
    data = np.empty(ref.chunk_bytes + 4, np.uint8)
    padded = _as_rows(ref, data)
    padded[:, : values.shape[1]], padded[:, values.shape[1] :] = values, 0
    _seal(data)
    return data


def image_writer(
    storage: Storage, recipe: Recipe, n_rows: int | None, compressed: bool, *, cached: bool = True
) -> ArrayWriter:
    """For the pixels of a segment that is expected to hold `n_rows` images."""
    shape, dtype = recipe.shape, recipe.dtype
    return ArrayWriter(
        storage, "images", shape, dtype, expected_rows=n_rows, compressed=compressed, cached=cached
    )


def write_array(storage: Storage, group: str, array: Array) -> ArrayRef:
    writer = ArrayWriter(storage, group, array.shape[1:], array.dtype, expected_rows=len(array))
    return writer.write_all([array])


def damaged(storage: Storage, key: str, fault: str) -> DamagedError:
    return DamagedError(
        f"{storage.url}/{key} {fault}. Run `streampca verify` to see how to recover."
    )


def fault_of(ref: ArrayRef, data: bytes | None) -> str | None:
    """What is wrong with the bytes of one of the array's chunks, if anything."""
    if data is None:
        return "is missing"
    if not ref.compressed and len(data) != ref.chunk_bytes + 4:
        return "has the wrong length"
    return None if google_crc32c.value(data) == _CRC_RESIDUE else "fails its checksum"


def decode(storage: Storage, ref: ArrayRef, chunk: int, data: Any) -> Array:
    """The rows of one chunk, read-only, without padding. Raises unless the chunk is whole."""
    if fault := fault_of(ref, data):
        raise damaged(storage, ref.key(chunk), fault)
    rows = _as_rows(ref, _zstd().decode(memoryview(data)[:-4]) if ref.compressed else data)
    if ref.chunk_columns:
        return rows[:, : ref.shape[1] - chunk * ref.chunk_columns]
    return rows[: ref.shape[0] - chunk * ref.chunk_rows]


def read_chunks(storage: Storage, wanted: Sequence[tuple[ArrayRef, int]]) -> list[Array]:
    """The rows of each (array, chunk), fetched together."""
    found = storage.read_many([Span(ref.key(chunk)) for ref, chunk in wanted])
    return [decode(storage, *one, data) for one, data in zip(wanted, found, strict=True)]


def read_arrays(storage: Storage, refs: Sequence[ArrayRef]) -> list[Array]:
    """Whole arrays, fetched together."""
    wanted = [(ref, chunk) for ref in refs for chunk in range(ref.n_chunks)]
    # A round trip is dear. From a disk, one chunk at a time keeps the peak of memory down.
    batches = [wanted] if storage.remote else [[one] for one in wanted]
    pieces = (rows for batch in batches for rows in read_chunks(storage, batch))
    arrays = []
    for ref in refs:
        if ref.n_chunks == 1:
            arrays.append(next(pieces))
            continue
        array = np.empty(ref.shape, ref.dtype)
        step, axis = (ref.chunk_columns, 1) if ref.chunk_columns else (ref.chunk_rows, 0)
        for place in np.split(array, range(step, ref.shape[axis], step), axis):
            place[...] = next(pieces)
        array.flags.writeable = False
        arrays.append(array)
    return arrays
