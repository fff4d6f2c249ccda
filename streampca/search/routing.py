"""Choosing between the codes' bound and a screen of whole vectors, by the work that each takes.

The screen's work is known beforehand. The bound's depends on how much it lets through, which is
measured on each shard. Either way the answer is the same.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from streampca.arrays import Array
from streampca.search import shards
from streampca.search.candidates import Work
from streampca.search.reranking import Reranker
from streampca.search.rounded_parts import copy_row_bytes, load_parts, make_frame
from streampca.search.rounding import Frame
from streampca.search.screening import Screen
from streampca.search.shards import Shard
from streampca.store import Snapshot, vectors

_MOST_VALUES = 2048  # Longer rows are images, on which the codes prune well and cost far less.
# Of what the copies cost. A large batch quantizes the rows anyway, and saves just under all of it.
_REPAID_SHARE = 0.9
# Nanoseconds on one core. Calibrated on Zen 5 with 384 values; only their ratios matter.
_PAIR_NS = 1500  # To gather and check a row, besides its bytes.
_LEAF_NS, _SCREEN_NS = 15_000, 300_000  # The interpreter's time for a leaf, and for a screen.
_STREAM_BYTE_NS, _MEMORY_BYTE_NS = 0.45, 0.04
_QUANTIZE_VALUE_NS, _DIRECTION_VALUE_NS = 2.0, 1.0
_FLOAT_PRODUCT_NS, _INTEGER_PRODUCT_NS = 0.018, 0.009  # For each value of each pair.


@dataclass
class _Regret:
    """The work that int8 copies would have saved. They are made once that pays for them."""

    saved_ns: float = 0
    is_repaid: bool = False


@dataclass
class _History:
    """What earlier searches of the same vectors leave in the cache. The copies are of its frame."""

    regrets: tuple[_Regret, _Regret] = field(default_factory=lambda: (_Regret(), _Regret()))
    frame: Frame | None = None


def _history_key(snapshot: Snapshot, metric: str) -> Hashable:
    """Equal where two snapshots have the same vectors at the positions that they share."""
    commit = snapshot.commit
    filling = commit.model.mean.path if commit.has_gaps and commit.model else None
    source = (commit.lineage, commit.recipe, commit.transform, commit.index, filling)
    return ("screen history", source, metric, snapshot.filters)


def is_screenable(snapshot: Snapshot) -> bool:
    form = vectors.form(snapshot)
    return form.dtype.startswith("float") and form.n_values <= _MOST_VALUES


class Router:
    """Collects the shards that one batch of queries should screen, and then screens them."""

    def __init__(
        self, reranker: Reranker, metric: str, rows: Array, own_shards: Sequence[Shard]
    ) -> None:
        self._reranker, self._metric, self._rows = reranker, metric, rows
        self._snapshot = snapshot = reranker.snapshot
        self._form = vectors.form(snapshot)
        self._n_live = {s: snapshot.n_live(s.start, s.stop) for s in own_shards}
        self._history = self._cached(_History())
        self._regrets = self._history.regrets  # For shards without codes, and with them.
        self._fitting, copy_bytes = set(), 0
        for shard, n_live in self._n_live.items():
            copy_bytes += n_live * copy_row_bytes(self._form.n_values)
            if shards.fit_cache(snapshot, shard, copy_bytes):
                self._fitting.add(shard)
        self._taken: list[Shard] = []
        self._has_bound_lost = False

    @property
    def holds_copies(self) -> bool:
        """Whether int8 copies have taken the place of the codes in the cache."""
        return self._regrets[True].is_repaid and bool(self._fitting)

    def takes(self, shard: Shard) -> bool:
        """Whether the shard is screened without a look at its codes."""
        if shard.coded and not (self._has_bound_lost or self._is_held(shard)):
            return False
        self._record(shard, self._read_ns(shard))
        self._taken.append(shard)
        return True

    def takes_over(self, shard: Shard, work: Work) -> bool:
        """Whether the shard is screened after all, now that the bound's work is known."""
        bound_ns = (
            work.n_leaves * _LEAF_NS
            + work.n_values * 4 * _MEMORY_BYTE_NS
            + work.n_products * _FLOAT_PRODUCT_NS
            + work.n_pairs * (_PAIR_NS + self._form.row_bytes * _STREAM_BYTE_NS)
        )
        read_ns = self._read_ns(shard)
        self._record(shard, min(bound_ns, read_ns))
        self._has_bound_lost = read_ns < bound_ns  # So this batch loads no more codes.
        if is_taken := self._has_bound_lost or self._is_held(shard):
            self._taken.append(shard)
        return is_taken

    def screen(self) -> None:
        if taken := [shard for shard in self._taken if self._n_live[shard]]:
            self._screen(taken)
        self._cached(self._history)  # As the newest entry, it outlasts the copies.

    def _cached(self, history: _History) -> _History:
        key, cache = _history_key(self._snapshot, self._metric), self._snapshot.store.cache
        return cache.fetch(key, lambda: history, 16 * self._form.n_values)

    def _screen(self, taken: list[Shard]) -> None:
        held = [shard for shard in taken if self._is_held(shard)]
        read = [shard for shard in taken if not self._is_held(shard)]
        frame = self._history.frame or make_frame(self._snapshot, self._metric, taken[0])
        self._history.frame = frame
        quantize = self._quantized_value_ns < len(self._rows) * _FLOAT_PRODUCT_NS
        parts = load_parts(self._snapshot, frame, held, read, quantize)
        Screen(frame, self._rows, self._reranker).search(parts)

    def _is_held(self, shard: Shard) -> bool:
        return self._regrets[shard.coded].is_repaid and shard in self._fitting

    def _record(self, shard: Shard, spent_ns: float) -> None:
        regret = self._regrets[shard.coded]
        if regret.is_repaid or shard not in self._fitting:
            return
        held_ns = self._screen_ns(shard, _MEMORY_BYTE_NS + len(self._rows) * _INTEGER_PRODUCT_NS)
        regret.saved_ns = max(regret.saved_ns + spent_ns - held_ns, 0)
        n_rows = sum(self._n_live[one] for one in self._fitting if one.coded == shard.coded)
        copies_ns = self._pass_ns(n_rows, self._read_value_ns + _QUANTIZE_VALUE_NS)
        regret.is_repaid = regret.saved_ns > _REPAID_SHARE * copies_ns

    def _read_ns(self, shard: Shard) -> float:
        """To screen the shard as it is read."""
        products_ns = min(self._quantized_value_ns, len(self._rows) * _FLOAT_PRODUCT_NS)
        return self._screen_ns(shard, self._read_value_ns + products_ns)

    def _screen_ns(self, shard: Shard, value_ns: float) -> float:
        return _SCREEN_NS + self._pass_ns(self._n_live[shard], value_ns)

    def _pass_ns(self, n_rows: int, value_ns: float) -> float:
        return n_rows * self._form.n_values * value_ns / self._reranker.plan.n_threads

    @property
    def _read_value_ns(self) -> float:
        read_ns = self._form.row_bytes / self._form.n_values * _STREAM_BYTE_NS
        return read_ns + (0 if self._metric == "ssd" else _DIRECTION_VALUE_NS)

    @property
    def _quantized_value_ns(self) -> float:
        return _QUANTIZE_VALUE_NS + len(self._rows) * _INTEGER_PRODUCT_NS
