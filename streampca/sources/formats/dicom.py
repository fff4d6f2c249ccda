"""DICOM, an image at a time: a frame, or what `--axes` and `--select` make of the frames."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO

import numpy as np

from streampca.arrays import Array
from streampca.grids import Grid
from streampca.sources.decoding import Fault, Item, Pictures, Request, fault
from streampca.sources.formats import coordinates, dicom_grids, selections
from streampca.sources.formats.dicom_files import DicomFile, TruncatedError
from streampca.sources.formats.measured import Measured
from streampca.sources.formats.variables import Axis, Variable

_FRAME_AXES = tuple(Axis(letter, letter) for letter in "yxc")


def frames(
    file: IO[bytes], request: Request, numbers: Sequence[int] | None = None
) -> Iterator[Item]:
    """All frames, or those of these rising `numbers`. A file with no image gives the count 1.

    The only image of a file has the number -1.
    """
    dicom = DicomFile(file)
    if not dicom.n_frames:
        yield 1
        return
    dicom.admit(request)
    if request.wanted:
        yield from _selected(dicom, request)
        return
    if numbers is None:
        every = request.every
        numbers = request.spread(dicom.n_frames) if every == 1 else range(0, dicom.n_frames, every)
    for number in filter(request.wants, numbers) if dicom.n_frames > 1 else numbers:
        yield _picture(dicom, number)


def outline(file: IO[bytes]) -> tuple[int, int, int]:
    """The width, height and number of frames."""
    dicom = DicomFile(file)
    return dicom.header.get("Columns", 0), dicom.header.get("Rows", 0), dicom.n_frames


def _picture(dicom: DicomFile, number: int) -> Pictures | Fault:
    shown = number if dicom.n_frames > 1 else -1
    try:
        values, white = dicom.frame(number)
    except TruncatedError:
        raise
    except Exception as error:
        return fault(error, shown)
    grid = partial(dicom_grids.grid_of, dicom.header, dicom.n_frames, values.shape)
    return Measured(values[None], shown, white=white, grid=grid)


class _FrameArray:
    """A file's frames as one array."""

    def __init__(self, dicom: DicomFile) -> None:
        self._dicom = dicom
        self._first, self.white = dicom.frame(0)
        self.dtype, self.shape = self._first.dtype, (dicom.n_frames, *self._first.shape)
        self.chunks = (1, *self._first.shape)

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Array:
        along, *within = key if isinstance(key, tuple) else (key,)
        numbers = range(self.shape[0])[along]
        block = np.empty((len(numbers), *self._first[*within].shape), self.dtype)
        for row, number in zip(block, numbers, strict=True):
            values = self._dicom.frame(number)[0] if number else self._first
            np.copyto(row, values[*within], casting="safe")
        return block

    def variable(self, counting: Axis, level: int | None) -> Variable:
        """A lone frame has no axis that counts it, or `--select z=0` would take every slice."""
        axes = _FRAME_AXES[: self._first.ndim]
        if self.shape[0] == 1:
            return Variable(self._first, axes, level=level)
        return Variable(self, (counting, *axes), level=level)


def _selected(dicom: DicomFile, request: Request) -> Iterator[Pictures | Fault]:
    assert request.wanted is not None
    array, counting = _FrameArray(dicom), dicom_grids.counting(dicom.header, dicom.n_frames)
    axis = Axis(counting.name, "n")
    if counting.coordinate is not None:
        axis = axis.with_values(counting.coordinate, counting.attributes)
    variable = array.variable(axis, None if selections.level_of(request.wanted) else 0)
    selection = selections.Selection(variable, request, are_sides_known=True)
    selection.check_channels(len(variable.axes) - 1 if len(array.shape) == 4 else None)

    def grid() -> Grid:
        own = dicom_grids.numbered(coordinates.grid_of(variable, selection.layout), dicom.header)
        is_slice = dicom.n_frames == 1 and not own.counting  # It keeps its place in its series.
        return own._replace(dimensions=(counting, *own.dimensions)) if is_slice else own

    numbers = selection.numbers()
    taken = (numbers[place] for place in request.spread(len(numbers)))
    has_runs = selection.layout.letters[-1] == "n"  # A frame then holds several images.
    for item in selection.pictures(
        taken if selection.is_lone else filter(request.wants, taken), in_runs=has_runs
    ):
        number = -1 if selection.is_lone else item.number
        if isinstance(item, Fault):
            yield item._replace(number=number)
        else:
            yield Measured(item.pixels, number, white=array.white, grid=grid)
