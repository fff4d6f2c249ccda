"""The method that finds images which do not belong."""

from __future__ import annotations

from operator import attrgetter
from typing import TYPE_CHECKING

from streampca.archive.queries import Queries
from streampca.io import urls

if TYPE_CHECKING:
    from streampca.recognition.outliers import Outlier


class Outliers(Queries):
    def outliers(
        self,
        n: int = 20,
        *,
        by: str = "overall",
        sheet: urls.Location | None = None,
        output: urls.Location | None = None,
        force: bool = False,
    ) -> list[Outlier]:
        """The `n` images that belong least, by "overall", "residual", "distance" or "label".

        `output` is a .csv or .parquet file for the same records.
        """
        from streampca.recognition.outliers import outliers
        from streampca.recognition.outliers.records import COLUMNS

        page = None if sheet is None else self._sheet(sheet, force)
        table = None if output is None else self._table(output, force, COLUMNS)
        found = self._read(lambda s: outliers(s, self.compute, n, by, page))
        cells = attrgetter(*COLUMNS)
        return list(table.saving(found, lambda one: [cells(one)])) if table else found
