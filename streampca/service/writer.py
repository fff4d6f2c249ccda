"""Adding posted images, and folding them into the model in batches."""

from __future__ import annotations

import copy
import hashlib
import logging
import re
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from streampca import sources
from streampca.errors import InputError, NoVarianceError, StreamPCAError
from streampca.recipe import Recipe
from streampca.sources import Named

if TYPE_CHECKING:
    from streampca.archive import Archive

BATCH_S = 5.0  # How long a posted image waits for others to share its update.
_ANY_PICTURE = Recipe((8, 8), "float64")
_log = logging.getLogger("streampca.service")


def _stored_name(file: Named) -> str:
    """With the content's digest in it, a post can be repeated but never replaces another image."""
    base = re.sub(r"[^\w.-]+", "_", re.split(r"[/\\]", file.name)[-1])[-100:].lstrip(".")
    return f"upload/{hashlib.sha256(file.data).hexdigest()[:20]}/{base or 'image'}"


class Writer:
    def __init__(self, archive: Archive, max_pixels: int) -> None:
        # Writing shrinks a store's cache, so it gets its own, and the queries' stays warm.
        self._archive = copy.copy(archive)
        self._archive.store = copy.copy(archive.store)
        self._archive._for_writing()  # A store that cannot be written is refused now.
        self._max_pixels = max_pixels
        self._due, self._closed = threading.Event(), threading.Event()
        if archive.info().n_pending:  # An earlier run may have stopped before its update.
            self._due.set()
        # An update that is cut off harms nothing, so the process need not wait for it.
        threading.Thread(target=self._fold, name="updates", daemon=True).start()

    def add(self, files: Sequence[Named], label: str | None) -> dict[str, Any]:
        """Durable on return. One unreadable file refuses them all."""
        recipe = self._archive.snapshot().commit.recipe or _ANY_PICTURE
        for file in files:
            try:
                sources.decode(file.data, recipe, max_pixels=self._max_pixels)
            except InputError as error:
                raise type(error)(f"{file.name}: {error} Nothing was stored.") from error
        names = [_stored_name(file) for file in files]
        named = [Named(name, file.data) for name, file in zip(names, files, strict=True)]
        labels = dict.fromkeys(names, label) if label else None
        ingested = self._archive.ingest(named, labels=labels)
        if ingested.added:
            self._due.set()
        version = self._archive.snapshot().commit.version
        return ingested.to_json() | {"names": names, "version": version}

    def _fold(self) -> None:
        pause_s = BATCH_S
        while self._due.wait() and not self._closed.wait(pause_s):
            self._due.clear()
            began_s = time.monotonic()
            try:
                self._archive.update()
            except NoVarianceError:
                pass  # There is nothing to model until a different image comes.
            except StreamPCAError as error:
                _log.warning("The model was not updated, and will be tried again: %s", error)
                self._due.set()
            # Updates take at most a third of the time, however large the model is.
            pause_s = max(BATCH_S, 2 * (time.monotonic() - began_s))

    def close(self) -> None:
        self._closed.set()
        self._due.set()
