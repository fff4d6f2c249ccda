"""What a worker does with a run of pairs: align their stored pixels, or confirm their originals."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import BudgetError
from streampca.recipe import Recipe
from streampca.recognition.copies.alignment import Alignment, align
from streampca.recognition.copies.confirmation import WORK_BYTES, Verdict, confirm, is_blank
from streampca.recognition.copies.originals import MAX_PIXELS, Original
from streampca.recognition.copies.views import views
from streampca.store import Snapshot, pixels

LEAST_SIDE = 16  # A smaller image has too little to align, and is a copy only of its equal.
_N_HELD = 3  # Originals, so that one that is in pair after pair is decoded once.
# For each pixel of the larger original: the comparison, and the originals that are held.
_PIXEL_BYTES = WORK_BYTES // MAX_PIXELS + 3 * _N_HELD


class Origin(NamedTuple):
    """What leads to an image's original. See `Original`."""

    name: str
    source: Any = None
    is_stored: bool = False  # Whether its row stands for it, so that nothing is read.


class Query(NamedTuple):
    origin: Origin
    row: Array


class Run(NamedTuple):
    """Pairs of positions. A negative number on the left is a key of `queries`."""

    snapshot: Snapshot
    pairs: Array  # (n, 2)
    queries: Mapping[int, Query]

    def rows(self) -> dict[int, Array]:
        positions = np.unique(self.pairs[self.pairs >= 0])
        stored = zip(positions.tolist(), pixels.take(self.snapshot, positions), strict=True)
        return dict(stored) | {key: query.row for key, query in self.queries.items()}


class Aligned(NamedTuple):
    left: int
    right: int
    alignment: Alignment
    is_blank: bool


class Seen(NamedTuple):
    """Of a stored image's original. One that is out of reach has no size."""

    width: int | None
    height: int | None
    n_bytes: int | None
    inside: float  # The share of the stored picture that is not a flat border.


class Confirmed(NamedTuple):
    verdicts: list[Verdict]  # Of the first pairs. The others wait for more memory.
    seen: dict[int, Seen]
    needed_bytes: int


def aligned(task: tuple[Run, Array | None]) -> list[Aligned]:
    """Those of the pairs that align, under their turns or else under any."""
    run, turns = task
    rows, recipe, pairs = run.rows(), run.snapshot.recipe, run.pairs.tolist()
    left, right = (np.stack([rows[pair[side]] for pair in pairs]) for side in (0, 1))
    places = np.arange(len(pairs))
    if min(recipe.size or (0,)) < LEAST_SIDE:
        places = places[((left == right) | (np.isnan(left) & np.isnan(right))).all(axis=1)]
    found = align(left[places], right[places], None if turns is None else turns[places], recipe)
    is_copy, pictures = found.is_copy, right.reshape(-1, *recipe.shape)
    return [
        Aligned(pairs[place][0], pairs[place][1], found.at(i), is_blank(pictures[place]))
        for i, place in enumerate(places.tolist())
        if is_copy[i]
    ]


def confirmed(task: tuple[Run, Sequence[Alignment], Mapping[int, Origin], int]) -> Confirmed:
    """Given the pairs' alignments, the stored images' origins, and the bytes that may be used."""
    run, alignments, origins, room_bytes = task
    rows, recipe, options = run.rows(), run.snapshot.recipe, run.snapshot.store.options
    needed_bytes = 0

    def admit(n_bytes: int) -> None:
        nonlocal needed_bytes
        needed_bytes = max(needed_bytes, n_bytes)
        if n_bytes > room_bytes:
            raise BudgetError("The picture has to wait for more memory.")

    @lru_cache(_N_HELD)
    def original(key: int) -> Original:
        name, source, is_stored = run.queries[key].origin if key < 0 else origins[key]
        return Original(
            name, rows[key], recipe, options, source=source, is_stored=is_stored, admit=admit
        )

    verdicts, sizes = [], {}
    for (left, right), alignment in zip(run.pairs.tolist(), alignments, strict=True):
        both = original(left), original(right)
        n_pixels = max((one.width or 0) * (one.height or 0) for one in both)
        needed_bytes = max(needed_bytes, _PIXEL_BYTES * min(n_pixels, MAX_PIXELS))
        verdict = None if needed_bytes > room_bytes else confirm(*both, alignment)
        # An original takes a refusal of memory for being out of reach.
        if verdict is None or needed_bytes > room_bytes:
            break
        verdicts.append(verdict)
        for key, one in zip((left, right), both, strict=True):
            if key >= 0 and verdict.is_copy is not False:
                sizes[key] = (one.width, one.height, one.n_bytes)
    seen = {key: Seen(*size, _inside(rows[key], recipe)) for key, size in sizes.items()}
    return Confirmed(verdicts, seen, needed_bytes)


def _inside(row: Array, recipe: Recipe) -> float:
    if min(recipe.size or (0,)) < LEAST_SIDE:
        return 1.0
    left, top, right, bottom = views(row[None], recipe, LEAST_SIDE).boxes[0]
    return float((right - left) * (bottom - top))
