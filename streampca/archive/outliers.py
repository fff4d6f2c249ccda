"""The method that finds images which do not belong."""

from __future__ import annotations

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
        by: str = "residual",
        sheet: urls.Location | None = None,
        force: bool = False,
    ) -> list[Outlier]:
        """The `n` images that the model explains worst."""
        from streampca.recognition.outliers import outliers

        page = None if sheet is None else self._sheet(sheet, force)
        return self._read(lambda s: outliers(s, self.compute, n, by, page))
