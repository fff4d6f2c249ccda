"""A command's answers as a CSV or Parquet file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from streampca.io import urls
from streampca.io.tables import TABLE_SUFFIXES, Columns, writing_table
from streampca.store.output_paths import Outputs

T = TypeVar("T")
_BLOCK_ROWS = 4096


class AnswerTable:
    """A path that must not be written is refused at once, before the work that fills it."""

    def __init__(self, location: urls.Location, outputs: Outputs, columns: Columns) -> None:
        outputs.check_file(location, *TABLE_SUFFIXES, titles=columns)
        self._location, self._options, self._columns = location, outputs.options, columns

    def saving(
        self, answers: Iterable[T], rows_of: Callable[[T], Iterable[Sequence[Any]]]
    ) -> Iterator[T]:
        """The same answers. The file appears once the last has been taken."""
        with writing_table(self._location, self._options, self._columns) as add:
            rows: list[Sequence[Any]] = []
            for answer in answers:
                rows += rows_of(answer)
                if len(rows) >= _BLOCK_ROWS:
                    add(rows)
                    rows = []
                yield answer
            if rows:
                add(rows)
