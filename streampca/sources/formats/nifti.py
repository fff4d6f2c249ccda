"""NIfTI-1 and NIfTI-2 volumes. NiBabel reads the header."""

from typing import IO

from streampca.errors import InputError, require
from streampca.sources.formats.raw import Header, RawArray
from streampca.sources.formats.variables import Variable, axis

_HEAD_BYTES = 540  # The longer of the two headers, without extensions.


def variable(file: IO[bytes], *, is_stream: bool) -> Variable:
    nibabel = require("nibabel", "nifti", "Reading NIfTI")
    head = file.read(_HEAD_BYTES)
    kinds = (nibabel.Nifti1Header, nibabel.Nifti2Header)
    if (kind := next((kind for kind in kinds if kind.may_contain_header(head)), None)) is None:
        raise InputError("it is not a NIfTI file")
    header = kind(head[: kind.sizeof_hdr], check=False)
    shape, offset = header.get_data_shape(), header.get_data_offset() or kind.single_vox_offset
    values = RawArray(
        file, Header(shape, header.get_data_dtype(), True, offset), is_stream=is_stream
    )
    slope, intercept = header.get_slope_inter()
    is_scaled = slope is not None and (slope, intercept) != (1, 0)
    attributes = {"scale_factor": slope, "add_offset": intercept} if is_scaled else {}
    axes = list(map(axis, "xyztuvw"[: len(shape)]))
    # The low three bits give the units of space, and the next three those of time.
    space, time = (int(header["xyzt_units"]) & bits for bits in (0o07, 0o70))
    for place, code in enumerate([space, space, space, time][: len(shape)]):
        if code and (units := nibabel.nifti1.unit_codes.label.get(code)):
            axes[place] = axes[place].with_steps(shape[place], header["pixdim"][place + 1], units)
    return Variable(values, tuple(axes), attributes)
