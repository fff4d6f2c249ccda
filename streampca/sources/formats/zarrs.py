"""Zarr arrays and groups, version 2 or 3."""

import base64
import contextlib
import json
import struct
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from streampca.errors import InputError
from streampca.io import failures, filesystems, urls
from streampca.io.urls import Options
from streampca.sources import files, folders
from streampca.sources.formats import ome, zarr_chunks
from streampca.sources.formats.variables import Axis, Coordinate, Entry, Variable, axis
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
    version: Any = 3 if b'"node_type"' in document else 2
    key = (location, repr(options), document + _attributes(location, options, version))
    if (node := _opened.get(key)) is None:
        import zarr

        if b"imagecodecs_" in document:
            from imagecodecs.numcodecs import register_codecs

            register_codecs(verbose=False)
        store: Any
        if urls.is_local(location):
            store = zarr.storage.LocalStore(location, read_only=True)
        else:
            store = _remote_store(location, options)
        # A group's consolidated metadata may be out of date, but a web server cannot be listed.
        settings: Any = {"mode": "r", "use_consolidated": None if urls.is_web(location) else False}
        node = failures.retrying(lambda: zarr.open(store, zarr_format=version, **settings))
        if len(_opened) >= _MOST_OPEN:
            _opened.clear()
        _opened[key] = node
    return node


def _attributes(location: str, options: Options, version: int) -> bytes:
    """Version 2 keeps them in a document of their own."""
    with contextlib.suppress(FileNotFoundError):
        return files.read_all(urls.child(location, ".zattrs"), options) if version == 2 else b""
    return b""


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


def entries(
    location: str, options: Options, key: str | None = None, level: object = 0
) -> dict[str, Entry]:
    """An array under the key "", or a group's by their paths. A pyramid gives only one level."""
    node = open_node(location, options)
    if hasattr(node, "shape"):
        return {"": _entry(node, location, options)}
    if key is None and (paths := ome.levels(node.attrs)):
        if (path := ome.level(paths, level)) not in node:
            raise InputError(f"its level {level} should be at {path}, which is missing")
        found = {path: node[path]}
    else:
        found = dict(node.members(max_depth=None))
        for path, group in list(found.items()) if key is None else ():
            if paths := ome.levels(group.attrs):
                for other in set(paths) - {ome.level(paths, level)}:
                    found.pop(f"{path}/{other}", None)
    arrays = {path: array for path, array in found.items() if hasattr(array, "shape")}
    return {path: _entry(a, urls.child(location, path), options) for path, a in arrays.items()}


def _entry(array: Any, location: str, options: Options) -> Entry:
    return Entry(array.shape, array.dtype, partial(_in_group, array, location, options))


def _in_group(array: Any, location: str, options: Options) -> Variable:
    """The groups above an array hold its coordinates, or its OME axes."""
    values = zarr_chunks.stack_of(array, location) if urls.is_local(location) else array
    groups = list(islice(_groups_above(location, options), 2))
    for path, group in groups:
        if path in (paths := ome.levels(group.attrs)):
            level = paths.index(path)
            return Variable(values, ome.axes(group.attrs, array.shape, level), level=level)
    return variable(array, groups[0][1] if groups else None)._replace(values=values)


def _groups_above(location: str, options: Options) -> Iterator[tuple[str, Any]]:
    """Each, from the nearest, with the path from it to `location`."""
    whole, mark, query = location.partition("?") if urls.is_web(location) else (location, "", "")
    folder = whole = whole.rstrip("/")
    # The user may have no right to what lies above a remote store.
    while urls.is_local(location) or not folder.endswith(".zarr"):
        folder = folder.rpartition("/")[0]
        try:
            group = open_node(folder + mark + query, options)
        except Exception as error:
            if failures.is_transient(error):
                raise
            return
        yield whole[len(folder) + 1 :], group


def variable(array: Any, group: Any = None) -> Variable:
    attributes = dict(array.attrs)
    names = getattr(array.metadata, "dimension_names", None) or ()
    if "_ARRAY_DIMENSIONS" in attributes:  # xarray's form of version 2.
        names = attributes["_ARRAY_DIMENSIONS"]
        attributes.setdefault("_FillValue", array.metadata.fill_value)
    elif isinstance(fill := attributes.get("_FillValue"), str) and len(fill) == 12:
        # In version 3, xarray writes a float's eight bytes in Base64.
        with contextlib.suppress(ValueError, struct.error):
            (attributes["_FillValue"],) = struct.unpack("<d", base64.b64decode(fill, validate=True))
    if len(names) != array.ndim:
        return Variable(array, (), attributes)
    return Variable(array, tuple(_axis(name or "", group) for name in names), attributes)


def _axis(name: str, group: Any) -> Axis:
    """Until an ingest wants it, a coordinate is fetched only if the name says nothing."""
    found = axis(name)
    if not name or not hasattr(group, "members"):
        return found
    if found.letter == "?" and name in group:
        found = axis(name, group[name].attrs)
    return found._replace(coordinate=partial(_coordinate, group, name))


def _coordinate(group: Any, name: str) -> Coordinate | None:
    array = group.get(name)
    if getattr(array, "ndim", 0) != 1:
        return None
    return Coordinate(array[:], variable(array).attributes)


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
