"""Walking through a tar file, with a short way through its usual headers.

For a small picture, tarfile takes about as long over the header as the decoder over the pixels.
"""

import lzma
import re
import tarfile
import zlib
from collections.abc import Iterator
from functools import partial
from typing import IO, Any, Self

from streampca.errors import InputError
from streampca.sources.formats import xz
from streampca.sources.formats.members import Member

_BLOCK = tarfile.BLOCKSIZE
_END = bytes(_BLOCK)
_FILE, _FOLDER, _LONG_NAME, _PAX = b"05Lx"
_MOST_EXTENSION_BYTES = 2**16
# PAX records that say nothing of a member's name or bytes.
_PAX_TIMES = re.compile(rb"(?:\d+ [acm]time=[\d.]+\n)*")
_PAX_RECORD = re.compile(rb"(\d+) ([^=]+)=")
_ADLER_MODULUS = 65521


class _StrictInfo(tarfile.TarInfo):
    """tarfile takes a header that is cut short, damaged or zeroed for the end of the archive."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        start = tar.offset
        while True:
            try:
                return super().fromtarfile(tar)
            except tarfile.HeaderError as error:
                cause = type(error).__name__  # These classes are not public.
                if cause == "EOFHeaderError":  # A block of zeros.
                    tar.offset += _BLOCK
                elif not tar.offset or (cause == "EmptyHeaderError" and tar.offset > start):
                    raise
                else:
                    raise InputError("the archive is truncated or damaged") from error


class Tar:
    """A walk begins at the header at `start`, unless the file is compressed.

    Zeros end it only at the end of the file. Elsewhere they lie between concatenated archives, or
    have overwritten a header, in which case what follows them is no header.
    """

    def __init__(self, file: IO[bytes], size_bytes: int, start: int = 0) -> None:
        is_xz = file.read(len(xz.MAGIC)) == xz.MAGIC
        file.seek(0)
        opener = partial(tarfile.open, tarinfo=_StrictInfo)
        try:
            self._tar: Any = (
                opener(mode="r:", fileobj=xz.open_xz(file)) if is_xz else opener(fileobj=file)
            )
        except (tarfile.ReadError, EOFError, lzma.LZMAError):
            raise InputError("it is not a tar file, or it is truncated") from None
        self._stream, self._size_bytes = self._tar.fileobj, max(1, size_bytes)
        self.is_compressed = self._stream is not file
        self._start = 0 if self.is_compressed else start

    def members(self) -> Iterator[Member]:
        """tarfile takes over for good at the first unusual header, so a stream rewinds once."""
        offset, seek, read = self._start, self._stream.seek, self._stream.read
        while True:
            seek(offset)
            if (header := read(_BLOCK)) == _END:
                while header == _END:
                    offset, header = offset + _BLOCK, read(_BLOCK)
                if not any(header):
                    return
            try:
                name, kind, size_bytes, data_offset = self._usual(header, offset)
            except ValueError:
                break
            if kind == _FILE:
                place = data_offset / self._size_bytes
                yield Member(name.removeprefix("./"), size_bytes, offset, place, data_offset)
            offset = data_offset + size_bytes + -size_bytes % _BLOCK
        yield from self._any_members(offset)

    def _usual(self, header: bytes, offset: int) -> tuple[str, int, int, int]:
        """A plain file's or folder's name, kind, size and data offset. Others raise ValueError."""
        kind, size_bytes = _kind_and_size(header)
        name, encoding = b"", tarfile.ENCODING
        if kind in (_LONG_NAME, _PAX) and size_bytes <= _MOST_EXTENSION_BYTES:
            n_bytes = size_bytes + -size_bytes % _BLOCK
            data = self._stream.read(n_bytes + _BLOCK)
            if kind == _LONG_NAME:
                name = data[:size_bytes].partition(b"\0")[0]
            elif not _PAX_TIMES.fullmatch(data, 0, size_bytes):
                name = _pax_path(data[:size_bytes]).encode(encoding)
            header, offset = data[n_bytes:], offset + _BLOCK + n_bytes
            kind, size_bytes = _kind_and_size(header)
        if kind != _FILE and (kind != _FOLDER or size_bytes):
            raise ValueError(kind)
        if not name:
            name = header[:100].partition(b"\0")[0]
            if header[345]:
                name = header[345:500].partition(b"\0")[0] + b"/" + name
        return name.decode(encoding, "surrogateescape"), kind, size_bytes, offset + _BLOCK

    def _any_members(self, offset: int) -> Iterator[Member]:
        tar = self._tar
        if offset:  # Opening has read the first member.
            tar.offset, tar.firstmember = offset, None
        while (info := tar.next()) is not None:
            tar.members.clear()  # It would otherwise keep every header.
            if not info.isdir():
                place = info.offset_data / self._size_bytes
                yield Member(info.name.removeprefix("./"), info.size, info.offset, place, info)

    def open(self, member: Member) -> IO[bytes]:
        if isinstance(info := member.handle, int):
            info = tarfile.TarInfo(member.name)
            info.offset_data, info.size = member.handle, member.size_bytes
        if not info.isfile():
            raise InputError(
                f"it is only a link to {info.linkname}; pack it with tar -h --hard-dereference"
            )
        file: IO[bytes] = self._tar.extractfile(info)
        return file

    def read(self, member: Member) -> bytes:
        if not isinstance(member.handle, int):
            return self.open(member).read()
        self._stream.seek(member.handle)
        data: bytes = self._stream.read(member.size_bytes)
        if len(data) < member.size_bytes:
            raise InputError("the file is truncated")
        return data


def _kind_and_size(header: bytes) -> tuple[int, int]:
    """Raises ValueError for a header that is cut short or fails its checksum."""
    field = header[148:156]
    # The checksum is the sum of the bytes, with its own field as spaces. The low half of Adler-32
    # is 1 plus such a sum, modulo a prime.
    total = (zlib.adler32(header) & 0xFFFF) - (zlib.adler32(field) & 0xFFFF) + 8 * ord(" ")
    is_sound = len(header) == _BLOCK and not (total - int(field.rstrip(b"\0 "), 8)) % _ADLER_MODULUS
    size_bytes = int(header[124:136].rstrip(b"\0 "), 8)
    if not is_sound or size_bytes < 0:
        raise ValueError(field)
    return header[156], size_bytes


def _pax_path(records: bytes) -> str:
    """The name that the records give, if any. Raises ValueError if they bear on the bytes too."""
    path, start = "", 0
    while start < len(records):
        record = _PAX_RECORD.match(records, start)
        if not record or (start := start + int(record[1])) <= record.end():
            raise ValueError(records)
        if record[2] == b"path":
            path = records[record.end() : start - 1].decode().rstrip("/")
        elif record[2].startswith((b"size", b"GNU.sparse", b"hdrcharset")):
            raise ValueError(records)
    return path
