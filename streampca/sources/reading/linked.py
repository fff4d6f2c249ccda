"""Reading the rows of an array that is linked, and so stays where it is."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.io import failures, urls
from streampca.io.urls import Options
from streampca.recipe import Recipe
from streampca.sources.decoding import Fault, Request
from streampca.sources.discovery.names import find
from streampca.sources.formats.stacks import describe, pictures
from streampca.sources.kinds import STACK_KINDS, STREAMED_KINDS
from streampca.sources.parts import Part
from streampca.sources.preprocess.rows import preprocess


@contextmanager
def _reading(name: str, options: Options) -> Iterator[Part]:
    """The array's part. Any error in finding or reading it is reported under its name."""
    try:
        found = find(name, options)
        if found.kind not in STACK_KINDS or found.kind in STREAMED_KINDS:
            raise InputError("only .npy, IDX, HDF5 and Zarr arrays can be read in place")
        yield found
    except Exception as error:
        raise InputError(
            f"Cannot read {urls.canonical(name)}: {failures.reason(error, name)}."
        ) from error


def open_array(name: str, options: Options = None) -> Part:
    """The part of an array whose rows can be read in any order, as it is now."""
    with _reading(name, options) as found:
        return describe(found, None, options)


def read_rows(name: str, start: int, stop: int, recipe: Recipe, options: Options = None) -> Array:
    """Rows `start` to `stop` of such an array as it is now, as (n, *recipe.shape).

    A row that ingest would skip comes as zeros.
    """
    out = np.zeros((stop - start, *recipe.shape), recipe.dtype)
    with _reading(name, options) as found:
        part = found._replace(start=start, stop=stop)
        for block in pictures(part, recipe, Request(), options) if stop > start else ():
            for rows in preprocess(block, recipe):
                if isinstance(rows, Fault):
                    continue
                if len(rows.pixels) == len(out):
                    return rows.pixels
                out[rows.number - start :][: len(rows.pixels)] = rows.pixels
    return out
