"""What an ingest did."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from streampca.io.records import Record
from streampca.recipe import format_size
from streampca.sources.changes import OF_PICTURES, Change
from streampca.sources.parts import Rows

MAX_RECORDED = 100  # Skipped images that one commit's summary lists.
_CHANGES = ("added", "replaced", "removed", "moved", "relabelled", "embedded")
_TEXTS = ("resized_to", "first_missing")
_FIELDS = {  # Where each change is counted.
    Change.CONVERTED: "converted",
    Change.RESIZED: "resized",
    Change.FLATTENED: "flattened",
    Change.FIRST_FRAME: "animations",
    Change.PARTIAL_TILES: "trimmed",
    Change.PARTIAL_BINS: "trimmed",
}


@cache
def _fields(changes: Change) -> list[tuple[str, bool]]:
    """Each field that counts these changes, and whether it counts pictures rather than images."""
    return [(_FIELDS[change], change in OF_PICTURES) for change in changes]


class Unreadable(NamedTuple):
    name: str
    reason: str


@dataclass
class Ingested(Record):
    added: int = 0
    unchanged: int = 0
    replaced: int = 0
    removed: int = 0  # Images whose file is gone, or no longer holds them.
    moved: int = 0  # Images that were found under another name, and took it.
    missing: int = 0  # Stored images whose files are gone from the folders that were given.
    first_missing: str | None = None  # One of those files.
    relabelled: int = 0  # Stored images whose label changed.
    embedded: int = 0  # Stored images that were given embeddings, when their store got a network.
    ignored: int = 0  # Files that are not images.
    converted: int = 0  # Images whose colour or depth was changed to the store's.
    resized: int = 0
    resized_to: str | None = None  # Such as "64x48", if any image was.
    flattened: int = 0  # Images whose transparency was put on white.
    animations: int = 0  # Those whose later frames were left out.
    trimmed: int = 0  # Pictures that lost edges which filled no patch, or no square of `--bin`.
    with_gaps: int = 0  # Images that have missing pixels.
    blank: int = 0  # Images that are all white, as white shapes on transparency become.
    skipped: list[Unreadable] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def has_changes(self) -> bool:
        return any(getattr(self, name) for name in _CHANGES)

    def add(self, other: "Ingested") -> None:
        for name, value in vars(other).items():
            own = getattr(self, name)
            setattr(self, name, own or value if name in _TEXTS else own + value)

    def count_changes(self, rows: Rows) -> None:
        if not rows.changes:
            return
        for name, is_of_pictures in _fields(rows.changes):
            setattr(self, name, getattr(self, name) + (1 if is_of_pictures else len(rows.pixels)))
        if self.resized and not self.resized_to:
            self.resized_to = format_size((rows.pixels.shape[2], rows.pixels.shape[1]))

    def to_summary(self) -> dict[str, Any]:
        """For the log."""
        counts = {name: getattr(self, name) for name in _CHANGES}
        skipped = [one._asdict() for one in self.skipped[:MAX_RECORDED]]
        counts |= {"n_skipped": len(self.skipped), "skipped": skipped}
        return {name: value for name, value in counts.items() if value}
