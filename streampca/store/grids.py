"""The grids of a store's sources, kept in a few tables of which the later overrule the earlier."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.grids import Dimension, Grid
from streampca.store.chunks import ArrayRef, write_array
from streampca.store.log import Store, Transaction
from streampca.store.snapshot import Snapshot

Grids = Mapping[str, Grid | None]  # By file. None takes back what an earlier table says.


def load(snapshot: Snapshot, refs: Iterable[ArrayRef] | None = None) -> dict[str, Grid | None]:
    """The grids in some of the commit's tables, or in all."""
    tables = snapshot.load(*(snapshot.commit.grids if refs is None else refs))
    return {file: grid for table in tables for file, grid in _parsed(table).items()}


def with_axes(snapshot: Snapshot) -> dict[str, Grid]:
    """Without those that say only how a file was thinned."""
    return {file: grid for file, grid in load(snapshot).items() if grid and grid.dimensions}


def record(store: Store, transaction: Transaction, grids: Grids) -> None:
    """Add a table. It takes in the last ones that are not much larger, so that they stay few."""
    refs, snapshot = list(transaction.state.grids), Snapshot(store, transaction.state)
    if not all(grids.values()):  # Most files never had a grid to take back.
        known = load(snapshot)
        grids = {file: grid for file, grid in grids.items() if grid or known.get(file)}
    if not grids:
        return
    table = _encoded(grids)
    while refs and refs[-1].n_bytes <= 2 * table.nbytes:
        grids = {**load(snapshot, [refs.pop()]), **grids}
        table = _encoded(grids)
    transaction.own(written := write_array(store.storage, "catalogue", table))
    transaction.set(grids=(*refs, written))


def of_files_held(snapshot: Snapshot) -> Grids:
    """The grid, or None, of each file that has an image which is not removed."""
    known, held = load(snapshot), dict[str, Grid | None]()
    for segment in snapshot.segments:
        live = snapshot.catalogue(segment).select(snapshot.live(segment.start, segment.stop))
        held |= {file: known.get(file) for file in live.files}
    return held


def prune(store: Store, transaction: Transaction) -> None:
    """Forget the grids, and with them the names, of files that have left the catalogue."""
    snapshot = Snapshot(store, transaction.state)
    grids, kept = load(snapshot), dict[str, Grid | None]()
    for segment in snapshot.segments if grids else ():
        files = grids.keys() & snapshot.catalogue(segment).files
        kept |= {file: grids[file] for file in sorted(files) if grids[file]}
    if len(kept) < len(grids):
        transaction.set(grids=())
        record(store, transaction, kept)


def _encoded(grids: Grids) -> Array:
    """The files of a series share most dimensions, so each is written once."""
    numbers: dict[tuple[object, ...], int] = {}
    dimensions: list[dict[str, Any]] = []

    def number(dimension: Dimension) -> int:
        if (found := numbers.setdefault(dimension.identity, len(numbers))) == len(dimensions):
            fields, values = dimension._asdict() | {"dtype": None}, dimension.coordinate
            if values is not None:
                fields |= {"coordinate": values.tolist(), "dtype": values.dtype.str}
            dimensions.append(fields)
        return found

    def entry(grid: Grid) -> dict[str, Any]:
        own = list(map(number, grid.dimensions))
        optional: dict[str, Any] = {"series": grid.series} if grid.series else {}
        optional |= {"every": grid.every} if grid.every > 1 else {}
        return {"dimensions": own, "name": grid.name, "attributes": grid.attributes, **optional}

    files = {file: grid and entry(grid) for file, grid in grids.items()}
    text = json.dumps({"dimensions": dimensions, "files": files}, separators=(",", ":"))
    return np.frombuffer(text.encode(), np.uint8)


def _parsed(table: Array) -> dict[str, Grid | None]:
    document, dimensions = json.loads(table.tobytes()), []
    for fields in document["dimensions"]:
        if dtype := fields.pop("dtype"):
            fields["coordinate"] = np.array(fields["coordinate"], dtype)
        dimensions.append(Dimension(**fields))
    return {
        file: grid
        and Grid(**grid | {"dimensions": tuple(dimensions[n] for n in grid["dimensions"])})
        for file, grid in document["files"].items()
    }
