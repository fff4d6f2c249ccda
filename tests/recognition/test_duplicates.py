import io

import numpy as np
import pytest
from PIL import Image
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from streampca.errors import InputError
from streampca.recognition.copies.find import duplicates
from streampca.recognition.duplicates import near_pairs, slabs, tree, tree_join
from streampca.recognition.duplicates.union_find import UnionFind
from streampca.runtime.compute import Compute
from tests.search.planted import plant, smooth

pytestmark = pytest.mark.filterwarnings("error")


def brute_force(rows, threshold, removed=()):
    near = cdist(rows, rows, "sqeuclidean") <= threshold**2 * rows.shape[1]
    near[list(removed)] = near[:, list(removed)] = False
    numbers = connected_components(near)[1]
    groups = (np.flatnonzero(numbers == number).tolist() for number in range(numbers.max() + 1))
    return sorted((group for group in groups if len(group) > 1), key=lambda g: (-len(g), g[0]))


def found(snapshot, threshold, workers=1):
    groups = duplicates(snapshot, Compute(workers=workers), threshold=threshold)
    for group in groups:
        assert group.names == [f"/rows.npy#{position}" for position in group.positions]
    return [group.positions for group in groups]


@pytest.fixture(scope="module")
def mixed():
    """Loose images, their copies, two crowds with ragged edges, and a long chain."""
    rng = np.random.default_rng(0)
    loose = smooth(rng, 700, 48)
    copies = loose[rng.integers(0, 700, 200)] + rng.normal(size=(200, 48)) * rng.integers(
        0, 6, (200, 1)
    )
    crowds = rng.choice([60, 66], (1200, 1)) + rng.normal(size=(1200, 48)) * rng.gamma(
        2, 1, (1200, 1)
    )
    chain = np.linspace(100, 250, 150)[:, None] + np.zeros(48)
    return rng.permutation(np.concatenate([loose, copies, crowds, chain])).clip(0, 255).round()


@pytest.mark.parametrize("threshold", [0, 1, 2.5, 4, 9, 1e30])
@pytest.mark.parametrize("k", [0, 3, 30])
def test_equals_brute_force(tmp_path, mixed, threshold, k):
    assert found(plant(tmp_path, mixed.astype(np.uint8), k=k), threshold) == brute_force(
        mixed, threshold
    )


@pytest.fixture
def small(monkeypatch):
    """Sizes at which a few thousand images fill many slabs, leaves, crowds and batches."""
    run = slabs.SlabJoin.run
    monkeypatch.setattr(slabs.SlabJoin, "run", lambda self, _: run(self, 600))
    monkeypatch.setattr(slabs, "_READ_ROWS", 500)
    monkeypatch.setattr(tree, "LEAF_ROWS", 16)
    monkeypatch.setattr(tree, "_CROWD_ROWS", 5)
    monkeypatch.setattr(tree_join, "_LEAVES_AT_ONCE", 8)
    monkeypatch.setattr(tree_join, "_TILE_ROWS", 24)
    monkeypatch.setattr(tree_join, "_SCREEN_ROWS", 40)
    monkeypatch.setattr(near_pairs, "_HELD_PAIRS", 4000)
    monkeypatch.setattr(near_pairs, "_BLOCK_BYTES", 48 * 400)


@pytest.mark.usefixtures("small")
@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(("threshold", "k"), [(0, 1), (1, 0), (2.5, 8), (4, 30), (1e30, 8)])
def test_across_slabs_with_removed_and_uncoded_images(tmp_path, mixed, threshold, k, workers):
    removed = [*range(0, 1500, 7), *range(1500, 2000), 2249]
    snapshot = plant(tmp_path, mixed.astype(np.uint8), k=k, cuts=[2000], n_coded=1, removed=removed)
    assert found(snapshot, threshold, workers) == brute_force(mixed, threshold, removed)


@pytest.mark.usefixtures("small")
@pytest.mark.parametrize("seed", range(4))
def test_where_each_link_is_needed_and_lies_at_the_threshold(tmp_path, seed):
    """Random walks, in which a step is exactly the threshold or just over it."""
    rng = np.random.default_rng(seed)
    steps = rng.choice([-2, 2], (20, 100, 48))
    steps[:, :, 0] += np.sign(steps[:, :, 0]) * (rng.random((20, 100)) < 0.05)
    walks = rng.integers(1000, 1020, (20, 1, 1)) + steps.cumsum(axis=1)
    rows = rng.permutation(walks.reshape(-1, 48)).astype(np.uint16)
    assert found(plant(tmp_path, rows, k=15 * seed), 2, 2) == brute_force(rows, 2)


