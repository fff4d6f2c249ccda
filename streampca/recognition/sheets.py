"""Contact sheets of duplicates and of outliers."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from PIL import Image

from streampca import pictures
from streampca.search.sheet import number, stored_tiles
from streampca.store.snapshot import Snapshot

if TYPE_CHECKING:
    from streampca.recognition.duplicates import Group
    from streampca.recognition.outliers import Outlier

MAX_GROUPS = 100
MAX_MEMBERS = 10


def duplicates_sheet(snapshot: Snapshot, groups: Sequence["Group"]) -> Image.Image:
    """A row for each of the first MAX_GROUPS groups, with its first MAX_MEMBERS images."""
    rows = []
    for group in groups[:MAX_GROUPS]:
        captions = group.names[:MAX_MEMBERS]
        if len(group.names) > MAX_MEMBERS:
            captions[-1] += f"\nand {len(group.names) - MAX_MEMBERS:,} more"
        rows.append(stored_tiles(snapshot, group.positions[:MAX_MEMBERS], captions))
    return pictures.sheet(rows, snapshot.recipe)


def outliers_sheet(snapshot: Snapshot, outliers: Sequence["Outlier"]) -> Image.Image:
    pictures.check_sheet_size(len(outliers))
    captions = [f"{outlier.name}\n{number(outlier.score)}" for outlier in outliers]
    tiles = stored_tiles(snapshot, [outlier.position for outlier in outliers], captions)
    return pictures.sheet([tiles], snapshot.recipe)
