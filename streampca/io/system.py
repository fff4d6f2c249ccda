"""The file operations that differ between Linux, macOS, Windows and their file systems."""

import contextlib
import errno
import os
import sys
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY}
_SHARING_VIOLATION = 32  # Windows' error for a file that someone else has open.
_INVALID_NAME = 123  # And for a name that no file can have, such as one with a "*".

PAGE_BYTES = 4096
IGNORES_CASE = sys.platform == "win32"  # There `os.path.realpath` gives a file's own spelling.

if sys.platform == "win32":
    import ctypes
    from ctypes import wintypes

    _READ_FLAGS = os.O_RDONLY | os.O_BINARY
    # Only a descriptor that may write can be flushed. Opened as text, a file would lose a last
    # byte of 26, the old end-of-file mark.
    _SYNC_FLAGS = os.O_RDWR | os.O_BINARY
    _PAUSES_S: tuple[float, ...] = tuple(0.001 * 2**n for n in range(11))  # Two seconds in all.

    def pread(descriptor: int, n_bytes: int, offset: int, /) -> bytes:
        """Unlike the real one it moves the position, so threads cannot share the descriptor."""
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, n_bytes)

    def preadv(descriptor: int, buffers: list[memoryview], offset: int, /) -> int:
        (buffer,) = buffers
        data = pread(descriptor, len(buffer), offset)
        buffer[: len(data)] = data
        return len(data)

    def add_name(staged: str, path: str, root: str) -> None:
        patiently(os.rename, staged, path)  # Here a rename never overwrites.

    def _flush_drive(descriptor: int) -> None:
        os.fsync(descriptor)

    def is_open_to_write(path: str) -> bool:
        """Windows refuses a reader who would share the file with no writer, if it has one."""
        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateFileW.restype = ctypes.c_ssize_t
        read_data, share_read_and_delete, open_existing = 1, 1 | 4, 3
        handle = kernel.CreateFileW(
            path, read_data, share_read_and_delete, None, open_existing, 0, None
        )
        if handle == -1:
            return ctypes.get_last_error() == _SHARING_VIOLATION
        kernel.CloseHandle(wintypes.HANDLE(handle))
        return False

else:
    import fcntl

    _READ_FLAGS = _SYNC_FLAGS = os.O_RDONLY
    _PAUSES_S: tuple[float, ...] = ()
    pread, preadv = os.pread, os.preadv

    def add_name(staged: str, path: str, root: str) -> None:
        """Give a finished file the name `path`, under `root`, or raise FileExistsError."""
        try:
            os.link(staged, path)
        except OSError as error:
            if error.errno not in (errno.EPERM, *_UNSUPPORTED):
                raise
            _rename_if_absent(staged, path, root)

    def _rename_if_absent(staged: str, path: str, root: str) -> None:
        """For file systems without hard links, such as exFAT. A kill releases the lock."""
        folder = os.open(root, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            if os.path.exists(path):
                raise FileExistsError(path)
            os.rename(staged, path)
        finally:
            os.close(folder)

    def _flush_drive(descriptor: int) -> None:
        """macOS's fsync stops at the drive's cache, which a power cut empties."""
        if (full_fsync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
            try:
                fcntl.fcntl(descriptor, full_fsync)
                return
            except OSError as error:
                if error.errno not in _UNSUPPORTED:  # As on a network mount.
                    raise
        os.fsync(descriptor)


def patiently(call: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Wait out a refusal that may only mean that another process is using the file.

    Windows cannot replace or delete an open file, nor open one that is being replaced or deleted.
    Readers and virus scanners let go in moments. Elsewhere a refusal is final.
    """
    for pause_s in _PAUSES_S:
        with contextlib.suppress(PermissionError):
            return call(*arguments, **options)
        time.sleep(pause_s)
    return call(*arguments, **options)


def is_in_use(error: OSError) -> bool:
    return getattr(error, "winerror", None) == _SHARING_VIOLATION


def is_absent(error: OSError) -> bool:
    """Whether an error says that nothing has that name."""
    return (
        isinstance(error, FileNotFoundError | NotADirectoryError)
        or getattr(error, "winerror", None) == _INVALID_NAME
    )


def open_to_read(path: str) -> int:
    """A descriptor for `pread` and `preadv`."""
    return patiently(os.open, path, _READ_FLAGS)


def write_direct(descriptor: int, data: memoryview) -> int:
    """Send the whole pages of `data` to the drive without caching them, and count the bytes sent.

    That takes Linux, a file system that allows it, and `data` that starts on a page. Otherwise
    nothing is sent. Either way the caller writes the rest as usual, and still has to sync.
    """
    n_sent = 0
    if sys.platform == "linux":
        flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
        # File systems refuse with many errors, and the usual write meets a real fault again.
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | os.O_DIRECT)
            n_sent = os.write(descriptor, data[: len(data) - len(data) % PAGE_BYTES])
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)
    return n_sent


def sync_file(path: str, *, barrier: bool = False) -> None:
    """Hand a file to the drive.

    A `barrier` also makes the drive keep it through a power cut, with all that was handed to it
    before. On macOS that takes tens of milliseconds, so one should cover many files.
    """
    descriptor = patiently(os.open, path, _SYNC_FLAGS)
    try:
        (_flush_drive if barrier else os.fsync)(descriptor)
    finally:
        os.close(descriptor)


def sync_folder(path: str) -> None:
    """Hand a folder's entries to the drive, where that can be asked for.

    Windows opens no folder, and some network mounts sync none. There the file system's journal,
    or the server, keeps the entries.
    """
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except PermissionError:
        return
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EBADF, *_UNSUPPORTED):
            raise
    finally:
        os.close(descriptor)
