"""Vectors that are still pixels, and are made only where they will be used at once.

Making a whole block of vectors would write it to memory, in a type up to four times as wide as the
pixels', only to read it back. A few at a time stay in the processor's cache.
"""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from streampca.arrays import Array


class Converter(Protocol):
    """It makes each value of a vector from that one pixel."""

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def columns(self, run: slice) -> "Converter":
        """The same for a run of its columns."""

    def write(self, pixels: Array, out: Array) -> Array: ...


@dataclass(frozen=True, eq=False)
class Deferred:
    """(n, D) vectors. `rows[a:b]` and `rows[:, a:b]` stay deferred, and `np.asarray` makes them."""

    pixels: Array
    converter: Converter

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape

    @property
    def size(self) -> int:
        return self.pixels.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.converter.dtype

    def __len__(self) -> int:
        return len(self.pixels)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return made(self).astype(dtype or self.dtype, copy=False)

    def __getitem__(self, key: Any) -> Any:
        rows, run = key if isinstance(key, tuple) else (key, slice(None))
        if isinstance(rows, int | np.integer):
            return made(self[[rows]])[0, run]
        if not isinstance(run, slice):
            return made(self[rows])[:, run]
        converter = self.converter if run == slice(None) else self.converter.columns(run)
        return Deferred(self.pixels[rows, run], converter)


def made(rows: Array | Deferred, spare: Array | None = None) -> Array:
    """The rows as an array. Deferred ones are made in `spare`, if that has their type."""
    if not isinstance(rows, Deferred):
        return rows
    if spare is None or spare.dtype != rows.dtype:
        spare = np.empty(rows.shape, rows.dtype)
    return rows.converter.write(rows.pixels, spare)
