"""The `--every` by which each stored file was read, which holds until another is given."""

import numpy as np

from streampca.io import urls
from streampca.sources import Part
from streampca.sources.stamps import stamp_key
from streampca.store import Snapshot, grids
from streampca.store.catalogue import ENTRY, STAMP
from streampca.store.renames import rows_of


class StoredSteps:
    def __init__(self, snapshot: Snapshot) -> None:
        known = grids.load(snapshot).items()
        steps = {file: grid.every for file, grid in known if grid and grid.every > 1}
        held, _ = rows_of(snapshot, steps)  # A grid outlasts its file's removal.
        self._by_name = {file: steps[file] for file in held.files}
        # A file whose folder was renamed keeps its stamp. A remote one's may be only its size.
        self._by_stamp = {
            stamp_key(file, stamp): steps[file]
            for entry, stamp in np.unique(held.rows[:, [ENTRY, STAMP]], axis=0).tolist()
            if urls.is_local(file := held.files[entry])
        }
        self._steps = set(self._by_stamp.values())

    def __bool__(self) -> bool:
        return bool(self._by_name)

    def __call__(self, part: Part) -> int:
        """1 for a file that is new."""
        if every := self._by_name.get(part.name):
            return every
        for every in self._steps:
            if self._by_stamp.get(stamp_key(part.name, part.with_every(every).stamp)) == every:
                return every
        return 1
