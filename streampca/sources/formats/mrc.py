"""MRC stacks and volumes. mrcfile reads the header."""

from typing import IO

from streampca.errors import require
from streampca.sources.formats.raw import Header, RawArray
from streampca.sources.formats.variables import Variable, axis


def variable(file: IO[bytes]) -> Variable:
    require("mrcfile", "mrc", "Reading MRC")
    from mrcfile import utils
    from mrcfile.mrcinterpreter import MrcInterpreter

    reader = MrcInterpreter(header_only=True)
    reader._iostream, reader._read_only = file, True  # noqa: SLF001  As its documentation says.
    reader._read(header_only=True)  # noqa: SLF001
    header = reader.header
    shape = tuple(map(int, utils.data_shape_from_header(header)))
    offset = header.nbytes + int(header.nsymbt)
    values = RawArray(file, Header(shape, utils.data_dtype_from_header(header), False, offset))
    names = ("volume", "z", "y", "x")[-len(shape) :]
    steps = {name: header.cella[name] / header[f"m{name}"] for name in "xy" if header[f"m{name}"]}
    if header.ispg and header.mz:  # Space group 0 is a stack of images, which has no depth.
        steps["z"] = header.cella["z"] / header.mz
    axes = (
        axis(name).with_steps(size, steps.get(name, 0), "angstrom")
        for name, size in zip(names, shape, strict=True)
    )
    return Variable(values, tuple(axes))
