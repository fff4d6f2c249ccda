"""Writing one file, on a disk or an object store, so that it appears whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from typing import IO

from streampca.errors import InputError, StreamPCAError
from streampca.io import failures, filesystems, system, urls
from streampca.io.storage import TEMPORARY, new_name

# s3fs holds ten parts of an upload in memory, and its own size for each is 50 MB.
_PART_BYTES = 5 << 20

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp")
PICTURE_MARK = "streampca contact sheet"  # The EXIF Software tag by which we know our own.


def suffix_of(location: urls.Location, *allowed: str) -> str:
    suffix = os.path.splitext(urls.canonical(location))[1].lower()
    if suffix not in allowed:
        raise InputError(f"{urls.canonical(location)} must end with {' or '.join(allowed)}.")
    return suffix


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
    path = urls.local_path(location)
    with explained(location, OSError), _staging_path(path) as staged:
        with open(staged, "x+b") as file:
            yield file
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
def _staging_path(path: str | None) -> Iterator[str]:
    """A free path beside the local `path`, or for a remote file in the temporary folder."""
    if path is None:
        import tempfile

        with tempfile.TemporaryDirectory(prefix="streampca-") as folder:
            yield os.path.join(folder, "upload")
        return
    with contextlib.suppress(FileExistsError):  # A file in the way is `open`'s to report.
        os.makedirs(os.path.dirname(path), exist_ok=True)
    staged = os.path.join(os.path.dirname(path), TEMPORARY + new_name())
    try:
        yield staged
    finally:
        with contextlib.suppress(OSError):
            os.unlink(staged)


def _upload(staged: str, url: urls.Location, options: urls.Options, replace: bool) -> None:
    """s3fs and gcsfs show an object only once it is whole, and cancel an upload that fails."""
    fs, path = filesystems.filesystem(url, options)
    mode = "overwrite" if replace else "create"
    with explained(url, Exception):  # Each fsspec back end has its own exception classes.
        failures.retrying(lambda: fs.put_file(staged, path, mode=mode, chunksize=_PART_BYTES))
