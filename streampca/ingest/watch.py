"""Keeping a store in step with folders as files arrive."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from streampca.errors import BudgetError, InputError, checked_seconds
from streampca.ingest.run import IngestOptions
from streampca.io import changes, urls
from streampca.recipe import RecipeOptions
from streampca.sources import Checks, Listing, Part, infer_recipe
from streampca.store import Commit, Store

T = TypeVar("T")


class _Gate:
    """Lets a file through once it has been left alone, and once for each state that it has."""

    def __init__(self, settle_s: float) -> None:
        self._settle_s = settle_s
        self._tried: dict[str, int] = {}
        self.begin()

    def begin(self) -> None:
        self.is_waiting = False
        self._has_writer: Callable[[str], bool] | None = None
        self._passed: dict[str, int] = {}

    def end(self, unreadable: Sequence[str]) -> None:
        for name in unreadable:
            while name and name not in self._passed:  # From a page to its member, and its file.
                name = name.rpartition("#")[0]
            if name:
                self._tried[name] = self._passed[name]

    def __call__(self, part: Part) -> bool:
        if self._tried.get(part.name) == part.stamp:
            return False
        if self._has_writer is None:
            self._has_writer = changes.writers()
        try:
            paths = _files_of(part.location)
            # A copy can set the time of modification, but not `st_ctime`. On Windows that is the
            # time of creation, so both count.
            times_s = [t for one in map(os.stat, paths) for t in (one.st_ctime, one.st_mtime)]
        except OSError:  # It is gone, or its writer has just renamed a piece of it.
            self.is_waiting |= os.path.exists(part.location)
            return False
        now_s = time.time()
        is_fresh = any(abs(now_s - time_s) < self._settle_s for time_s in times_s)
        if is_fresh or any(map(self._has_writer, paths)):
            self.is_waiting = True
            return False
        self._passed[part.name] = part.stamp
        return True


def _files_of(location: str) -> list[str]:
    """The file that a path leads to, or a Zarr array's folder and everything in it."""
    path = os.path.realpath(location)
    return [path, *(os.path.join(top, name) for top, _, names in os.walk(path) for name in names)]


def watch(
    store: Store,
    folders: Sequence[urls.Location],
    index: Callable[[Sequence[str], Callable[[Part], bool]], tuple[T, Sequence[str]]],
    settle_s: float,
    stop: threading.Event | None,
    checks: Checks,
    options: IngestOptions,
) -> Iterator[T]:
    """Call `index(folders, accept)` now and after each change, until `stop` is set.

    It gives its result and the names that it could not read.
    """
    settle_s = checked_seconds("--settle", settle_s)
    paths = [urls.canonical(folder) for folder in folders]
    for path in paths:
        if not (urls.is_local(path) and os.path.isdir(path)):
            raise InputError(f"{path} is not a folder on this machine.")
    gate, due_s = _Gate(settle_s), time.monotonic()
    # The first tick starts the first round, when no change can be missed any more.
    for changed in changes.ticks(paths, store.name, stop or threading.Event()):
        if changed:
            due_s = min(due_s, time.monotonic() + settle_s)
        if time.monotonic() < due_s:
            continue
        gate.begin()
        if ready := [path for path in paths if _has_ready(store, path, gate, checks, options)]:
            try:
                result, unreadable = index(ready, gate)
            except InputError:
                if all(_has_ready(store, path, gate, checks, options) for path in ready):
                    raise
                gate.is_waiting = True  # A folder was emptied meanwhile.
            else:
                gate.end(unreadable)
                yield result
        late = gate.is_waiting or changed
        due_s = time.monotonic() + settle_s if late else math.inf


def _has_ready(
    store: Store, path: str, gate: _Gate, checks: Checks, options: IngestOptions
) -> bool:
    """Whether the folder holds a finished file: for a new store, one that can set its recipe."""
    commit = store.head() if store.exists() else Commit()
    recipe, map_files = commit.recipe, options.all_map_files(commit)
    with contextlib.suppress(InputError):
        listing = Listing(
            path, exclude=store.name, videos=options.videos, recipe=recipe, map_files=map_files
        )
        listing.asked = options.asked
        parts = (part for part in listing if not part.problem and gate(part))
        return any(recipe or _is_readable(part, checks) for part in parts)
    return False


def _is_readable(part: Part, checks: Checks) -> bool:
    if part.layout is None:  # Listing has read an array's header already.
        try:
            infer_recipe(Listing(part.location), RecipeOptions(size=(1, 1)), checks)
        except (InputError, BudgetError):
            return False
    return True
