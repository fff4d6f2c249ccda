"""Opens a file of arrays with its format's adapter."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

from streampca.errors import InputError
from streampca.io import urls
from streampca.io.urls import Options
from streampca.recipe import selection_of
from streampca.sources import files
from streampca.sources.formats import zarrs
from streampca.sources.formats.layouts import NotImagesError
from streampca.sources.formats.raw import PickledError, RawArray
from streampca.sources.formats.variables import Entry, Variable
from streampca.sources.parts import Part

_AHEAD_BYTES = {"hdf5": 2**18} | dict.fromkeys(("npy", "idx", "fits", "mrc", "nifti"), 2**12)
_HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"


@contextmanager
def entries(
    part: Part, options: Options, select: tuple[str, ...] | None = None
) -> Iterator[dict[str, Entry]]:
    """The file's arrays by key. Where a format has one array and no names, its key is ""."""
    if part.kind == "zarr":
        level = selection_of(select).get("level", 0)
        yield zarrs.entries(part.location, options, part.key, level)
        return
    with ExitStack() as opened:
        # A part with rows may be a slice, whose size is not the file's. 0 has that looked up.
        size_bytes = 0 if part.layout else part.size_bytes
        ahead_bytes = _AHEAD_BYTES.get(part.kind, 2**22)
        file = opened.enter_context(
            files.open_file(part.location, options, size_bytes, ahead_bytes)
        )
        if part.kind == "hdf5":
            yield _by_content(file, part, options, opened)
        elif part.kind == "npz":
            yield _packed_arrays(file, part.key, opened)
        elif part.kind == "fits":
            from streampca.sources.formats import fits

            yield fits.entries(file, part.key, opened)
        elif part.kind.endswith(".gz"):
            import gzip

            stream: Any = opened.enter_context(gzip.open(file))
            yield {"": Entry.of(_only_array(stream, part.kind))}
        else:
            variable = _only_array(file, part.kind)
            if 0 < size_bytes < variable.values.end_bytes:
                raise InputError("the file is truncated")
            yield {"": Entry.of(variable)}


def _only_array(file: IO[bytes], kind: str) -> Variable:
    is_stream = kind.endswith(".gz")
    if kind == "mrc":
        from streampca.sources.formats import mrc

        return mrc.variable(file)
    if kind.startswith("nifti"):
        from streampca.sources.formats import nifti

        return nifti.variable(file, is_stream=is_stream)
    return Variable(RawArray(file, is_stream=is_stream))


def _by_content(
    file: IO[bytes], part: Part, options: Options, opened: ExitStack
) -> dict[str, Entry]:
    """NetCDF and MATLAB files are HDF5 now, and their older forms have the same suffixes."""
    from streampca.sources.formats import hdf5, matlab

    head = file.read(520)
    file.seek(0)
    if head.startswith(b"CDF"):
        from streampca.sources.formats import netcdf3

        return netcdf3.entries(file, part.location if urls.is_local(part.location) else None)
    if head[124:128] in (b"\0\1IM", b"\1\0MI"):
        return matlab.entries(file)
    if head.startswith(b"\x0e\x03\x13\x01"):
        raise InputError("it is HDF4, which is not read; convert it with `h4toh5`")
    is_matlab = head.startswith((b"MATLAB", _HDF5_MAGIC)) or head[512:] == _HDF5_MAGIC
    if head and not is_matlab and part.name.lower().endswith(".mat"):  # Many programs use it.
        raise NotImagesError("it is not a MATLAB file of version 5 or later")
    return hdf5.entries(file, part.location, part.key, options, opened)


def _packed_arrays(file: IO[bytes], key: str | None, opened: ExitStack) -> dict[str, Entry]:
    import zipfile

    archive = opened.enter_context(zipfile.ZipFile(file))
    keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    found = {}
    for one in [key] if key and key in keys else keys:
        try:
            stream = opened.enter_context(archive.open(f"{one}.npy"))
            found[one] = Entry.of(Variable(RawArray(stream, is_stream=True)))
        except PickledError:
            if one == key or len(keys) == 1:
                raise
    return found
