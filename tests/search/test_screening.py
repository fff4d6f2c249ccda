"""Short float rows whose codes rule out little, which are screened by their whole vectors."""

import numpy as np
import pytest

import streampca
from streampca.search import engine, rounded_parts, routing, shards
from streampca.search.plan import Plan
from streampca.search.rounding import Bounds, Frame
from streampca.store import pixels
from tests.search.planted import (
    COMPUTE,
    all_distances,
    assert_nearest,
    metrics,
    nearest,
    plant,
    smooth,
)

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=["float32", "int8", "copy"])
def route(request, monkeypatch):
    """Screens every shard, in small parts: as it is read in either type, or from its copy."""
    monkeypatch.setattr(rounded_parts, "_PART_ROWS", 250)
    monkeypatch.setattr(routing, "_LEAF_NS", 1e30)
    monkeypatch.setattr(routing, "_FLOAT_PRODUCT_NS", 1e3 if request.param == "int8" else 0)
    monkeypatch.setattr(routing.Router, "_is_held", lambda *_: request.param == "copy")


@pytest.fixture
def reads(monkeypatch):
    """The rows that are gathered, the rows that are streamed, and the shards of codes read."""
    counts = dict.fromkeys(("take", "stream", "read_leaf"), 0)

    def count(module, name, size):
        def counted(*arguments, **options):
            counts[name] += size(*arguments)
            return original(*arguments, **options)

        original = getattr(module, name)
        monkeypatch.setattr(module, name, counted)

    count(pixels, "take", lambda _, positions, *layer: len(positions))
    count(pixels, "stream", lambda _, start, stop, *layer: stop - start)
    count(shards, "read_leaf", lambda *_: 1)

    def since_last():
        found = dict(counts)
        counts.update(dict.fromkeys(counts, 0))
        return found

    return since_last


def embeddings(rng, n_rows, n_values=48):
    """Float32 rows with a slowly falling spectrum."""
    spread = rng.standard_normal((n_rows, n_values)) / np.arange(1, n_values + 1) ** 0.25
    return (0.3 + spread).astype(np.float32)


def check(snapshot, rows, queries, metric, n=5, removed=(), **tolerances):
    table = all_distances(queries, rows, metric)
    for some in (slice(None), slice(-1, None)):
        found = nearest(snapshot, queries[some], COMPUTE, n=n, metric=metric)
        assert_nearest(found, table[some], removed, **tolerances)


def strained(rng, case):
    rows = embeddings(rng, 300)
    if case == "offset":
        return rows + np.float32(1e5)
    if case == "float64 offset":
        return rows.astype(float) + 1e9
    if case == "outliers":
        rows[:12] *= np.float32([1e30, 1e7, 1e5, 50, 1e-8, 1e-42] * 2)[:, None]
        rows[12], rows[13], rows[14, 0] = 0, 7, 1e4
    if case == "residuals in line":  # Cauchy-Schwarz holds with equality.
        rows = rng.choice(np.float32([-1, 1]), (300, 1)) * np.full(48, 100.49, np.float32)
        rows[:, 0], rows[::3] = 127, 0
    return rows * np.float32({"huge": 1e36, "tiny": 1e-41}.get(case, 1))


CASES = ["plain", "offset", "float64 offset", "huge", "tiny", "outliers", "residuals in line"]


