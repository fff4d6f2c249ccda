"""Walking through a zip file, or some of its entries, with a short way to small members."""

import io
import struct
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import IO

from streampca.errors import InputError
from streampca.sources.formats.members import Member
from streampca.sources.parts import BLOCK_BYTES

_LOCAL_HEADER = struct.Struct("<26xHH")  # It ends with the lengths of the two fields that follow.
_USUAL_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ENCRYPTED_OR_PATCH = 0b110_0001  # Of the flags.

# A member's name, size and offset; then its ZipInfo or, if it is small and usual, its packed size,
# method and CRC. Plain tuples travel to a worker many times faster.
Entry = tuple[str, int, int, zipfile.ZipInfo | tuple[int, int, int]]


class _Unlisted(zipfile.ZipFile):
    """Opens the entries that it is handed, without reading the whole directory first."""

    def _RealGetContents(self) -> None:
        pass


def _entries(file: IO[bytes]) -> list[Entry]:
    try:
        infos = sorted(zipfile.ZipFile(file).infolist(), key=lambda info: info.header_offset)
    except zipfile.BadZipFile:
        raise InputError("it is not a zip file, or it is truncated") from None
    entries: list[Entry] = []
    for info, following in pairwise([*infos, None]):
        if info is None or info.is_dir():
            continue
        offset, packed_bytes = info.header_offset, info.compress_size
        is_usual = (
            info.compress_type in _USUAL_METHODS
            and not info.flag_bits & _ENCRYPTED_OR_PATCH
            and max(info.file_size, packed_bytes) <= BLOCK_BYTES
            and (following is None or offset + packed_bytes < following.header_offset)
        )
        name = info.filename.replace("\\", "/").removeprefix("./")
        handle = (packed_bytes, info.compress_type, info.CRC) if is_usual else info
        entries.append((name, info.file_size, offset, handle))
    return entries


def entry_of(member: Member) -> Entry:
    return member.name, member.size_bytes, member.offset, member.handle


class Zip:
    def __init__(self, file: IO[bytes], entries: Sequence[Entry] | None = None) -> None:
        self._file, self._entries = file, _entries(file) if entries is None else entries

    def members(self) -> Iterator[Member]:
        for number, (name, size_bytes, offset, handle) in enumerate(self._entries):
            yield Member(name, size_bytes, offset, number / len(self._entries), handle)

    def open(self, member: Member) -> IO[bytes]:
        if isinstance(member.handle, tuple):
            return io.BytesIO(self.read(member))
        return _Unlisted(self._file).open(member.handle)

    def read(self, member: Member) -> bytes:
        if not isinstance(member.handle, tuple):
            with self.open(member) as file:
                return file.read(member.size_bytes)
        packed_bytes, method, crc = member.handle
        self._file.seek(member.offset)
        try:
            n_between = sum(_LOCAL_HEADER.unpack(self._file.read(_LOCAL_HEADER.size)))
            data = self._file.read(n_between + packed_bytes)[n_between:]
            if method == zipfile.ZIP_DEFLATED:
                data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, member.size_bytes + 1)
            if zlib.crc32(data) == crc:
                return data
        except (struct.error, zlib.error):
            pass
        raise InputError("it is damaged, and fails the zip file's checksum")
