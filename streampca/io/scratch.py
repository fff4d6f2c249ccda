"""Temporary files that are too large for memory."""

import os
import weakref
from typing import IO

_OFTEN_IN_MEMORY, _ON_DISK = "/tmp", "/var/tmp"


def scratch_folder() -> str:
    """The usual temporary folder, but not /tmp by default: many systems keep that in memory."""
    import tempfile

    folder = tempfile.gettempdir()
    is_default = folder == _OFTEN_IN_MEMORY and not os.environ.get("TMPDIR")
    return _ON_DISK if is_default and os.access(_ON_DISK, os.W_OK) else folder


def scratch_file(owner: object) -> IO[bytes]:
    """A file without a name, which lasts as long as `owner`."""
    import tempfile

    file = tempfile.TemporaryFile(dir=scratch_folder())  # noqa: SIM115
    weakref.finalize(owner, file.close)
    return file
