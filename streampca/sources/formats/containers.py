"""Images inside tar and zip files, in the order in which they were packed."""

import posixpath
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any, NamedTuple, Self

from streampca.errors import InputError
from streampca.io import urls
from streampca.sources.decoding import Fault, Item, Pictures, Request, fault
from streampca.sources.formats import images
from streampca.sources.kinds import is_hidden, kind_of_name
from streampca.sources.parts import BLOCK_BYTES, Part

_MOST_LABEL_BYTES = 1024
_MOST_WAITING = 16


class _Member(NamedTuple):
    name: str
    size_bytes: int
    open: Callable[[], Any]
    place: float  # From 0 to 1 through the file.


class _StrictInfo(tarfile.TarInfo):
    """tarfile takes a header that is cut short or damaged for the end of the archive."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(tar)
        except tarfile.HeaderError as error:
            if tar.offset and type(error).__name__ != "EOFHeaderError":
                raise InputError("the archive is truncated or damaged") from error
            raise


def _tar_members(file: IO[bytes], size_bytes: int) -> Iterator[_Member]:
    try:
        tar: Any = tarfile.open(fileobj=file, tarinfo=_StrictInfo)  # noqa: SIM115
    except tarfile.ReadError:
        raise InputError("it is not a tar file, or it is truncated") from None
    with tar:
        while (info := tar.next()) is not None:
            tar.members.clear()  # It would otherwise keep every header.
            if not info.isdir():
                opener = partial(tar.extractfile if info.isfile() else _refuse_link, info)
                yield _Member(info.name, info.size, opener, file.tell() / max(1, size_bytes))


def _refuse_link(info: tarfile.TarInfo) -> None:
    raise InputError(
        f"it is only a link to {info.linkname}; pack it with tar -h --hard-dereference"
    )


def _zip_members(file: IO[bytes], size_bytes: int) -> Iterator[_Member]:
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile:
        raise InputError("it is not a zip file, or it is truncated") from None
    with archive:
        infos = sorted(archive.infolist(), key=lambda info: info.header_offset)
        for number, info in enumerate(infos):
            if not info.is_dir():
                name, opener = info.filename.replace("\\", "/"), partial(archive.open, info)
                yield _Member(name, info.file_size, opener, number / len(infos))


def _decoded(member: _Member, name: str, request: Request) -> Iterator[Pictures | Fault]:
    label = posixpath.basename(posixpath.dirname(name)) or None
    page = (request.pick or "")[len(name) + 1 :].partition("#")[0]
    try:
        with member.open() as file:
            own = request._replace(pick=page or None)
            for item in images.decode_file(file, member.size_bytes, own):
                if isinstance(item, Fault):
                    yield item._replace(member=name)
                else:
                    yield item._replace(member=name, label=label)
    except Exception as error:
        yield fault(error, member=name)


def _sample_key(name: str) -> str:
    """WebDataset groups neighbouring members by their paths up to the first dot."""
    folder, _, base = name.rpartition("/")
    return f"{folder}/{base.partition('.')[0]}"


class _Labeller:
    """Holds a sample's pictures back until it is known whether a `.cls` member follows them."""

    def __init__(self) -> None:
        self._waiting: list[Pictures | Fault] = []
        self._key = self._stem = self._label = ""

    def enter(self, name: str) -> Iterator[Pictures | Fault]:
        if (key := _sample_key(name)) != self._key:
            yield from self.release()
            self._key, self._stem = key, ""

    def set_label(self, name: str, label: str) -> Iterator[Pictures | Fault]:
        if self._stem:
            yield from self.release(self._stem)
        self._stem, self._label = name[: -len("cls")], label

    def add(self, item: Pictures | Fault) -> Iterator[Pictures | Fault]:
        n_bytes = sum(held.pixels.nbytes for held in self._waiting if isinstance(held, Pictures))
        if len(self._waiting) >= _MOST_WAITING or n_bytes > BLOCK_BYTES:
            yield from self.release()
        self._waiting.append(item)

    def release(self, stem: str = "") -> Iterator[Pictures | Fault]:
        """Hand on the waiting pictures: all, or the leading ones whose names begin with `stem`."""
        while self._waiting and str(self._waiting[0].member).startswith(stem):
            item = self._waiting.pop(0)
            has_cls = self._stem and str(item.member).startswith(self._stem)
            if has_cls and isinstance(item, Pictures):
                item = item._replace(label=self._label or item.label)
            yield item


def pictures(file: IO[bytes], part: Part, request: Request) -> Iterator[Item]:
    """Each image member's pictures, then the count of the members that are not images."""
    members = (_tar_members if part.kind == "tar" else _zip_members)(file, part.size_bytes)
    # Seeking through a compressed or remote file would cost as much as reading all of it.
    can_spread = urls.is_local(part.location) and part.name.lower().endswith((".tar", ".zip"))
    gap = 1 / request.n_samples if request.n_samples and can_spread else 0.0
    labeller, n_ignored, next_place = _Labeller(), 0, 0.0
    try:
        for member in members:
            name = member.name.removeprefix("./")
            if is_hidden(name):
                n_ignored += 1
                continue
            yield from labeller.enter(name)
            if name.lower().endswith(".cls") and 0 < member.size_bytes <= _MOST_LABEL_BYTES:
                with member.open() as text:
                    label = text.read().decode("utf-8-sig", "replace").strip()
                yield from labeller.set_label(name, label)
            elif kind_of_name(name) != "image":
                n_ignored += 1
            elif request.wants(name) and member.place >= next_place:
                next_place = member.place + gap if gap else 0.0
                for item in _decoded(member, name, request):
                    yield from labeller.add(item)
    except Exception:
        yield from labeller.release()
        raise
    yield from labeller.release()
    if n_ignored:
        yield n_ignored
