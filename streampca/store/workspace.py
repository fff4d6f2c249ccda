"""The solver's `Workspace` in a store: working rows in `scratch`, and results among the models."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, Self

from streampca.arrays import Rows
from streampca.errors import StoreError
from streampca.store.layout import SCRATCH
from streampca.store.log import Store
from streampca.store.long_rows import StoredRows

# The names of working rows have these hex digits after the time. A checkpoint's hash will not.
_TAGS = {"fit": "f170" * 4, "update": "add0" * 4}


class StoreWorkspace:
    """As a context, it discards its results if the work inside fails."""

    is_in_memory = False

    def __init__(self, store: Store, job: Literal["fit", "update"]) -> None:
        self._store, self._tag = store, _TAGS[job]
        self._results: list[StoredRows] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure:
            self.discard_results()

    def empty(self, counts: Sequence[int], n_values: int, dtype: str, *, lasting: bool) -> Rows:
        if not lasting:
            return StoredRows.empty(self._store, SCRATCH, counts, n_values, dtype, self._tag)
        self._results.append(StoredRows.empty(self._store, "models", counts, n_values, dtype))
        return self._results[-1]

    def seal(self, rows: Rows) -> None:
        assert isinstance(rows, StoredRows)
        rows.seal()

    def discard(self, rows: Rows) -> None:
        assert isinstance(rows, StoredRows)
        self._delete(ref.path for ref in rows.refs)

    def discard_results(self) -> None:
        while self._results:
            self.discard(self._results.pop())

    def clear(self) -> None:
        """After the job's commit, delete the working rows that killed jobs of its kind left.

        Such a job that is still running then starts again, from that commit.
        """
        if self._results:
            self._delete(self._left_behind())

    def _left_behind(self) -> Iterator[str]:
        for name in self._store.storage.names(SCRATCH):
            if f"-{self._tag}" in name:
                yield f"{SCRATCH}/{name}"

    def _delete(self, paths: Iterable[str]) -> None:
        with contextlib.suppress(StoreError):  # `compact` reclaims what is left.
            self._store.storage.delete(*paths)
