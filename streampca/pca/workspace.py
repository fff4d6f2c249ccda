"""Where the wide solver keeps rows as long as an image: in memory, or in a store."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from streampca.arrays import Rows


class Workspace(Protocol):
    @property
    def is_in_memory(self) -> bool:
        """Whether its rows take this process's memory, where a cluster's tasks cannot write."""

    def empty(self, counts: Sequence[int], n_values: int, dtype: str, *, lasting: bool) -> Rows:
        """`sum(counts)` rows for tasks to fill, each a whole number of runs of RUN_VALUES columns.

        The rows of each count can be read without the others. Only `lasting` rows may be sealed.
        """

    def seal(self, rows: Rows) -> None:
        """Make rows durable, once they are filled."""

    def discard(self, rows: Rows) -> None: ...

    def discard_results(self) -> None:
        """Give up all the `lasting` rows so far."""


class InMemory:
    is_in_memory = True

    def empty(self, counts: Sequence[int], n_values: int, dtype: str, *, lasting: bool) -> Rows:
        return np.empty((sum(counts), n_values), dtype)

    def seal(self, rows: Rows) -> None:
        """An array lasts while it is in use."""

    def discard(self, rows: Rows) -> None:
        """An array goes once it is not in use."""

    def discard_results(self) -> None:
        """As `discard`."""


IN_MEMORY = InMemory()