@metrics
@pytest.mark.parametrize("quantize", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_the_bounds_hold_for_every_pair(rng, metric, quantize, case):
    rows = strained(rng, case)
    frame, table = Frame.around(rows, metric, None), all_distances(rows[:20], rows, metric).T
    stored = frame.rounded(rows, quantize=quantize)
    bounds = Bounds(frame, stored.cut(slice(20)))
    dots = bounds.dots(stored.values)
    pairs = bounds.pairs(stored, dots, *np.indices(table.shape).reshape(2, -1))
    assert not (pairs.lower > table.ravel()).any()
    assert not (pairs.upper < table.ravel()).any()
    for limits in table[:40]:
        is_near = np.zeros(table.shape, bool)
        is_near[bounds.near(stored, dots, limits)] = True
        assert is_near[table <= limits].all()


@metrics
def test_scales_and_outliers(tmp_path, rng, route, metric):
    for case in ("offset", "huge", "tiny", "outliers"):
        rows = strained(rng, case)
        snapshot = plant(tmp_path / case, rows, k=2 * (case == "outliers"), fitted=rows[20:])
        queries = np.concatenate([rows[:12].astype(float), rows[20:22].astype(float) * 1e60])
        check(snapshot, rows, queries, metric, rtol=1e-6 if case == "offset" else 1e-9, atol=1e-22)


@metrics
def test_removed_and_uncoded_rows(tmp_path, rng, route, metric):
    rows, removed = embeddings(rng, 1100), [*range(490), *range(501, 1100, 3)]
    snapshot = plant(tmp_path, rows, k=2, cuts=[900], n_coded=1, removed=removed)
    for n in (5, 300):
        check(snapshot, rows, rows[::100], metric, n, removed)


@metrics
@pytest.mark.parametrize("n_pairs", [100, 100_000], ids=["scanning", "pairs"])
def test_ties_go_to_the_earlier(tmp_path, rng, route, metric, n_pairs, monkeypatch):
    monkeypatch.setattr(engine, "make_plan", lambda *_: Plan(33, 400, 50, n_pairs, 2))
    rows = np.tile(embeddings(rng, 20), (30, 1))
    positions, distances = nearest(plant(tmp_path, rows), rows[:20], COMPUTE, n=33, metric=metric)
    assert (distances[:, :30] == 0).all()
    assert (positions[:, :30] == np.arange(20)[:, None] + 20 * np.arange(30)).all()
    assert (positions[:, 30:] // 20 == [0, 1, 2]).all()


def test_filters_masks_and_later_changes(tmp_path, rng, route):
    images, mask = embeddings(rng, 600).reshape(-1, 6, 8), np.arange(48).reshape(6, 8) > 4
    rows, labels = images[:, mask], np.arange(600) % 10
    archive = streampca.open(tmp_path / "store", create=True)
    archive.ingest(images[:500], labels=labels[:500].astype(str).tolist())
    archive.fit(2, mask=mask)

    def check_matches(is_wanted, metric="ssd", **filters):
        table = all_distances(rows[:8], rows, metric)
        table[:, ~is_wanted] = np.inf
        if "within" in filters:
            table[table > filters["within"]] = np.inf
        for result, own in zip(
            archive.match(images[:8], metric=metric, **filters), table, strict=True
        ):
            expected = np.argsort(own)[: min(5, np.isfinite(own).sum())]
            assert [match.position for match in result.matches] == expected.tolist()

    is_live = np.arange(600) < 500
    check_matches(is_live)
    check_matches(is_live & (labels == 3), label="3")
    check_matches(is_live, "correlation", within=0.55)
    archive.remove(archive.match(images[2])[0].matches[0].name)
    archive.ingest(images[500:])
    check_matches(np.arange(600) != 2)


@metrics
def test_a_weak_bound_gives_way_to_a_copy(tmp_path, rng, metric, reads):
    rows, queries = embeddings(rng, 6000), embeddings(rng, 8)
    snapshot = plant(tmp_path, rows, k=2)
    for query in queries:
        reads()
        check(snapshot, rows, query[None], metric)
    last = reads()
    assert last["stream"] == last["read_leaf"] == 0
    assert last["take"] < 40


def test_a_strong_bound_is_kept(tmp_path, rng, reads):
    rows = smooth(rng, 6000, 512, noise=0.1).astype(np.float32)
    snapshot = plant(tmp_path, rows, k=12, fitted=rows[:100])
    for query in rows[:10]:
        nearest(snapshot, query[None], COMPUTE)
    assert reads()["stream"] == 0


@pytest.mark.parametrize(("cache_bytes", "n_streamed"), [(650_000, 2000), (100_000, 6000)])
def test_what_overflows_the_cache_is_streamed(
    tmp_path, rng, reads, monkeypatch, cache_bytes, n_streamed
):
    monkeypatch.setattr(engine, "make_plan", lambda *_: Plan(33, 2000, 500, 100_000, 2))
    rows, queries = embeddings(rng, 6000), embeddings(rng, 20)
    snapshot = plant(tmp_path, rows, k=2, cuts=range(500, 6000, 500))
    snapshot.store.cache.resize(cache_bytes)
    for _ in range(4):
        reads()
        found = nearest(snapshot, queries, COMPUTE)
        assert_nearest(found, all_distances(queries, rows, "ssd"))
    assert reads()["stream"] == n_streamed
