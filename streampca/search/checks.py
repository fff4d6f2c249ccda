"""What a query picture has to pass: it must fit the memory budget, and be in the store's units."""

from functools import cache, partial

from streampca.runtime.budget import MB
from streampca.runtime.compute import Compute
from streampca.sources import Checks
from streampca.store import Snapshot
from streampca.store.levels import levels_of

_BATCH_BYTES = 40 * MB  # For the queries that were decoded before it, and wait for their answers.


def query_checks(snapshot: Snapshot, compute: Compute, *, any_units: bool = False) -> Checks:
    model = snapshot.commit.model
    other_bytes = _BATCH_BYTES + (model.basis.n_bytes if model else 0)
    levels = cache(lambda: compute.call(partial(levels_of, snapshot)))
    admit = partial(compute.local.allow_picture, other_bytes=other_bytes)
    return Checks(admit, None if any_units else levels)
