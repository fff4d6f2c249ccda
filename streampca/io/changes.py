"""Noticing that files under some folders have changed, or are still being written."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import psutil
import watchfiles

from streampca.io import system, urls

_TICK_S = 0.2
_POLLING_SHARE = 0.1  # Of the time, at most, goes to looking at every file.


def ticks(folders: Sequence[str], ignored: str, stop: threading.Event) -> Iterator[bool]:
    """Several times a second, whether anything outside the folder `ignored` has changed.

    From the first tick on, no change is missed.
    """
    try:
        events = watchfiles.watch(
            *folders,
            watch_filter=lambda _, path: (
                not f"{urls.with_slashes(path)}/".startswith(f"{ignored}/")
            ),
            debounce=500,
            rust_timeout=round(1000 * _TICK_S),
            yield_on_timeout=True,
            stop_event=stop,
            ignore_permission_denied=True,
        )
        yield from map(bool, events)
    except (RuntimeError, UnicodeError, OSError):
        # watchfiles ends at a name that is not UTF-8, and at the system's limit on watches.
        # Starting it again is no cure: a folder of such a name would end it at once.
        yield from _polled(folders, ignored, stop)


def _polled(folders: Sequence[str], ignored: str, stop: threading.Event) -> Iterator[bool]:
    """The first tick tells of a change, as events were lost before it."""
    known, due_s = None, 0.0
    while not stop.wait(_TICK_S):
        before = known
        if (began_s := time.monotonic()) >= due_s:
            known = sum(map(hash, _states(folders, ignored)))
            due_s = began_s + (time.monotonic() - began_s) / _POLLING_SHARE
        yield known != before


def _states(folders: Sequence[str], ignored: str) -> Iterator[tuple[str, int, int, int]]:
    """Each file's path, size and times."""
    seen = {ignored}
    for folder in folders:
        for top, inner, names in os.walk(folder, followlinks=True):
            if (real := urls.real_path(top)) in seen:
                inner.clear()
                continue
            seen.add(real)
            for path in (os.path.join(top, name) for name in names):
                with contextlib.suppress(OSError):
                    found = os.stat(path)
                    yield path, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def writers() -> Callable[[str], bool]:
    """A test of whether a process here holds a file open to write, however long it has paused."""
    if sys.platform == "win32":  # There, listing every open file is slow, and gives no modes.
        return system.is_open_to_write
    paths = set()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            paths |= {f.path for f in process.open_files() if getattr(f, "mode", "w") != "r"}
    return paths.__contains__
