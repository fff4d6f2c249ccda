"""Cutting the rows of a NumPy, Zarr, HDF5 or Dask array into reads that follow its chunks."""

import math
from itertools import accumulate, pairwise
from typing import Any


def _first_axis_chunks(array: Any) -> int | tuple[int, ...]:
    """The rows in every chunk or, as Dask gives them, in each one."""
    chunks = getattr(array, "chunks", None)
    return chunks[0] if isinstance(chunks, tuple) and chunks else 1


def chunk_rows(array: Any) -> int:
    """The rows in the longest chunk; 1 for an array without chunks."""
    chunks = _first_axis_chunks(array)
    return max(1, int(max(chunks) if isinstance(chunks, tuple) else chunks))


def row_bytes(array: Any) -> int:
    return max(1, math.prod(array.shape[1:]) * int(array.dtype.itemsize))


def runs(array: Any, start: int, stop: int, most_rows: int) -> list[tuple[int, int]]:
    """The (start, stop) of each read. With a multiple of `chunk_rows`, no chunk is read twice."""
    chunks = _first_axis_chunks(array)
    edges = [start]
    if isinstance(chunks, tuple):  # They may be uneven, so take as many as fit.
        for first, last in pairwise(accumulate(chunks, initial=0)):
            if start < first < stop and last - edges[-1] > most_rows:
                edges.append(first)
    else:
        edges += range(start // most_rows * most_rows + most_rows, stop, most_rows)
    return [(first, last) for first, last in pairwise([*edges, stop]) if first < last]
