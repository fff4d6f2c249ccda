"""How a search divides the memory budget."""

from dataclasses import replace
from typing import NamedTuple

from streampca.runtime.budget import CACHE_SHARE, MB
from streampca.runtime.compute import Compute
from streampca.search.metrics import least_table_rows
from streampca.store import Snapshot, vectors
from streampca.store.long_rows import held_bytes

_MAX_QUERIES = 1024
_MAX_SHARD_ROWS = 1 << 18
_MAX_THREADS = 8  # The steps are short, so more would only wait for the interpreter's lock.
_PAIR_BYTES = 48  # A candidate, with the copies made while it is sorted.
_RESULT_BYTES = 400  # A match, from its seeds to its record.


class Plan(NamedTuple):
    n_queries: int  # In a batch.
    shard_rows: int
    block_rows: int  # Stored images that one thread holds.
    n_pairs: int  # Candidates held at once.
    n_threads: int


def make_plan(snapshot: Snapshot, compute: Compute, n: int) -> Plan:
    """Splits what the store's cache leaves of the budget."""
    form, index = vectors.form(snapshot), snapshot.commit.index
    float_row_bytes = 8 * form.n_values
    point_bytes = 4 * (index.basis.shape[0] if index else 0) + 80
    query_bytes = float_row_bytes + 3 * form.row_bytes + _RESULT_BYTES * n + 100_000
    basis_bytes = held_bytes(snapshot.store, index and index.basis)
    most_threads = min(compute.inside_task.workers, _MAX_THREADS)
    n_rows = least_table_rows(form.n_values)
    thread_bytes = 20 * MB + 4 * n_rows * float_row_bytes
    own_bytes = 40 * MB + 2 * n_rows * query_bytes + basis_bytes
    allowed, room_bytes = replace(compute.local, workers=most_threads).allow(
        "Matching", lambda threads: own_bytes + threads * thread_bytes, share=1 - CACHE_SHARE
    )
    # At most, the queries take 3 shares, a shard's points 1.5, the pairs 1 and the blocks 0.5.
    n_threads, share = allowed.workers, int((room_bytes - basis_bytes) * (1 - CACHE_SHARE) / 5.2)
    block_bytes = min(snapshot.store.storage.gather_bytes, share // (2 * n_threads))
    return Plan(
        n_queries=max(1, min(_MAX_QUERIES, 3 * share // query_bytes)),
        shard_rows=max(256, min(_MAX_SHARD_ROWS, 3 * share // 2 // point_bytes)),
        block_rows=max(1, min(4096, block_bytes // form.row_bytes)),
        n_pairs=share // _PAIR_BYTES,
        n_threads=n_threads,
    )
