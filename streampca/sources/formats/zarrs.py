"""Zarr arrays and groups, version 2 or 3."""

import json
from collections.abc import Iterator
from typing import Any

from streampca.errors import InputError
from streampca.io import failures, filesystems, urls
from streampca.io.urls import Options
from streampca.sources import files, folders
from streampca.sources.kinds import ZARR_MARKERS
from streampca.sources.stamps import STAMP_MASK, stamp_of

_MOST_OPEN = 32
_opened: dict[tuple[str, str, bytes], Any] = {}


def metadata(location: str, options: Options) -> bytes | None:
    """The document that makes a folder a Zarr array or group, if it is one."""
    for marker in ZARR_MARKERS:
        try:
            return files.read_all(urls.child(location, marker), options)
        except (FileNotFoundError, NotADirectoryError):
            continue
    return None


def is_store(location: str, options: Options) -> bool:
    """Whether a Zarr group is a streampca store."""
    try:
        return "streampca" in json.loads(metadata(location, options) or b"")["attributes"]
    except (OSError, ValueError, KeyError, TypeError):
        return False


def open_node(location: str, options: Options) -> Any:
    """The array or group. An open one is used again only while its metadata is the same."""
    document = metadata(location, options)
    if document is None:
        raise InputError("there is no Zarr array there")
    key = (location, repr(options), document)
    if (node := _opened.get(key)) is None:
        import zarr

        store: Any
        if urls.is_local(location):
            store = zarr.storage.LocalStore(location, read_only=True)
        else:
            store = _remote_store(location, options)
        version: Any = 3 if b'"node_type"' in document else 2
        node = failures.retrying(lambda: zarr.open(store, mode="r", zarr_format=version))
        if len(_opened) >= _MOST_OPEN:
            _opened.clear()
        _opened[key] = node
    return node


def _remote_store(url: str, options: Options) -> Any:
    from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
    from zarr.storage import FsspecStore

    if urls.is_web(url) and "?" in url:  # Zarr would put keys after the query.
        url, _, query = url.partition("?")
        options = {urls.protocol(url): filesystems.options_for(url, options) | {"params": query}}
    fs, path = filesystems.filesystem(url, options)
    # Left to itself, Zarr opens a second client on its own event loop, which gcsfs then fails to
    # close at exit, with a traceback.
    return FsspecStore(AsyncFileSystemWrapper(fs, asynchronous=True), read_only=True, path=path)


def arrays(group: Any) -> dict[str, Any]:
    return {path: node for path, node in group.members(max_depth=None) if hasattr(node, "shape")}


def _files(location: str, options: Options, above: str = "") -> Iterator[folders.Entry]:
    """Every file below a folder, named by its whole path from there."""
    for entry in folders.entries(location, options):
        if entry.info is None:
            yield from _files(urls.child(location, entry.name), options, above + entry.name)
        else:
            yield entry._replace(name=above + entry.name)


def stamp(location: str, options: Options) -> int:
    """A digest of the place and stamp of every chunk. A web server's cannot be listed."""
    if urls.is_web(location):
        return stamp_of(metadata(location, options))
    return sum(stamp_of(*entry) for entry in _files(location, options)) & STAMP_MASK
