"""Keeping track of a file whose pieces several tasks read."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from streampca.ingest.tally import Ingested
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


def with_file_counts(work: Iterable[Written]) -> Iterator[Written]:
    """Every task's work, in order. A file's last piece gets its count, if no piece had a fault."""
    n_images, has_fault, is_broken = 0, False, False
    for written in work:
        if (part := written.piece_part) is None:
            yield written
            continue
        skipped = written.tally.skipped
        n_images += written.n_images
        has_fault |= bool(skipped)
        if skipped and skipped[-1].name == part.name:
            if is_broken:  # Several pieces may meet a fault of the whole file. It is listed once.
                skipped.pop()
            is_broken = True
        if written.ends_file:
            yield written._replace(file_count=None if has_fault else n_images)
            n_images, has_fault, is_broken = 0, False, False
        else:
            yield written


def as_whole_files(work: Iterable[Written]) -> Iterator[Written]:
    """The work from `with_file_counts`, with all the pieces of a file as one."""
    pieces: list[Written] = []
    for written in work:
        if written.piece_part is None:
            yield written
            continue
        pieces.append(written)
        if written.ends_file:
            yield _merged(pieces)
            pieces = []


def _merged(pieces: list[Written]) -> Written:
    tally = Ingested()
    for piece in pieces:
        tally.add(piece.tally)
    segments = [segment for piece in pieces for segment in piece.segments]
    same = Catalogue.join([piece.same for piece in pieces])
    whole = pieces[-1]._replace(segments=segments, same=same, tally=tally)
    if whole.file_count is not None:
        whole.set_count(whole.file_count)
    return whole
