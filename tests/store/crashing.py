"""Watching and breaking a command's file operations, through Python's audit events."""

import contextlib
import os
import re
import sys

import streampca
from streampca.ingest import run

_CHANGES = ("os.link", "os.rename", "os.remove")
_listeners = []


def _kind(event, arguments):
    if event == "open":
        return event if arguments[2] & os.O_WRONLY else "read"
    if event == "os.rename" and re.search(r"/log/\d+\.json$", str(arguments[1])):
        return event if os.path.exists(arguments[1]) else "os.link"  # How Windows commits.
    return event


def _hear(event, arguments):
    if _listeners and (event == "open" or event in _CHANGES):
        listener = _listeners.pop()  # It may use files itself.
        try:
            listener(_kind(event, arguments), str(arguments[0]).replace(os.sep, "/"))
        finally:
            _listeners.append(listener)


sys.addaudithook(_hear)


@contextlib.contextmanager
def listening(listener):
    """Call `listener(kind, path)` before each "read", "open" to write, link, rename or removal."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.clear()


def keep_busy(store, folder, scrap, started):
    """Run every kind of writing command until killed. Each round ends with the folder's images."""
    run.COMMIT_EVERY_S = 0
    archive = streampca.open(store, create=True, workers=2)
    started.set()
    while True:
        for file in sorted(folder.iterdir()):
            archive.index(file, 4)
        archive.remove(scrap)
        archive.compact(grace_s=0)
        archive.index(folder, 4, reindex=True)


def write(store, options, files, common, barrier):
    """One of several writers. All of them also add the file `common`."""
    barrier.wait()
    archive = streampca.open(store, create=True, workers=1, storage_options=options)
    for number, file in enumerate(files):
        archive.index([file, common] if number == 1 else file, 4)
        if number % 2:
            archive.remove(f"{file}#0")
