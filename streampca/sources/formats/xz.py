"""An xz file's content. The format allows zeros after each stream, which `lzma.open` misreads."""

import io
import lzma
from typing import IO, Any

MAGIC = b"\xfd7zXZ\0"
_STEP_BYTES = 2**16


def open_xz(file: IO[bytes]) -> IO[bytes]:
    return io.BufferedReader(_Streams(file), _STEP_BYTES)


class _Streams(io.RawIOBase):
    """All of the file's streams as one. Seeking backwards unpacks it again from the start."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._rewind()

    def _rewind(self) -> None:
        self._file.seek(0)
        self._stream, self._position = lzma.LZMADecompressor(), 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            raise io.UnsupportedOperation("the length of an xz file's content is unknown")
        target = offset + (self._position if whence == io.SEEK_CUR else 0)
        if target < self._position:
            self._rewind()
        while self._position < target and self.read(min(target - self._position, _STEP_BYTES)):
            pass
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = b""
        while not data and (packed := self._next_input()) is not None:
            data = self._stream.decompress(packed, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _next_input(self) -> bytes | None:
        """What to feed the decompressor, which may be nothing. None after the last stream."""
        if self._stream.eof:
            packed = self._stream.unused_data.lstrip(b"\0")
            while not packed and (more := self._file.read(_STEP_BYTES)):
                packed = more.lstrip(b"\0")
            if packed:
                self._stream = lzma.LZMADecompressor()
            return packed or None
        if not self._stream.needs_input:
            return b""
        if packed := self._file.read(_STEP_BYTES):
            return packed
        raise EOFError("the file is truncated")
