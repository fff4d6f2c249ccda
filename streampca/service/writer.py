"""Adding posted images, and folding them into the model in batches."""

import hashlib
import io
import logging
import re
import threading
import time
from collections.abc import Sequence
from typing import IO, Any, cast

from streampca import sources
from streampca.archive import Archive
from streampca.errors import BudgetError, InputError, NoVarianceError, StreamPCAError
from streampca.ingest.plan import sampling_checks
from streampca.recipe import Recipe
from streampca.runtime.compute import Compute
from streampca.search.options import query_checks
from streampca.service.turns import Turns
from streampca.sources import Checks, Named
from streampca.sources.formats.objects import contents
from streampca.store import Snapshot

BATCH_S = 5.0  # How long a posted image waits for others to share its update.
_ANY_PICTURE = Recipe((64, 64, 3), "float64")  # For a store that has no recipe yet.
_log = logging.getLogger("streampca.service")


def posted_name(file_name: str, file: IO[bytes]) -> str:
    """With the content's digest in it, a post can be repeated but never replaces another image."""
    base = re.sub(r"[^\w.-]+", "_", re.split(r"[/\\]", file_name)[-1])[-100:].lstrip(".")
    file.seek(0)
    digest = hashlib.file_digest(cast(io.BufferedIOBase, file), "sha256").hexdigest()
    return f"upload/{digest[:20]}/{base or 'image'}"


def recipe_and_checks(
    snapshot: Snapshot, local: Compute, held_bytes: int = 0
) -> tuple[Recipe, Checks]:
    """How to try a file out before it is stored."""
    checks = query_checks(snapshot, local, any_units=not snapshot.commit.n_images)
    admit = sampling_checks(local, held_bytes).admit
    return snapshot.commit.recipe or _ANY_PICTURE, checks._replace(admit=admit)


class Writer:
    def __init__(self, archive: Archive, max_pixels: int, turns: Turns) -> None:
        self._archive, self._max_pixels, self._turns = archive.writer(), max_pixels, turns
        self._due, self._closed = threading.Event(), threading.Event()
        if archive.info().n_pending:  # An earlier run may have stopped before its update.
            self._due.set()
        # An update that is cut off harms nothing, so the process need not wait for it.
        threading.Thread(target=self._fold, name="updates", daemon=True).start()

    def add(self, uploads: Sequence[tuple[str, IO[bytes]]], label: str | None) -> dict[str, Any]:
        """Durable on return. One unreadable file refuses them all."""
        with self._turns.waiting(self._archive) as archive:
            snapshot, local = archive.snapshot(), archive.compute.local
            # An ingest holds all the files in memory.
            n_bytes = sum(file.seek(0, io.SEEK_END) for _, file in uploads)
            recipe, checks = recipe_and_checks(snapshot, local, n_bytes)
            local.allow_picture(n_bytes)
            named = []
            for name, file in uploads:
                try:
                    sources.decode(file, recipe, checks, max_pixels=self._max_pixels)
                except (InputError, BudgetError) as error:
                    raise type(error)(f"{name}: {error} Nothing was stored.") from error
                named.append(Named(posted_name(name, file), contents(file)))
            names = [file.name for file in named]
            ingested = archive.ingest(named, labels=dict.fromkeys(names, label) if label else None)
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
                with self._turns.waiting(self._archive) as archive:
                    archive.update()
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
