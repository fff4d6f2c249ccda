import numpy as np
import pytest

from streampca.errors import BudgetError, InputError, NoModelError, StoreError
from streampca.pca.encoding import Encoder
from streampca.runtime.compute import Compute
from streampca.search import engine, shards
from streampca.search.plan import Plan
from streampca.search.points import SLACK
from streampca.store import pixels
from streampca.store.codes import load_encoder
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


@pytest.fixture
def rows_read(monkeypatch):
    counts, take = [], pixels.take
    monkeypatch.setattr(pixels, "take", lambda s, p, **o: counts.append(len(p)) or take(s, p, **o))
    return counts


def check(snapshot, rows, queries, metric, n=5, removed=(), **tolerances):
    """Cold, warm and one at a time, since each goes its own way through the leaves."""
    table = all_distances(queries, rows, metric)
    for some in (slice(0, 3), slice(None), slice(-1, None)):
        found = nearest(snapshot, queries[some], COMPUTE, n=n, metric=metric)
        assert found[0].shape[1] == min(n, len(rows) - len(removed))
        assert_nearest(found, table[some], removed, **tolerances)


@metrics
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float32", "float64"])
def test_equals_brute_force(tmp_path, rng, metric, dtype):
    both = (smooth(rng, 3060) - (128 if dtype == "int16" else 0)).astype(dtype)
    check(plant(tmp_path, both[60:]), both[60:], both[:70], metric)


@metrics
def test_float_queries_of_a_byte_store(tmp_path, rng, metric):
    rows = smooth(rng, 1500).astype(np.uint8)
    check(plant(tmp_path, rows), rows, smooth(rng, 40) * 1.3 - 20, metric)


@metrics
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(
    "layout",
    [
        {"k": 0},
        {"k": 1},
        {"cuts": [700, 701, 1400], "n_coded": 2},
        {"cuts": range(10, 300, 10)},
        {"cuts": [100, 700], "n_coded": 2, "removed": [*range(100), *range(101, 1500, 3)]},
        {"compressed": True},
    ],
    ids=["no index", "one component", "uncoded", "small segments", "removed", "compressed"],
)
def test_layouts(tmp_path, rng, metric, dtype, layout):
    rows = smooth(rng, 1500).astype(dtype)
    check(plant(tmp_path, rows, **layout), rows, rows[::40], metric, 5, layout.get("removed", ()))


@metrics
@pytest.mark.parametrize("dtype", ["uint8", "float64"])
def test_noise_and_a_basis_that_fits_nothing(tmp_path, rng, metric, dtype):
    rows = rng.integers(0, 256, (2040, 64)).astype(dtype)
    check(plant(tmp_path, rows[40:], fitted=smooth(rng, 50, 64)), rows[40:], rows[:40], metric)


@metrics
def test_many_shards_batches_and_blocks(tmp_path, rng, metric, monkeypatch):
    monkeypatch.setattr(engine, "make_plan", lambda *_: Plan(33, 700, 50, 1500, 2))
    rows = smooth(rng, 3000).astype(np.uint8)
    rows = rows[np.argsort(rows[:, 0])]
    removed = range(700, 1400)
    snapshot = plant(tmp_path, rows, cuts=[1000, 2900], n_coded=2, removed=removed)
    check(snapshot, rows, smooth(rng, 70).astype(np.uint8), metric, 12, removed)


@metrics
@pytest.mark.parametrize("n", [1, 700, 10**9])
def test_any_count(tmp_path, rng, metric, n):
    rows = smooth(rng, 1100).astype(np.uint8)
    check(plant(tmp_path, rows, removed=[3]), rows, rows[:5], metric, n, [3])


@metrics
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize("k", [0, 8])
def test_a_stored_image_is_at_zero_and_ties_go_to_the_earlier(tmp_path, rng, metric, dtype, k):
    rows = np.tile(smooth(rng, 50, 97).astype(dtype), (40, 1))
    snapshot = plant(tmp_path, rows, k=k)
    positions, distances = nearest(snapshot, rows[:50], COMPUTE, n=43, metric=metric)
    assert (distances[:, :40] == 0).all()
    assert (positions[:, :40] == np.arange(50)[:, None] + 50 * np.arange(40)).all()
    assert (positions[:, 40:] // 50 == [0, 1, 2]).all()


@pytest.mark.parametrize("dtype", ["uint8", "float64"])
def test_images_without_a_direction(tmp_path, rng, dtype):
    rows = smooth(rng, 900).astype(dtype)
    rows[[400, 500, 600]] = np.array([[0], [77.7], [255]]).astype(dtype)
    snapshot = plant(tmp_path, rows)
    positions, distances = nearest(snapshot, rows[[500]], COMPUTE, metric="correlation")
    assert positions.tolist() == [[400, 500, 600, 0, 1]]
    assert distances.tolist() == [[0, 0, 0, 1, 1]]
    positions, distances = nearest(snapshot, rows[[400]], COMPUTE, n=3, metric="cosine")
    assert (positions.tolist(), distances.tolist()) == ([[400, 0, 1]], [[0, 1, 1]])


@metrics
def test_flat_frames_that_the_basis_explains_wholly(tmp_path, rng, metric):
    """Rounding does not average out over equal values, so this strains the slack most."""
    rows = np.repeat(rng.integers(0, 256, (600, 1), np.uint8), 6000, axis=1)
    rows[np.arange(600), rng.integers(0, 6000, 600)] ^= 1
    check(plant(tmp_path, rows, k=2, fitted=rows[:40]), rows, rows[:6], metric, 3, atol=1e-13)


@metrics
@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [("uint16", 0.03, 60000), ("float64", 0.03, 1e8), ("float32", 1e-30, 0), ("float32", 1e30, 0)],
)
def test_offsets_and_scales(tmp_path, rng, metric, dtype, gain, offset):
    both = (smooth(rng, 1240) * gain + offset).astype(dtype)
    atol = 0 if metric == "ssd" else 1e-22
    check(plant(tmp_path, both[40:]), both[40:], both[:40], metric, rtol=1e-6, atol=atol)


