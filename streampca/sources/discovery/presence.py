"""Whether a stored name still leads to its file."""

import os
import re
from collections.abc import Callable, Iterable
from concurrent import futures
from contextlib import suppress
from functools import cache
from unicodedata import normalize

from streampca.io import system, urls
from streampca.sources import stamps
from streampca.sources.files import details
from streampca.sources.kinds import file_on_disk, kind_of_name

_REQUESTS_AT_ONCE = 32
# Systems make a disk's mount point in one of these, and delete it when the disk leaves.
_MOUNTS = re.compile(r"/Volumes|/mnt|(/run)?/media(/[^/]+)?")


def is_absent(name: str, options: urls.Options) -> bool:
    """Only a definite "not found" counts. A link into a missing disk is still there."""
    file = file_on_disk(name)
    try:
        if urls.is_local(file):
            if _is_inside_a_file(file):
                return False
            os.lstat(file)
            # Windows still finds a file whose name has changed only in letter case.
            path = urls.canonical(file) if system.IGNORES_CASE else file
            return path != file and path.lower() == file.lower()
        if "://" in file:
            details(file, options)
    except Exception as error:  # Each fsspec back end has its own exception classes.
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def _is_inside_a_file(name: str) -> bool:
    """As "scan.dat#x" is, where only the file's content tells that it holds arrays."""
    file, mark, _ = name.rpartition("#")
    return bool(mark) and kind_of_name(file) is None and os.path.isfile(file)


def absent(names: Iterable[str], options: urls.Options) -> set[str]:
    """Those that `is_absent` holds of. Remote ones are looked up side by side."""
    found, remote = set(), []
    for name in names:
        if "://" in name:
            remote.append(name)
        elif is_absent(name, options):
            found.add(name)
    with futures.ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        answers = pool.map(lambda name: is_absent(name, options), remote)
        return found | {name for name, answer in zip(remote, answers, strict=True) if answer}


def server_of(name: str) -> str:
    """A URL up to its host or bucket. Empty for a path."""
    return "/".join(name.split("/", 3)[:3]) if "://" in name else ""


def _status(name: str) -> os.stat_result | None:
    try:
        return os.stat(file_on_disk(name))
    except OSError:
        return None


class Departures:
    """Tells whether stored files have left their names for others that hold the same images."""

    def __init__(
        self,
        names: Iterable[str],
        options: urls.Options,
        is_given: Callable[[str], bool],
        since_ns: int,
    ) -> None:
        """`is_given` says whether the sources lead to a name. All were stored after `since_ns`."""
        self._since_ns = since_ns
        self._absent, self._is_given = absent(names, options), is_given
        self._doubtful_folder = cache(_doubtful_folder)
        self._is_real = cache(lambda folder: urls.real_path(folder) == folder)
        self.unmounted: dict[str, str] = {}  # For each name that was spared, its mount point.

    def has_left(self, old: str, stamp: int, new: str) -> bool:
        if not urls.is_local(old):
            return old in self._absent
        if old not in self._absent:
            return self._is_alias(old, new) or self._was_succeeded(old, stamp, new)
        folder = self._doubtful_folder(file_on_disk(old).rpartition("/")[0])
        if folder is None or _was_taken_from(folder, stamp, new, self._since_ns):
            return True
        self.unmounted[old] = folder
        return False

    def _is_alias(self, old: str, new: str) -> bool:
        """Whether the old name only leads to the new, and would not be listed beside it.

        A new link of either kind is no move: it can be deleted while the old name stays.
        """
        before, now = _status(old), _status(new)
        if not (before and now and now.st_ino and os.path.samestat(before, now)):
            return False
        if _folded(old) == _folded(new) and not any(map(os.path.islink, (old, new))):
            return now.st_nlink == 1 or os.path.isdir(new)
        if not _leads_to(file_on_disk(old), file_on_disk(new)):
            return False
        return not (self._is_real(os.path.dirname(old)) and self._is_given(old))

    def _was_succeeded(self, old: str, stamp: int, new: str) -> bool:
        """Whether the very file is at the new name, and another that is not read took the old."""
        before, now = _status(old), _status(new)
        # A file system's snapshot has the stamp too, but so has the file that it was taken of.
        if not (before and now) or before.st_ino == now.st_ino or self._is_given(old):
            return False
        return stamps.local_stamp(now) == stamp


def _leads_to(old: str, new: str) -> bool:
    """Of two paths to one file: whether `old` is the entry `new` of a folder, or a link to it."""
    for path in (old, os.path.realpath(old)):
        (ours, name), (theirs, new_name) = os.path.split(path), os.path.split(new)
        with suppress(OSError):
            if _folded(name) == _folded(new_name) and os.path.samefile(ours, theirs):
                return True
    return False


def _folded(name: str) -> str:
    return normalize("NFC", name).casefold()


def _doubtful_folder(folder: str) -> str | None:
    """The nearest that exists of a folder and its parents, if a disk may be missing from it."""
    while not os.path.lexists(folder or "/"):
        if folder == (parent := os.path.dirname(folder)):  # A drive.
            return folder
        folder = parent
    try:
        with os.scandir(folder or "/") as entries:
            return folder if _MOUNTS.fullmatch(folder) or next(entries, None) is None else None
    except NotADirectoryError:
        return None
    except OSError:  # Such as a link into a missing disk.
        return folder


def _is_mount_point(folder: str, since_ns: int) -> bool:
    """Of a doubtful folder. One that has not changed since then cannot have been emptied since."""
    place = _status(folder)
    return place is None or bool(_MOUNTS.fullmatch(folder)) or place.st_ctime_ns < since_ns


def mount_point_above(absent: Iterable[str], since_ns: int) -> str | None:
    """A folder that some of those files, stored after `since_ns`, can only have left on a disk."""
    parents = {file_on_disk(name).rpartition("/")[0] for name in absent if urls.is_local(name)}
    doubtful = sorted({folder for folder in map(_doubtful_folder, parents) if folder})
    return next((folder for folder in doubtful if _is_mount_point(folder, since_ns)), None)


def _was_taken_from(folder: str, stamp: int, new: str, since_ns: int) -> bool:
    """Whether the times show that the file left the folder, and not the disk."""
    place, now = _status(folder), _status(new)
    if now is None:
        return False
    if stamps.local_stamp(now) == stamp:  # The very file, as on a disk that is mounted elsewhere.
        return True
    if place is None or _is_mount_point(folder, since_ns):
        return False
    # A mount point's own time does not change when its disk leaves. A folder's changes when it
    # is emptied: after a copy was made, or as a rename takes the same inode away.
    was_renamed = now.st_mtime_ns <= stamps.ctime_ns_in(stamp, now) <= place.st_ctime_ns
    return was_renamed or place.st_ctime_ns > now.st_ctime_ns
