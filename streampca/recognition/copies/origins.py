"""Where to find the originals of stored images that share a file.

Asked for by name, each member of an archive or frame of a video costs a walk through its file,
which for many of them is quadratic. So an archive is walked once, and the stored pixels stand in
for frames and rows.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import IO

from streampca.io.scratch import scratch_file
from streampca.recognition.copies.keepers import Facts
from streampca.recognition.copies.originals import Original
from streampca.recognition.copies.pair_tasks import Origin
from streampca.runtime.compute import Compute
from streampca.sources import Part, files
from streampca.sources.formats.containers import open_container
from streampca.sources.kinds import STACK_KINDS, STREAMED_KINDS, file_on_disk, kind_of_name
from streampca.sources.parts import BLOCK_BYTES
from streampca.store import Snapshot, pixels

_MOST_WALKS = 16  # Through one file that can only be read in order.
_FROM_MEMORY = re.compile(r"array-[0-9a-f]{20}")


class Origins:
    def __init__(self, snapshot: Snapshot, local: Compute) -> None:
        self._snapshot, self._local = snapshot, local
        self._members: dict[int, tuple[int, int]] = {}  # Each one's start and size in `_scratch`.
        self._stand_ins: set[int] = set()
        self.shrunk: set[int] = set()  # Stand-ins that can refute a pair, but not confirm it.
        self.most_bytes = 0  # Of a member that is held.

    def of(self, position: int, name: str) -> Origin:
        if position not in self._members:
            return Origin(name, is_stored=self.stands_in(position))
        start, n_bytes = self._members[position]
        self._scratch.seek(start)
        return Origin(name, self._scratch.read(n_bytes))

    def stands_in(self, position: int) -> bool:
        """Whether an image's stored pixels are compared in place of its original."""
        return position in self._stand_ins

    def learn(self, facts: Mapping[int, Facts]) -> None:
        by_file: dict[str, dict[str, int]] = {}
        for position, one in facts.items():
            if one.name != one.file:
                by_file.setdefault(one.file, {})[one.name] = position
        recipe = self._snapshot.recipe
        for file, wanted in by_file.items():
            kind = kind_of_name(file_on_disk(file))
            # Of an array that came from memory, the store holds the only version.
            if (recipe.keeps_size and not recipe.bin) or _FROM_MEMORY.fullmatch(file):
                self._stand_ins.update(wanted.values())
            elif kind in ("tar", "zip"):
                self._unpack(file, kind, wanted)
            elif kind in (*STACK_KINDS, "video", None):  # A Zarr has no kind by its name.
                self._probe(wanted, kind in (*STREAMED_KINDS, "video"))

    def _probe(self, wanted: Mapping[str, int], is_streamed: bool) -> None:
        """The images of one array or video have one size, so the first speaks for them all."""
        snapshot, (name, position) = self._snapshot, next(iter(wanted.items()))
        (row,), recipe = pixels.take(snapshot, [position]), snapshot.recipe
        first = Original(name, row, recipe, snapshot.store.options, admit=self._local.allow_picture)
        if recipe.size is None or (first.width, first.height) == recipe.size:
            self._stand_ins.update(wanted.values())
        elif is_streamed and len(wanted) > _MOST_WALKS:
            self._stand_ins.update(wanted.values())
            self.shrunk.update(wanted.values())

    def _unpack(self, file: str, kind: str, wanted: dict[str, int]) -> None:
        options = self._snapshot.store.options
        # Whatever goes wrong, the other members are asked for by name, and may be out of reach.
        with suppress(Exception), files.open_file(file, options) as opened:
            size_bytes = files.info(file, options).size_bytes
            container = open_container(opened, Part(file, 0, kind, size_bytes))
            for member in container.members():
                position = wanted.pop(f"{file}#{member.name}", None)
                if position is not None and member.size_bytes <= BLOCK_BYTES:
                    start = self._scratch.seek(0, 2)
                    self._members[position] = start, self._scratch.write(container.read(member))
                    self.most_bytes = max(self.most_bytes, member.size_bytes)
                if not wanted:
                    return

    @cached_property
    def _scratch(self) -> IO[bytes]:
        return scratch_file(self)
