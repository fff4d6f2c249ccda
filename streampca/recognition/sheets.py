"""Contact sheets of duplicates and of outliers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from streampca.search.sheet import Sheet, number, stored_tiles
from streampca.store import Snapshot

if TYPE_CHECKING:
    from streampca.recognition.duplicates.find import Group
    from streampca.recognition.outliers import Outlier

MAX_GROUPS = 100
MAX_MEMBERS = 10


def duplicates_sheet(snapshot: Snapshot, groups: Sequence["Group"], sheet: Sheet) -> None:
    """A row for each of the first MAX_GROUPS groups, with its first MAX_MEMBERS images."""
    sheet.allow(snapshot, [min(len(group.names), MAX_MEMBERS) for group in groups[:MAX_GROUPS]])
    rows = []
    for group in groups[:MAX_GROUPS]:
        captions = group.names[:MAX_MEMBERS]
        if len(group.names) > MAX_MEMBERS:
            captions[-1] += f"\nand {len(group.names) - MAX_MEMBERS:,} more"
        rows.append(stored_tiles(snapshot, group.positions[:MAX_MEMBERS], captions))
    sheet.save(snapshot, rows)


def outliers_sheet(snapshot: Snapshot, outliers: Sequence["Outlier"], sheet: Sheet) -> None:
    sheet.allow(snapshot, [len(outliers)])
    captions = [f"{outlier.name}\n{number(outlier.score)}" for outlier in outliers]
    tiles = stored_tiles(snapshot, [outlier.position for outlier in outliers], captions)
    sheet.save(snapshot, [tiles])
