"""The members of a tar or zip file, and the samples that neighbouring members form."""

from collections.abc import Iterable, Iterator
from typing import IO, Any, NamedTuple, Protocol

from streampca.sources.kinds import is_hidden

# More members than this under one key are a numbered series, such as cat.0.jpg, cat.1.jpg, ...
_LONGEST_SAMPLE = 64


class Member(NamedTuple):
    name: str
    size_bytes: int
    offset: int  # Of its first header.
    place: float  # From 0 to 1 through the file.
    handle: Any  # What its container needs to read it.


class Container(Protocol):
    def members(self) -> Iterator[Member]:
        """In the order in which they were packed, without folders."""

    def open(self, member: Member) -> IO[bytes]: ...

    def read(self, member: Member) -> bytes: ...


def label_stem(name: str) -> str:
    """How the names begin that a `.cls` member labels. Empty for any other member."""
    return name[: -len("cls")] if name[-4:].lower() == ".cls" else ""


def in_samples(members: Iterable[Member]) -> Iterator[tuple[Member, bool]]:
    """Each member, and whether it begins a sample. No label reaches from one sample to another.

    WebDataset groups neighbouring members by their paths up to the first dot. A walk that starts
    at any sample finds the same samples from there on.
    """
    key, previous, stem, length = None, "", "", 0
    for member in members:
        if is_hidden(name := member.name):
            yield member, False
            continue
        dot = name.find(".", name.rfind("/") + 1)
        own_key = name if dot < 0 else name[:dot]
        is_first = own_key != key or (length >= _LONGEST_SAMPLE and _apart(previous, name, stem))
        if is_first:
            key, stem, length = own_key, "", 0
        previous, stem, length = name, label_stem(name) or stem, length + 1
        yield member, is_first


def _apart(previous: str, name: str, stem: str) -> bool:
    """Whether two neighbours in a series share no label. `stem` is that of its latest label."""
    stem = stem or previous[: previous.rfind(".") + 1]
    return previous.startswith(stem) and not name.startswith(stem)
