"""The search itself: a few likely images set a limit, and the bound rules out nearly all others."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError, NoModelError
from streampca.runtime.compute import Compute
from streampca.search import routing, shards
from streampca.search.candidates import Candidates, Pairs, joined, without
from streampca.search.kdtree import Leaves
from streampca.search.metrics import make_metric, paired
from streampca.search.options import Question
from streampca.search.plan import Plan, make_plan
from streampca.search.points import PointMap, QueryPoints
from streampca.search.reranking import Reranker
from streampca.search.routing import Router
from streampca.search.shards import Shard
from streampca.search.top_k import Found, TopK
from streampca.store import Snapshot, vectors

# Leaves searched for a query's first limit. More in the full space, where each candidate that a
# loose limit lets through costs a read.
_FULL_SEED_LEAVES = 12
_SUBSPACE_SEED_LEAVES = 2


class Searcher:
    """Answers batches of at most `plan.n_queries` queries from one snapshot."""

    def __init__(self, snapshot: Snapshot, compute: Compute, question: Question) -> None:
        if not snapshot.n_images:
            raise snapshot.empty()
        if question.space == "pixels":
            snapshot, question = vectors.untransformed(snapshot), replace(question, space="full")
        compared = shards.compared_values(snapshot, question.metric)
        if compared is not None and compared.all():
            raise InputError(
                f"Some pixels are missing from every image of {snapshot.store.name}, and their "
                "outline would dominate a correlation. Use --space full, or another --metric."
            )
        if question.space == "subspace":
            _check_subspace(snapshot, question.k)
        if compute.is_local:  # Otherwise it is the workers that read the codes.
            shards.prefetch(snapshot)
        self.n = min(question.n, snapshot.n_images)
        self.plan = make_plan(snapshot, compute, self.n)
        self._snapshot, self._compute = snapshot, compute
        self._question = replace(question, n=self.n)

    def search(self, rows: Array) -> tuple[Array, Array]:
        """(positions, distances), each (len(rows), n), for raw vectors.

        The nearest comes first, and ties go to the earlier image. Where the question's limit leaves
        fewer than n, the other positions are NOWHERE.
        """
        snapshot, compute = self._snapshot, self._compute
        all_shards = shards.cut_for_reuse(snapshot, self.plan.shard_rows)
        task = partial(_search, vectors.of_raw(snapshot, rows), self._question, self.plan)
        if compute.n_processes == 1:
            top_k = compute.call(partial(task, (snapshot, all_shards)))
            return top_k.positions, top_k.distances
        size = -(-len(all_shards) // compute.n_processes)
        groups = (all_shards[i : i + size] for i in range(0, len(all_shards), size))
        parts = ((snapshot.cut(group[0].start, group[-1].stop), group) for group in groups)
        top_k = TopK(len(rows), self.n)
        for part in compute.map(task, parts):
            top_k.add(part.found())
        return top_k.positions, top_k.distances


def _check_subspace(snapshot: Snapshot, k: int | None) -> None:
    index, name = snapshot.commit.index, snapshot.store.name
    if index is None:
        raise NoModelError(f"{name} has no model, and so no subspace. Run `streampca fit`.")
    if k is not None and k > index.basis.shape[0]:
        raise InputError(
            f"{name} is indexed with {index.basis.shape[0]} components, so k cannot be {k}. "
            f"Run `streampca fit -k {k}` first."
        )


def _search(
    rows: Array, question: Question, plan: Plan, part: tuple[Snapshot, list[Shard]]
) -> TopK:
    (snapshot, own_shards), metric, space = part, question.metric, question.space
    top_k = TopK(len(rows), question.n, question.limit)
    compared = shards.compared_values(snapshot, metric)
    measure = make_metric(rows, vectors.form(snapshot).dtype, metric, compared)
    reranker = Reranker(snapshot, measure, top_k, plan)
    is_screenable = space == "full" and routing.is_screenable(snapshot)
    router = Router(reranker, metric, rows, own_shards) if is_screenable else None

    @cache
    def projected() -> tuple[PointMap, QueryPoints]:
        point_map = shards.load_point_map(snapshot, metric, space, question.k)
        assert point_map is not None
        return point_map, point_map.of_queries(rows)

    # Images without codes come last, when the limits are already low.
    for shard in sorted(own_shards, key=lambda shard: not shard.coded):
        if router and router.takes(shard):
            continue
        if not shard.coded and space == "full":
            reranker.scan(shard.start, shard.stop, np.arange(len(rows)))
            continue
        (point_map, asked), keep = projected(), not (router and router.holds_copies)
        leaves = shards.load_leaves(snapshot, shard, point_map, len(rows), keep=keep)
        if leaves.positions.size and space == "subspace":
            _search_subspace(asked, leaves, point_map, top_k)
        elif leaves.positions.size:
            _search_full(asked, leaves, point_map.unit, reranker, shard, router)
        del leaves  # Before the next shard is read.
    if router:
        router.screen()
    return top_k


def _search_full(
    asked: QueryPoints,
    leaves: Leaves,
    unit: float,
    reranker: Reranker,
    shard: Shard,
    router: Router | None,
) -> None:
    top_k, positions = reranker.top_k, leaves.positions.ravel()
    candidates = Candidates(asked, leaves)
    seeds = candidates.seeds(top_k.limits / unit, 2 * top_k.n + 4, _FULL_SEED_LEAVES)
    reranker.pairs(seeds.queries, positions[seeds.places])
    if router and router.takes_over(shard, candidates.work(top_k.limits / unit)):
        return
    pairs, scanning = candidates.within(top_k.limits / unit, reranker.plan.n_pairs)
    pairs = without(pairs, seeds, len(positions))
    if len(scanning):
        reranker.scan(shard.start, shard.stop, scanning, (pairs.queries, positions[pairs.places]))
    else:
        reranker.pairs(pairs.queries, positions[pairs.places])


def _search_subspace(asked: QueryPoints, leaves: Leaves, point_map: PointMap, top_k: TopK) -> None:
    """Here the points give the distances themselves, so no pixels are read."""
    points = asked.points
    stored = leaves.points.reshape(-1, points.shape[1])

    def measure(pairs: Pairs) -> None:
        distances = paired(point_map.distances, points, pairs.queries, stored, pairs.places)
        top_k.add(Found(pairs.queries, leaves.positions.ravel()[pairs.places], distances))

    candidates = Candidates(asked, leaves)
    measure(candidates.seeds(top_k.limits / point_map.unit, top_k.n, _SUBSPACE_SEED_LEAVES))
    limits = top_k.limits / point_map.unit
    held: list[Pairs] = []
    n_held = 0
    for pairs in candidates.tiles(limits):
        held.append(pairs)
        n_held += len(pairs.queries)
        if n_held > max(1000, top_k.distances.size):
            measure(joined(held))
            limits[:] = top_k.limits / point_map.unit
            held, n_held = [], 0
    if held:
        measure(joined(held))
