"""Room that a store holds back on its disk, since even making room takes a commit."""

import contextlib
import os

from streampca.errors import StoreError
from streampca.io.storage import Span, Storage
from streampca.store.commit import Commit
from streampca.store.layout import RESERVE

_SLACK_BYTES = (128 << 10, 4 << 20)  # Between these, a hundredth of the images.


def top_up(storage: Storage, head: Commit, commit_bytes: int) -> None:
    """Hold enough for a `remove` and the `compact` after it, or as much as fits. It never fails."""
    if storage.remote:
        return
    # Small files take whole blocks, and a disk that holds a big store may have big ones.
    image_bytes = head.n_rows * head.recipe.row_bytes if head.recipe else 0
    slack_bytes = min(max(image_bytes // 100, _SLACK_BYTES[0]), _SLACK_BYTES[1])
    # Two commits and their copies, and two lists of removed images.
    needed = slack_bytes + 4 * commit_bytes + 2 * 8 * head.n_rows
    with contextlib.suppress(StoreError):
        (last_byte,) = storage.read_many([Span(RESERVE, needed - 1, needed)])
        if not last_byte:
            # Half as much again, so that a growing store seldom comes here. Random, as a file
            # system may compress zeros to nothing.
            storage.write(RESERVE, os.urandom(needed * 3 // 2))
