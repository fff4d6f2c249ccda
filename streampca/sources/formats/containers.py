"""Images inside tar and zip files, in the order in which they were packed."""

from collections.abc import Iterable, Iterator
from typing import IO

from streampca.io import urls
from streampca.sources.decoding import Fault, Item, Pictures, Request, fault
from streampca.sources.formats import encoded, images
from streampca.sources.formats.members import Container, Member, in_samples, label_stem
from streampca.sources.formats.tars import Tar
from streampca.sources.formats.zips import Zip
from streampca.sources.kinds import (
    HEAD_BYTES,
    PICTURE_KINDS,
    folder_label,
    is_dicom,
    is_hidden,
    kind_of_name,
    may_be_image,
)
from streampca.sources.parts import BLOCK_BYTES, Part, Piece

_MOST_LABEL_BYTES = 1024
_MOST_WAITING = 16


def open_container(file: IO[bytes], part: Part) -> Container:
    if part.kind == "tar":
        return Tar(file, part.size_bytes, part.piece.start if part.piece else 0)
    return Zip(file, part.piece.entries if part.piece else None)


def _within(members: Iterable[Member], piece: Piece) -> Iterator[tuple[Member, bool]]:
    """As `in_samples`, for the samples that begin inside the piece."""
    has_begun = not piece.start
    for member, is_first in in_samples(members):
        if is_first:
            if piece.stop is not None and member.offset >= piece.stop:
                return
            has_begun = member.offset >= piece.start or has_begun
        if has_begun:
            yield member, is_first


def _may_hold_pictures(member: Member) -> bool:
    """DICOM files often have no suffix, or a name of numbers and dots."""
    kind = kind_of_name(member.name)
    is_unknown = kind is None and member.size_bytes > HEAD_BYTES and may_be_image(member.name)
    return is_unknown or kind in PICTURE_KINDS


def _decoded(container: Container, member: Member, request: Request) -> Iterator[Item]:
    """A member's pictures, or the count 1 if it turns out to be no image."""
    name, size_bytes = member.name, member.size_bytes
    kind = kind_of_name(name)
    if request.pick:
        request = request._replace(pick=request.pick[len(name) + 1 :].partition("#")[0] or None)
    try:
        if size_bytes <= BLOCK_BYTES and kind == "image":
            yield from images.decode_image(container.read(member), request)
            return
        with container.open(member) as file:
            if kind is None and is_dicom(file.read(HEAD_BYTES)):
                kind = "dicom"
                file.seek(0)
            decode = images.decode_file if kind == "image" else encoded.decode_dicom
            yield from decode(file, size_bytes, request) if kind else (1,)
    except Exception as error:
        yield fault(error)


def _label_in(container: Container, member: Member) -> str | Fault:
    try:
        return container.read(member).decode("utf-8-sig", "replace").strip()
    except Exception as error:
        cause = fault(error)
        return cause._replace(reason=f"its label {member.name} cannot be read: {cause.reason}")


class _Labeller:
    """Holds a sample's pictures back until it is known whether a `.cls` member follows them."""

    def __init__(self) -> None:
        self._waiting: list[tuple[str, Pictures | Fault]] = []
        self._stem = ""  # How the names begin that `_label` is for.
        self._label: str | Fault = ""

    def end_sample(self) -> list[Pictures | Fault]:
        released, self._stem = self._release(), ""
        return released

    def set_label(self, stem: str, label: str | Fault) -> list[Pictures | Fault]:
        released = self._release(self._stem) if self._stem else []
        self._stem, self._label = stem, label
        return released

    def add(self, name: str, item: Pictures | Fault) -> list[Pictures | Fault]:
        released = self._release() if self._waiting and self._is_full() else []
        self._waiting.append((name, item))
        return released

    def _is_full(self) -> bool:
        n_bytes = sum(held.pixels.nbytes for _, held in self._waiting if isinstance(held, Pictures))
        return len(self._waiting) >= _MOST_WAITING or n_bytes > BLOCK_BYTES

    def _release(self, stem: str = "") -> list[Pictures | Fault]:
        """The waiting pictures: all, or the leading ones whose names begin with `stem`."""
        released: list[Pictures | Fault] = []
        while self._waiting and self._waiting[0][0].startswith(stem):
            name, item = self._waiting.pop(0)
            label = self._label if self._stem and name.startswith(self._stem) else ""
            if isinstance(item, Fault):
                released.append(item._replace(member=name))
            elif isinstance(label, Fault):  # Its folder's name would be a wrong label.
                released.append(label._replace(member=name, number=item.number))
            else:
                # A grid describes a whole file, which a member's axes do not.
                own_label = label or folder_label(name)
                released.append(item._replace(member=name, label=own_label, grid=None))
        return released


def pictures(file: IO[bytes], part: Part, request: Request) -> Iterator[Item]:
    """Each image member's pictures, then the count of the members that are not images."""
    container = open_container(file, part)
    # Seeking through a compressed or remote file would cost as much as reading all of it.
    can_spread = urls.is_local(part.location) and part.name.lower().endswith((".tar", ".zip"))
    gap = 1 / request.n_samples if request.n_samples and can_spread else 0.0
    if gap:
        yield from _sample(container, gap, request)
        return
    labeller, n_ignored, damage = _Labeller(), 0, None
    try:
        for member, is_first in _within(container.members(), part.piece or Piece(0, None)):
            name = member.name
            if is_first:
                yield from labeller.end_sample()
            if not is_first and is_hidden(name):  # A hidden member never begins a sample.
                n_ignored += 1
            elif _may_hold_pictures(member):
                for item in _decoded(container, member, request) if request.wants(name) else ():
                    if isinstance(item, int):
                        n_ignored += item
                    else:
                        yield from labeller.add(name, item)
            elif (stem := label_stem(name)) and 0 < member.size_bytes <= _MOST_LABEL_BYTES:
                yield from labeller.set_label(stem, _label_in(container, member))
            else:
                n_ignored += 1
    except Exception as error:  # What came before it still counts.
        damage = error
    yield from labeller.end_sample()
    if n_ignored:
        yield n_ignored
    if damage:
        raise damage


def _sample(container: Container, gap: float, request: Request) -> Iterator[Item]:
    """The pictures of members whose places are at least `gap` apart, without their labels."""
    next_place = 0.0
    for member in container.members():
        if member.place >= next_place and _may_hold_pictures(member) and not is_hidden(member.name):
            for item in _decoded(container, member, request):
                if not isinstance(item, int):
                    next_place = member.place + gap
                    yield item
