"""Writing a file or a Zarr, on a disk or an object store, so that it appears whole or never."""

import contextlib
import os
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import IO, TypeVar

from streampca.errors import InputError, StreamPCAError
from streampca.io import failures, filesystems, system, urls
from streampca.io.disk import DiskStorage
from streampca.io.remote import open_storage
from streampca.io.scratch import scratch_folder
from streampca.io.storage import TEMPORARY, Storage, new_name

T = TypeVar("T")

# s3fs holds ten parts of an upload in memory, and its own size for each is 50 MB.
_PART_BYTES = 5 << 20
_CHUNKS_AT_ONCE = 4

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp")
PICTURE_MARK = "streampca contact sheet"  # The EXIF Software tag by which we know our own.
STACK_SUFFIXES = (".npy", ".tif", ".tiff", ".zarr", ".h5", ".nc")
STACK_MARK = "streampca stack"  # A TIFF's Software tag, or the comment on HDF5's root group.
# A Zarr opens by this file. Ours starts with white space, which any other writer would drop.
ZARR_ROOT, ZARR_START = "zarr.json", b" \t \t\n"


def is_stack(location: urls.Location) -> bool:
    return urls.canonical(location).lower().endswith(STACK_SUFFIXES)


def suffix_of(location: urls.Location, *allowed: str) -> str:
    suffix = os.path.splitext(urls.canonical(location))[1].lower()
    if suffix not in allowed:
        raise InputError(f"{urls.canonical(location)} must end with {' or '.join(allowed)}.")
    return suffix


def saved_if_any(answers: Iterator[T], saving: Callable[[Iterator[T]], Iterator[T]]) -> Iterator[T]:
    """The answers through `saving`, which writes them. With no answer there is no file."""
    for first in answers:
        yield from saving(chain([first], answers))


@contextlib.contextmanager
def explained(location: urls.Location, kind: type[Exception]) -> Iterator[None]:
    """Report errors of this `kind` in one line that holds no secret."""
    try:
        yield
    except (StreamPCAError, FileExistsError):
        raise
    except kind as error:
        cause = failures.describe(error, os.fspath(location))
        raise InputError(f"Cannot write {urls.canonical(location)}: {cause}.") from error


@contextlib.contextmanager
def writing(
    location: urls.Location, options: urls.Options = None, *, replace: bool = True
) -> Iterator[IO[bytes]]:
    """A seekable binary file that takes its name only if the block ends well.

    Without `replace`, a name that is taken raises FileExistsError and is left as it is.
    """
    with staged_file(location, options, replace=replace) as staged, open(staged, "x+b") as file:
        yield file


@contextlib.contextmanager
def staged_file(
    location: urls.Location, options: urls.Options = None, *, replace: bool = True
) -> Iterator[str]:
    """As `writing`, but it gives a free local path, for a library that opens files itself."""
    path = urls.local_path(location)
    with explained(location, OSError), _staging_path(path) as staged:
        yield staged
        if path is None:
            _upload(staged, location, options, replace)
            return
        # Otherwise a power cut could leave an empty file in the old one's place.
        system.sync_file(staged)
        if replace:
            system.patiently(os.replace, staged, path)
        else:
            system.add_name(staged, path, os.path.dirname(path))


@contextlib.contextmanager
def staged_zarr(location: urls.Location, options: urls.Options = None) -> Iterator[str]:
    """A free local path for a Zarr, which replaces all at `location` if the block ends well."""
    path = urls.local_path(location)
    with explained(location, OSError), _staging_path(path) as staged:
        yield staged
        if path is None:
            _upload_zarr(Path(staged), open_storage(os.fspath(location), options))
            return
        DiskStorage(os.path.dirname(staged)).sync(os.path.basename(staged))
        with _staging_path(path) as old:  # A rename cannot replace a folder.
            with contextlib.suppress(FileNotFoundError):
                system.patiently(os.rename, path, old)
            try:
                system.patiently(os.rename, staged, path)
            except BaseException:
                with contextlib.suppress(FileNotFoundError):
                    os.rename(old, path)
                raise


def _upload_zarr(staged: Path, storage: Storage) -> None:
    """The metadata is the first to go and the last to come, so that a part never opens."""
    keys = [file.relative_to(staged).as_posix() for file in staged.rglob("*") if file.is_file()]
    chunks = [key for key in keys if not key.endswith(ZARR_ROOT)]
    batches = [chunks[at : at + _CHUNKS_AT_ONCE] for at in range(0, len(chunks), _CHUNKS_AT_ONCE)]
    storage.delete(ZARR_ROOT)
    storage.delete(*storage.names(""))
    try:
        for batch in (*batches, set(keys) - {*chunks, ZARR_ROOT}, [ZARR_ROOT]):
            storage.write_many({key: (staged / key).read_bytes() for key in batch})
    except BaseException:
        with contextlib.suppress(StreamPCAError):
            storage.delete(*storage.names(""))
        raise


@contextlib.contextmanager
def _staging_path(path: str | None) -> Iterator[str]:
    """A free path beside the local `path`, or for a remote file in the temporary folder."""
    if path is None:
        import tempfile

        with tempfile.TemporaryDirectory(prefix="streampca-", dir=scratch_folder()) as folder:
            yield os.path.join(folder, "upload")
        return
    with contextlib.suppress(FileExistsError):  # A file in the way is `open`'s to report.
        os.makedirs(os.path.dirname(path), exist_ok=True)
    staged = os.path.join(os.path.dirname(path), TEMPORARY + new_name())
    try:
        yield staged
    finally:
        with contextlib.suppress(StreamPCAError):
            DiskStorage(os.path.dirname(staged)).delete(os.path.basename(staged))


def _upload(staged: str, url: urls.Location, options: urls.Options, replace: bool) -> None:
    """s3fs and gcsfs show an object only once it is whole, and cancel an upload that fails."""
    fs, path = filesystems.filesystem(url, options)
    mode = "overwrite" if replace else "create"
    with explained(url, Exception):  # Each fsspec back end has its own exception classes.
        failures.retrying(lambda: fs.put_file(staged, path, mode=mode, chunksize=_PART_BYTES))
