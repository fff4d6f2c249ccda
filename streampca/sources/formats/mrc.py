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
    return Variable(values, tuple(map(axis, ("volume", "z", "y", "x")[-len(shape) :])))
