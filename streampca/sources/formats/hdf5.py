"""HDF5 files, which include NetCDF 4 and MATLAB 7.3, and the links between them."""

import contextlib
import posixpath
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np

from streampca.errors import InputError, require
from streampca.io import failures, urls
from streampca.io.urls import Options
from streampca.sources import files
from streampca.sources.formats import hdf5_gzip, matlab, packing
from streampca.sources.formats.coordinates import DESCRIPTIONS
from streampca.sources.formats.raw import Header, RawArray
from streampca.sources.formats.variables import Axis, Coordinate, Entry, Variable, axis, text_of

_AHEAD_BYTES = 2**18
_MOST_LINKS = 16  # In one path, as in HDF5 itself.


class _LinkError(InputError):
    """A link is not followed."""


class _Node(NamedTuple):
    """A group or dataset, and the file that it lies in."""

    item: Any
    location: str


def entries(
    file: IO[bytes], location: str, key: str | None, options: Options, opened: contextlib.ExitStack
) -> dict[str, Entry]:
    """The array that `key` leads to, or else all of them."""
    return _Files(location, options, opened).entries(file, key)


class _Files:
    """A file and those that it links to.

    Every link is followed here, step by step. Given a file object, HDF5 would open that same
    object for whichever file a link names.
    """

    def __init__(self, location: str, options: Options, opened: contextlib.ExitStack) -> None:
        self._h5py = require("h5py", "hdf5", "Reading HDF5, NetCDF 4 or MATLAB 7.3")
        self._location, self._options, self._opened = location, options, opened
        self._roots: dict[str, _Node] = {}
        self._files: dict[str, IO[bytes]] = {}

    def entries(self, file: IO[bytes], key: str | None) -> dict[str, Entry]:
        root = self._root(self._location, file)
        node = self._follow(root, key) if key else None
        if key and node and isinstance(node.item, self._h5py.Dataset) and node.item.shape:
            return {key: self._entry(node)}
        return dict(self._below(root, "", set()))

    def _root(self, location: str, file: IO[bytes] | None = None) -> _Node:
        if location not in self._roots:
            enter = self._opened.enter_context
            file = file or enter(files.open_file(location, self._options, 0, _AHEAD_BYTES))
            self._files[location] = file
            # Given a file object, HDF5 takes no lock that would keep the array's owner out.
            self._roots[location] = _Node(enter(self._h5py.File(file, "r")), location)
        return self._roots[location]

    def _entry(self, node: _Node) -> Entry:
        dataset = node.item
        home = None if node.location == self._location else (node.location, dataset.name[1:])
        kind = text_of(dataset.attrs.get("MATLAB_class"))
        is_candidate = not kind or matlab.may_be_images(kind, dataset.shape)
        opener = partial(_variable, dataset, self._files[node.location])
        return Entry(dataset.shape, dataset.dtype, opener, home, is_candidate=is_candidate)

    def _below(self, top: _Node, above: str, seen: set[Any]) -> Iterator[tuple[str, Entry]]:
        """Each array once. A soft link leads only to what has another path."""
        seen.add((top.location, top.item.id))
        for name in sorted(top.item):
            if isinstance(top.item.get(name, getlink=True), self._h5py.SoftLink):
                continue
            try:
                node = self._follow(top, name)
            except _LinkError as error:
                problem = f"{above}{error}"
                yield above + name, Entry((), np.dtype(object), _refuser(problem), None, problem)
                continue
            if node is None or (node.location, node.item.id) in seen or name == matlab.CELLS:
                continue
            if isinstance(node.item, self._h5py.Group):
                yield from self._below(node, f"{above}{name}/", seen)
            elif getattr(node.item, "shape", None):
                seen.add((node.location, node.item.id))
                yield above + name, self._entry(node)

    def _follow(self, start: _Node, path: str, depth: int = 0) -> _Node | None:
        if depth > _MOST_LINKS:
            raise _LinkError(f"{path} is a link in a loop")
        node: _Node | None = self._roots[start.location] if path.startswith("/") else start
        for step in (step for step in path.split("/") if step not in ("", ".")):
            if node is None or not isinstance(node.item, self._h5py.Group):
                return None
            link = node.item.get(step, getlink=True)
            if isinstance(link, self._h5py.ExternalLink):
                node = self._follow(self._other(node, step, link.filename), link.path, depth + 1)
                if node is None:
                    raise _LinkError(
                        f"{step} is a link to {link.filename}, which lacks {link.path}"
                    )
            elif isinstance(link, self._h5py.SoftLink):
                node = self._follow(node, link.path, depth + 1)
            else:
                node = None if link is None else _Node(node.item[step], node.location)
        return node

    def _other(self, node: _Node, step: str, name: str) -> _Node:
        """A file from elsewhere must not lead to the user's other data."""
        folder = node.location.partition("?")[0] if urls.is_web(node.location) else node.location
        folder, path = posixpath.dirname(folder), posixpath.normpath(urls.with_slashes(name))
        if urls.is_local(node.location):
            location = urls.real_path(posixpath.join(folder, path))
            is_near = location.startswith(urls.child(urls.real_path(folder), ""))
        else:
            location = urls.child(folder, path)
            is_near = not path.startswith(("/", "../")) and ":" not in path
        if not is_near:
            raise _LinkError(
                f"{step} is a link to {name}, which is outside this file's folder; give that file"
            )
        try:
            return self._root(location)
        except FileNotFoundError:
            raise _LinkError(f"{step} is a link to {name}, which is missing") from None
        except OSError as error:
            cause = failures.reason(error, location)
            raise _LinkError(f"{step} is a link to {name}, which is unreadable: {cause}") from None


