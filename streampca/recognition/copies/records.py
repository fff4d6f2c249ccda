"""What `duplicates` answers."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from streampca.io.records import Record
from streampca.runtime.budget import format_bytes

RUN = 10_000  # Members that are turned into text at once, as one group may be most of a store.
COLUMNS = {
    "name": str,
    "similarity": float,
    "confirmed": bool,
    "width": int,
    "height": int,
    "bytes": int,
}
GROUP_COLUMNS = {"group": int, "keep": bool} | COLUMNS
QUERY_COLUMNS = {"query": str} | COLUMNS


@dataclass(frozen=True, slots=True)
class Member(Record):
    """A stored image, as compared with its keeper or query. The sizes are its original's."""

    name: str
    similarity: float | None
    confirmed: bool
    width: int | None
    height: int | None
    bytes: int | None

    @property
    def size(self) -> str:
        """Such as "640x480, 52kB", as far as that is known."""
        sides = f"{self.width}x{self.height}" if self.width else ""
        return ", ".join(filter(None, (sides, format_bytes(self.bytes) if self.bytes else "")))


@dataclass(frozen=True)
class Group(Record):
    """The copies of one picture, with the one to keep first; or the stored copies of a `query`.

    With a `threshold`, it is all that a chain of such RMS differences joins. `discardable` names
    the members that `discard` listed.
    """

    query: str | None
    names: list[str]
    members: list[Member]
    positions: list[int]
    threshold: float | None = None
    discardable: tuple[str, ...] = ()

    python_only = ("positions", "discardable")
    optional = ("query", "threshold")

    @classmethod
    def of(
        cls,
        members: list[Member],
        positions: list[int],
        query: str | None = None,
        threshold: float | None = None,
    ) -> "Group":
        return cls(query, [member.name for member in members], members, positions, threshold)

    def json_pieces(self) -> Iterator[str]:
        """The text of `to_json`, a run of members at a time."""
        around = json.dumps(replace(self, names=[], members=[]).to_json()).rsplit("[]", 2)
        lists: tuple[Sequence[Any], ...] = (self.names, self.members)
        for before, items in zip(around, lists, strict=False):
            yield f"{before}["
            for at in range(0, len(items), RUN):
                text = json.dumps(items[at : at + RUN], default=Member.to_json)
                yield f"{', ' if at else ''}{text[1:-1]}"
            yield "]"
        yield around[2]

    def role(self, place: int) -> str:
        """The word by which people are told what the member at that place is."""
        if self.threshold is not None:
            return "near"
        if not self.members[place].confirmed:
            return "unconfirmed"
        if self.query and os.path.realpath(self.query) == os.path.realpath(self.names[place]):
            return "itself"  # Deleting the query for having this "copy" would lose the picture.
        return "copy" if place or self.query is not None else "keep"


def table_rows(numbered: tuple[int, Group]) -> Iterator[Sequence[Any]]:
    """A row for each member, in `GROUP_COLUMNS` or `QUERY_COLUMNS`."""
    number, group = numbered
    for place, member in enumerate(group.members):
        keep = {"keep": True, "copy": False}.get(group.role(place))  # Empty where in doubt.
        lead = (number, keep) if group.query is None else (group.query,)
        yield (*lead, *(getattr(member, column) for column in COLUMNS))
