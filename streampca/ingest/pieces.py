"""Keeping track of a file whose pieces several tasks read."""

import re
from collections import defaultdict

import numpy as np

from streampca.ingest.task import Written
from streampca.sources import Piece
from streampca.store import Catalogue
from streampca.store.catalogue import ENTRY, INDEX


class StoredPieces:
    """Shares out what the store holds of one file among its pieces.

    Each row goes to one piece only. So where a name comes again in a later piece, that piece
    writes its image, and the last of the name stands.
    """

    def __init__(self, stored: Catalogue) -> None:
        self._stored = stored
        self._rows: dict[str, list[int]] = defaultdict(list)  # By member or page.
        # A patch's member ends with its page.
        members = [member and re.sub(r"#\d+$", "", member) for member in stored.members]
        for row, (entry, index) in enumerate(stored.rows[:, [ENTRY, INDEX]].tolist()):
            self._rows[members[entry] or str(index)].append(row)

    def take(self, piece: Piece) -> Catalogue:
        names = list(self._rows) if piece.names is None else piece.names
        rows = [row for name in names for row in self._rows.pop(name, ())] if self._rows else []
        return self._stored.select(np.array(rows, np.int64))


class Joiner:
    """Sees every task's work in order, and completes a file with its last piece."""

    def __init__(self) -> None:
        self._restart()

    def _restart(self) -> None:
        self._n_images, self._is_faulty, self._is_broken = 0, False, False

    def __call__(self, written: Written) -> Written:
        if (part := written.cut) is None or part.piece is None:
            return written
        skipped = written.tally.skipped
        self._n_images += written.n_images
        self._is_faulty |= bool(skipped)
        if skipped and skipped[-1].name == part.name:
            if self._is_broken:  # A fault of the whole file is listed once.
                skipped.pop()
            self._is_broken = True
        if part.piece.stop is not None:
            return written
        if not self._is_faulty:
            written = written._replace(joined=(part, self._n_images))
        self._restart()
        return written
