"""The method that finds copies."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

from streampca.archive.queries import Queries
from streampca.errors import InputError
from streampca.io import urls
from streampca.sources.reading.queries import OnSkip

if TYPE_CHECKING:
    from streampca.recognition.copies.records import Group


class Duplicates(Queries):
    def duplicates(
        self,
        images: Any = None,
        *,
        keep: str = "largest",
        discard: urls.Location | None = None,
        threshold: float | None = None,
        output: urls.Location | None = None,
        sheet: urls.Location | None = None,
        force: bool = False,
        on_skip: OnSkip = None,
    ) -> list[Group]:
        """Groups of copies, each with the one to `keep` first. Nothing is deleted.

        With `images`, there is a group for each of them that has a copy in the store. `discard` is
        a file for the paths that may be deleted, and `output` a .csv or .parquet table.
        A `threshold`, or a number in place of `images`, asks instead for the groups that a chain
        of such RMS pixel differences joins.
        """
        from streampca.recognition.copies import find, records
        from streampca.recognition.copies.discard import DiscardList
        from streampca.search.answer_table import AnswerTable
        from streampca.search.sheet import Sheet
        from streampca.store.output_paths import Outputs

        if isinstance(images, Real) and threshold is None:
            images, threshold = None, float(images)
        _check_together(images is not None, threshold is not None, discard is not None)
        queries = (
            None
            if images is None
            else self._queries(images, on_skip, any_units=True, only_pixels=True)
        )
        now = self.snapshot()
        allowed = Outputs(now, lambda: queries(now).parts() if queries else (), force)
        columns = records.QUERY_COLUMNS if queries else records.GROUP_COLUMNS
        table = None if output is None else AnswerTable(output, allowed, columns)
        page = None if sheet is None else Sheet(sheet, allowed, self._local)
        listing = None if discard is None else DiscardList(discard, allowed)
        groups = self._read(
            lambda s: (
                find.copies_of(s, queries(s), self.compute, keep, page)
                if queries
                else find.duplicates(s, self.compute, threshold, keep, page, listing)
            )
        )
        if table:
            return [group for _, group in table.saving(enumerate(groups, 1), records.table_rows)]
        return groups

    def discardable(self, groups: Iterable[Sequence[str]]) -> list[str]:
        """The paths that may be deleted from groups of stored names, each with its keeper first.

        It is for keepers of your own choice, and checks each file as `discard` does.
        """
        from streampca.recognition.copies.review import discardable

        given = list(groups)
        return self._read(lambda s: discardable(s, self.compute, given), uses_codes=False)


def _check_together(has_images: bool, has_threshold: bool, discards: bool) -> None:
    if has_images and has_threshold:
        raise InputError("--threshold compares stored images. For others, use `match --within`.")
    if discards and has_threshold:
        raise InputError(
            "--discard lists only confirmed copies, and the groups of --threshold are chains that "
            "nothing confirms. Drop one of the two."
        )
    if discards and has_images:
        raise InputError(
            "--discard lists copies among the stored images. Index these images too, and give none."
        )
