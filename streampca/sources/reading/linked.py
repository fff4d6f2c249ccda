"""Reading the rows of an array that is linked, and so stays where it is."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.io import failures, urls
from streampca.io.urls import Options
from streampca.recipe import Recipe
from streampca.sources import files
from streampca.sources.decoding import Pictures, Request
from streampca.sources.discovery.names import find
from streampca.sources.formats import choice, openers, plain_tiffs, stacks, views
from streampca.sources.formats.layouts import Wanted, layout_of
from streampca.sources.formats.raw import RawArray
from streampca.sources.formats.variables import Variable
from streampca.sources.kinds import STACK_KINDS, STREAMED_KINDS
from streampca.sources.parts import Part
from streampca.sources.preprocess.rows import preprocess

_NOT_IN_PLACE = "it is not an array that can be read in place"


@contextmanager
def _blamed_on(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise InputError(
            f"Cannot read {urls.canonical(name)}: {failures.reason(error, name)}."
        ) from error


def _found(name: str, options: Options) -> Part:
    found = find(name, options)
    if found.kind not in (*STACK_KINDS, "image") or found.kind in STREAMED_KINDS:
        raise InputError(_NOT_IN_PLACE)
    return found


def can_link(part: Part, recipe: Recipe) -> bool:
    """Whether a listed part's images can later be read where they are, in any order."""
    if part.kind == "image":
        return plain_tiffs.header(part, recipe) is not None
    return part.n_rows is not None and part.array is None


def open_array(name: str, options: Options = None) -> Part:
    """The part of an array whose rows can be read in any order, as it is now."""
    with _blamed_on(name):
        return stacks.describe(_found(name, options), Wanted(), options)[0]


def array_stamp(name: str, options: Options = None) -> int:
    """The stamp that a linked array has now, however its axes are read."""
    with _blamed_on(name):
        if (found := _found(name, options)).kind == "image":
            return found.stamp
        with openers.entries(found, options) as entries:
            key = choice.named(entries, found.key or "")
            return stacks.located(found, key, entries[key], options).stamp


class LinkedArray(ExitStack):
    """It is opened by the first read, and stays open to the end of the `with` block."""

    def __init__(self, name: str, recipe: Recipe, options: Options = None) -> None:
        super().__init__()
        self._name, self._recipe, self._options = name, recipe, options
        self._stacks: dict[bool, Any] = {}

    def _opened(self, is_bare: bool) -> Any:
        found = _found(self._name, self._options)
        if found.kind == "image":
            if (header := plain_tiffs.header(found, self._recipe)) is None:
                raise InputError(_NOT_IN_PLACE)
            return RawArray(self.enter_context(files.open_file(found.location, None)), header)
        variable = self.enter_context(stacks.open_variable(found, self._options))
        if is_bare:
            variable = Variable(getattr(variable.values, "unreversed", variable.values))
        return views.stack_of(variable, layout_of(variable, Wanted.by(self._recipe)))

    def rows(self, start: int, stop: int, *, is_bare: bool = False) -> Array:
        """As (n, *recipe.shape). A row that ingest would skip comes as it is, or as zeros.

        `is_bare` sets the file's metadata aside, as release 0.1.0 did.
        """
        with _blamed_on(self._name):
            if is_bare not in self._stacks:
                self._stacks[is_bare] = self._opened(is_bare)
            blocks = stacks.rows(self._stacks[is_bare], start, stop, Request())
            runs = [run for block in blocks for run in self._in_form(block)] if stop > start else []
        if runs and len(runs[0].pixels) == stop - start:
            return runs[0].pixels
        out = np.zeros((stop - start, *self._recipe.shape), self._recipe.dtype)
        for run in runs:
            out[run.number - start :][: len(run.pixels)] = run.pixels
        return out

    def _in_form(self, block: Pictures) -> list[Pictures]:
        """Pixels that have the store's form need no look, as their digests will vouch for them."""
        recipe, pixels = self._recipe, block.pixels
        if (pixels.shape[1:], pixels.dtype) == (recipe.shape, np.dtype(recipe.dtype)):
            return [block._replace(pixels=np.ascontiguousarray(pixels))]
        return [rows for rows in preprocess(block, recipe) if isinstance(rows, Pictures)]
