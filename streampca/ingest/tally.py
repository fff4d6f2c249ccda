"""What an ingest did."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from streampca.io.records import Record

MAX_RECORDED = 100  # Skipped images that one commit's summary lists.


class Unreadable(NamedTuple):
    name: str
    reason: str


@dataclass
class Ingested(Record):
    added: int = 0
    unchanged: int = 0
    replaced: int = 0
    removed: int = 0  # Images whose file is gone, or no longer holds them.
    ignored: int = 0  # Files that are not images.
    converted: int = 0  # Images whose colour or depth was changed to the store's.
    with_gaps: int = 0  # Images that have missing pixels.
    blank: int = 0  # Images that are all white, as white shapes on transparency become.
    skipped: list[Unreadable] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add(self, other: "Ingested") -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)

    def to_summary(self) -> dict[str, Any]:
        """For the log."""
        counts = {name: getattr(self, name) for name in ("added", "replaced", "removed")}
        skipped = [one._asdict() for one in self.skipped[:MAX_RECORDED]]
        counts |= {"n_skipped": len(self.skipped), "skipped": skipped}
        return {name: value for name, value in counts.items() if value}
