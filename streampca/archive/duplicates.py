"""The method that finds copies."""

from __future__ import annotations

from typing import TYPE_CHECKING

from streampca.archive.queries import Queries
from streampca.io import urls

if TYPE_CHECKING:
    from streampca.recognition.duplicates.find import Group


class Duplicates(Queries):
    def duplicates(
        self,
        threshold: float | None = None,
        *,
        sheet: urls.Location | None = None,
        force: bool = False,
    ) -> list[Group]:
        """Groups of images within an RMS difference of `threshold`. Nothing is removed."""
        from streampca.recognition.duplicates.find import duplicates

        page = None if sheet is None else self._sheet(sheet, force)
        return self._read(lambda s: duplicates(s, self.compute, threshold, page))
