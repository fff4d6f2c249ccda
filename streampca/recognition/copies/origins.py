"""Where to find the originals of stored images that share a file.

Asked for by name, each member of an archive or frame of a video costs a walk through its file,
which for many of them is quadratic. So an archive is walked once, and the stored pixels stand in
for frames and rows.
"""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import IO

from streampca.io.filesystems import check_web_secrets
from streampca.io.scratch import scratch_file
from streampca.recognition.copies.keepers import Facts
from streampca.recognition.copies.originals import Original
from streampca.recognition.copies.pair_tasks import Origin
from streampca.runtime.compute import Compute
from streampca.sources import Part, files
from streampca.sources.discovery.presence import server_of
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
        self._whole: dict[str, bool] = {}  # For each file, whether its images are stored whole.
        self._by_server: dict[str, str] = {}  # A name on each server that is read.
        self.shrunk: set[int] = set()  # Stand-ins that can refute a pair, but not confirm it.
        self.most_bytes = 0  # Of a member that is held.

    def of(self, position: int, name: str) -> Origin:
        if position not in self._members:
            return Origin(name, is_stored=position in self._stand_ins)
        start, n_bytes = self._members[position]
        self._scratch.seek(start)
        return Origin(name, self._scratch.read(n_bytes))

    def expect(self, names: Iterable[str]) -> None:
        """Of what is about to be read. A secret must not go to each of several web servers."""
        if options := self._snapshot.store.options:
            self._by_server |= {server_of(name): name for name in names}
            check_web_secrets(self._by_server.values(), options)

    def is_stored_whole(self, position: int, facts: Facts) -> bool:
        """Whether an image shares its file, and its stored pixels are as good as its original."""
        if facts.name == facts.file:
            return False
        if facts.file not in self._whole:
            self._whole[facts.file] = self._probe(position, facts)
        return self._whole[facts.file]

    def _probe(self, position: int, facts: Facts) -> bool:
        """The images of one array or video have one size, so any speaks for them all."""
        snapshot, recipe = self._snapshot, self._snapshot.recipe
        # Of an array that came from memory, the store holds the only version.
        if (recipe.keeps_size and not recipe.bin) or _FROM_MEMORY.fullmatch(facts.file):
            return True
        # A Zarr has no kind by its name.
        if kind_of_name(file_on_disk(facts.file)) not in (*STACK_KINDS, "video", None):
            return False
        self.expect([facts.file])
        (row,), options = pixels.take(snapshot, [position]), snapshot.store.options
        one = Original(facts.name, row, recipe, options, admit=self._local.allow_picture)
        return recipe.size is None or (one.width, one.height) == recipe.size

    def learn(self, facts: Mapping[int, Facts]) -> None:
        by_file: dict[str, dict[str, int]] = {}
        for position, one in facts.items():
            if self.is_stored_whole(position, one):
                self._stand_ins.add(position)
            else:
                by_file.setdefault(one.file, {})[one.name] = position
        self.expect(by_file)
        for file, wanted in by_file.items():
            if (kind := kind_of_name(file_on_disk(file))) in ("tar", "zip"):
                self._unpack(file, kind, wanted)
            elif kind in (*STREAMED_KINDS, "video") and len(wanted) > _MOST_WALKS:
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