def _refuser(problem: str) -> Callable[[], Variable]:
    def refuse() -> Variable:
        raise InputError(problem)

    return refuse


def _load_filters(dataset: Any) -> None:
    from h5py import h5z

    if not all(map(h5z.filter_avail, hdf5_gzip.filters(dataset))):
        require("hdf5plugin", "hdf5-filters", "Reading HDF5 that is compressed in this way")


def _in_place(dataset: Any, file: IO[bytes]) -> RawArray | None:
    """Values that lie side by side are read without h5py, which serves one thread at a time."""
    if dataset.dtype.kind not in "iuf" or not hdf5_gzip.has_numpys_bytes(dataset):
        return None
    if dataset.chunks or dataset.id.get_storage_size() != dataset.nbytes or _problem(dataset):
        return None
    offset = dataset.id.get_offset()  # None for values that lie in the dataset's own header.
    return RawArray(file, Header(dataset.shape, dataset.dtype, False, offset)) if offset else None


def _variable(dataset: Any, file: IO[bytes]) -> Variable:
    _load_filters(dataset)
    found = with_metadata(dataset, _in_place(dataset, file) or hdf5_gzip.stack_of(dataset))
    return found._replace(holds_lock=hdf5_gzip.holds_lock(dataset), problem=_problem(dataset))


def _problem(dataset: Any) -> str | None:
    if dataset.is_virtual:  # From a file object, it would read as its fill value.
        return "it is a virtual dataset; give the files that hold its values"
    if dataset.external:  # HDF5 would open any path, and take a relative one from our own folder.
        return (
            f"its values lie in the raw file {dataset.external[0][0]}, which is not read; "
            "copy them in with `h5repack -l CONTI`"
        )
    return None


def with_metadata(dataset: Any, values: Any) -> Variable:
    """`values` is the dataset, or a stand-in for it."""
    if "MATLAB_class" in dataset.attrs:
        return matlab.variable(matlab.Reversed(values))
    names = (*packing.ATTRIBUTES, *DESCRIPTIONS, "coordinates")
    attributes: Any = {name: dataset.attrs[name] for name in names if name in dataset.attrs}
    if "DIMENSION_LIST" in dataset.attrs:
        attributes = packing.with_netcdf_fill(attributes, dataset.dtype)
    return Variable(values, tuple(map(_axis, dataset.dims)), attributes)


def _axis(dimension: Any) -> Axis:
    """NetCDF 4 keeps each axis's name and coordinate as a dimension scale."""
    with contextlib.suppress(RuntimeError, KeyError):  # The scale was deleted.
        if len(dimension):
            scale = dimension[0]
            found = axis(dimension.label or posixpath.basename(scale.name or ""), scale.attrs)
            return found._replace(coordinate=partial(_coordinate, scale))
    return axis(dimension.label)


def _coordinate(scale: Any) -> Coordinate | None:
    """NetCDF gives an axis that has no coordinate a scale all the same, and says so in its NAME."""
    if "not a netCDF variable" in text_of(scale.attrs.get("NAME")) or _problem(scale):
        return None
    _load_filters(scale)
    return Coordinate(scale, scale.attrs)
