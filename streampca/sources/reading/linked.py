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
from streampca.sources.formats import choice, openers, stacks, views
from streampca.sources.formats.layouts import Wanted, layout_of
from streampca.sources.formats.variables import Variable
from streampca.sources.kinds import STACK_KINDS, STREAMED_KINDS
from streampca.sources.parts import Part
from streampca.sources.preprocess.rows import preprocess


@contextmanager
def _reading(name: str, options: Options) -> Iterator[Part]:
    """The array's part. Any error in finding or reading it is reported under its name."""
    try:
        found = find(name, options)
        if found.kind not in STACK_KINDS or found.kind in STREAMED_KINDS:
            raise InputError("it is not an array that can be read in place")
        yield found
    except Exception as error:
        raise InputError(
            f"Cannot read {urls.canonical(name)}: {failures.reason(error, name)}."
        ) from error


def open_array(name: str, options: Options = None) -> Part:
    """The part of an array whose rows can be read in any order, as it is now."""
    with _reading(name, options) as found:
        return stacks.describe(found, Wanted(), options)[0]


def array_stamp(name: str, options: Options = None) -> int:
    """The stamp that such an array has now, however its axes are read."""
    with _reading(name, options) as found, openers.entries(found, options) as entries:
        key = choice.named(entries, found.key or "")
        return stacks.located(found, key, entries[key], options).stamp


def read_rows(
    name: str,
    start: int,
    stop: int,
    recipe: Recipe,
    options: Options = None,
    *,
    is_bare: bool = False,
) -> Array:
    """Rows `start` to `stop` of such an array as it is now, as (n, *recipe.shape).

    A row that ingest would skip comes as zeros. `is_bare` sets the file's metadata aside, as
    release 0.1.0 did.
    """
    out = np.zeros((stop - start, *recipe.shape), recipe.dtype)
    with _reading(name, options) as found, stacks.open_variable(found, options) as variable:
        if is_bare:
            variable = Variable(getattr(variable.values, "unreversed", variable.values))
        stack = views.stack_of(variable, layout_of(variable, Wanted.by(recipe)))
        for block in stacks.rows(stack, start, stop, Request()) if stop > start else ():
            for rows in preprocess(block, recipe):
                if isinstance(rows, Fault):
                    continue
                if len(rows.pixels) == len(out):
                    return rows.pixels
                out[rows.number - start :][: len(rows.pixels)] = rows.pixels
    return out