@pytest.mark.usefixtures("small")
def test_images_that_float32_cannot_place_meet_every_slab(tmp_path, mixed):
    rows = mixed.copy()
    rows[[5, 900, 2200]] = 1e30
    assert found(plant(tmp_path, rows, fitted=mixed), 2.5) == brute_force(rows, 2.5)


def test_a_failure_in_one_thread_reaches_the_caller(tmp_path, mixed, monkeypatch):
    monkeypatch.setattr(tree_join, "_screen", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        found(plant(tmp_path, mixed.astype(np.uint8)), 2.5, 2)


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [("uint16", 1, 60000), ("float32", 2.0**-100, 0), ("float64", 1, 1e8)],
)
def test_the_threshold_is_in_the_pixels_units(tmp_path, mixed, dtype, gain, offset):
    snapshot = plant(tmp_path, (mixed * gain + offset).astype(dtype))
    assert found(snapshot, 2.5 * gain) == brute_force(mixed, 2.5)


@pytest.mark.parametrize("threshold", [0, 3])
def test_blank_frames_take_linear_work(tmp_path, monkeypatch, threshold):
    counts, measure = [], near_pairs.NearPairs.measure
    monkeypatch.setattr(
        near_pairs.NearPairs, "measure", lambda s, a, b: counts.append(len(a)) or measure(s, a, b)
    )
    rows = np.zeros((20_100, 48), np.uint8)
    rows[:100] = smooth(np.random.default_rng(0), 100, 48)
    assert found(plant(tmp_path, rows), threshold) == [list(range(100, 20_100))]
    assert sum(counts) < 2 * len(rows)


def test_frames_whose_noise_is_near_the_threshold_are_not_all_measured(tmp_path, monkeypatch):
    counts, paired = [], near_pairs.paired
    monkeypatch.setattr(near_pairs, "paired", lambda *a: counts.append(len(a[2])) or paired(*a))
    rng = np.random.default_rng(0)
    rows = rng.integers(40, 200, (3, 400))[rng.integers(0, 3, 3000)]
    rows = (rows + rng.integers(0, 14, rows.shape)).astype(np.uint8)
    assert found(plant(tmp_path, rows), 5.6) == brute_force(rows, 5.6)
    assert sum(counts) < 3 * 1000**2 / 2 / 10


@pytest.mark.parametrize(("n_images", "groups"), [(1, []), (3, [[0, 1, 2]])])
def test_where_nothing_varies(tmp_path, n_images, groups):
    assert found(plant(tmp_path, np.zeros((n_images, 9), np.uint8), k=0), 0) == groups


def test_a_threshold_catches_copies_and_keeps_different_photographs_apart(tmp_path, orl):
    faces = [Image.open(io.BytesIO(path.read_bytes())) for path in sorted(orl.glob("s*/*.pgm"))]
    copies = []
    for face in faces[::10]:
        buffer = io.BytesIO()
        face.save(buffer, "JPEG", quality=75)
        smaller = face.resize((69, 84), Image.Resampling.LANCZOS)
        copies += [Image.open(buffer), smaller.resize(face.size, Image.Resampling.LANCZOS)]
    rows = np.stack([np.asarray(image).ravel() for image in faces + copies])
    expected = [[10 * i, 400 + 2 * i, 401 + 2 * i] for i in range(40)]
    assert found(plant(tmp_path, rows, k=0), 9) == expected


@pytest.mark.parametrize("threshold", [-1, float("nan"), float("inf"), "3"])
def test_a_bad_threshold_is_refused(tmp_path, threshold):
    with pytest.raises(InputError, match="--threshold"):
        found(plant(tmp_path, np.zeros((2, 9), np.uint8), k=0), threshold)


def test_groups_join_a_long_chain_in_any_order():
    groups, order = UnionFind(50_001), np.random.default_rng(0).permutation(49_999)
    groups.join(order + 1, order + 2)
    assert [members.tolist() for members in groups.members()] == [list(range(1, 50_001))]