@metrics
def test_values_far_outside_the_scale_of_the_index(tmp_path, rng, metric):
    rows = smooth(rng, 1200).astype(np.float32)
    fitted = rows.copy()
    rows[5:9] *= 1e30
    rows[9:12] *= 1e-42
    queries = np.concatenate([rows[:40].astype(float), rows[50:52].astype(float) * 1e60])
    check(plant(tmp_path, rows, fitted=fitted), rows, queries, metric)


@metrics
def test_sums_past_32_bits(tmp_path, rng, metric):
    rows = rng.choice(np.array([0, 255], np.uint8), (6, 140_000), p=[0.01, 0.99])
    rows[0] = 0
    check(plant(tmp_path, rows, k=2), rows, rows, metric, 6, atol=1e-14)


@metrics
def test_the_bound_spares_most_reads(tmp_path, rng, metric, rows_read):
    rows = smooth(rng, 6000).astype(np.uint8)
    nearest(plant(tmp_path, rows[1:], k=12), rows[:1], COMPUTE, metric=metric)
    assert 5 <= sum(rows_read) < 200


@metrics
@pytest.mark.parametrize("k", [None, 3])
def test_subspace_distances_are_those_of_reconstructions(tmp_path, rng, metric, k):
    both = smooth(rng, 3040).astype(np.uint8)
    snapshot = plant(tmp_path, both[40:], cuts=[2500], n_coded=1, removed=[0, 2700])
    encoder = load_encoder(snapshot, snapshot.commit.index)
    basis = encoder.basis[:k].astype(np.float64)
    rebuilt = encoder.mean + (both - encoder.mean) @ basis.T @ basis
    table = all_distances(rebuilt[:60], rebuilt[40:], metric)
    for some in (slice(45, 46), slice(None)):
        found = nearest(snapshot, both[:60][some], COMPUTE, metric=metric, space="subspace", k=k)
        assert_nearest(found, table[some], [0, 2700], rtol=1e-3)
    assert (found[0][41:, 0] == np.arange(1, 20)).all()
    assert (found[1][41:, 0] == 0).all()


def test_shards_that_overflow_the_cache_do_not_evict_the_others(tmp_path, rng, monkeypatch):
    rows, read, read_leaf = smooth(rng, 4000).astype(np.uint8), [], shards.read_leaf
    snapshot = plant(tmp_path, rows, k=60, cuts=[1000, 2000, 3000])
    snapshot.store.cache.resize(1_000_000)
    monkeypatch.setattr(engine, "make_plan", lambda *_: Plan(33, 1000, 50, 1500, 1))
    nearest(snapshot, rows[:1], COMPUTE, space="subspace")
    monkeypatch.setattr(shards, "read_leaf", lambda *a: read.append(a[1].start) or read_leaf(*a))
    nearest(snapshot, rows[:1], COMPUTE, space="subspace")
    assert read == [3000]


def test_refusals(tmp_path, rng):
    rows = smooth(rng, 4).astype(np.uint8)
    snapshot = plant(tmp_path / "a", rows, k=0)
    for options, words in [({"n": 0}, "-n"), ({"metric": "l1"}, "l1"), ({"space": "x"}, "--space")]:
        with pytest.raises(InputError, match=words):
            nearest(snapshot, rows, COMPUTE, **options)
    with pytest.raises(NoModelError, match="streampca fit"):
        nearest(snapshot, rows, COMPUTE, space="subspace")
    with pytest.raises(BudgetError, match="--memory"):
        nearest(snapshot, rows, Compute(memory_bytes=10**8))
    with pytest.raises(StoreError, match="holds no images"):
        nearest(plant(tmp_path / "b", rows, k=0, removed=range(4)), rows, COMPUTE)


@pytest.mark.parametrize("n_values", [784, 12_288, 196_608])
@pytest.mark.parametrize("k", [1, 4])
def test_rounding_of_flat_images_stays_well_inside_the_slack(rng, n_values, k):
    columns = np.column_stack([np.ones(n_values), rng.standard_normal((n_values, k - 1))])
    basis = np.linalg.qr(columns)[0].T.astype(np.float32, order="C")
    encoder = Encoder(np.full(n_values, 100.3, np.float32), basis, 1.0)
    rows = np.repeat(rng.integers(0, 256, (16, 1), np.uint8), n_values, axis=1)
    centred = rows - encoder.mean.astype(np.float64)
    for size in (1, 16):  # BLAS sums one row differently from many.
        blocks = (encoder.encode([rows[i : i + size]], size) for i in range(0, 16, size))
        codes = np.concatenate([next(block) for block in blocks])
        errors = np.linalg.norm(codes[:, :k] - centred @ basis.T, axis=1)
        assert (errors < SLACK / 4 * np.linalg.norm(centred, axis=1)).all()
