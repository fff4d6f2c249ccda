import io

import numpy as np
import pytest
from PIL import Image
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from streampca.compute import Compute
from streampca.errors import InputError
from streampca.recognition import near_pairs
from streampca.recognition.duplicates import duplicates
from streampca.recognition.groups import Groups
from streampca.search import shards
from tests.search.planted import plant, smooth

COMPUTE = Compute(workers=1)
pytestmark = pytest.mark.filterwarnings("error")


def brute_force(rows, threshold, removed=()):
    near = cdist(rows, rows, "sqeuclidean") <= threshold**2 * rows.shape[1]
    near[list(removed)] = near[:, list(removed)] = False
    numbers = connected_components(near)[1]
    groups = (np.flatnonzero(numbers == number).tolist() for number in range(numbers.max() + 1))
    return sorted((group for group in groups if len(group) > 1), key=lambda g: (-len(g), g[0]))


def found(snapshot, threshold):
    return [group.positions for group in duplicates(snapshot, COMPUTE, threshold=threshold)]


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


@pytest.mark.parametrize("threshold", [2.5, 4])
def test_across_shards_with_removed_and_uncoded_images(tmp_path, mixed, threshold, monkeypatch):
    cut = shards.cut
    monkeypatch.setattr(shards, "cut", lambda snapshot, _: cut(snapshot, 800))
    removed = [*range(0, 1500, 7), 2249]
    snapshot = plant(tmp_path, mixed.astype(np.uint8), cuts=[2000], n_coded=1, removed=removed)
    assert found(snapshot, threshold) == brute_force(mixed, threshold, removed)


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


@pytest.mark.parametrize(("n_images", "groups"), [(1, []), (3, [[0, 1, 2]])])
def test_where_nothing_varies(tmp_path, n_images, groups):
    assert found(plant(tmp_path, np.zeros((n_images, 9), np.uint8), k=0), None) == groups


def test_the_default_catches_copies_and_keeps_different_photographs_apart(tmp_path, orl):
    faces = [Image.open(io.BytesIO(path.read_bytes())) for path in sorted(orl.glob("s*/*.pgm"))]
    copies = []
    for face in faces[::10]:
        buffer = io.BytesIO()
        face.save(buffer, "JPEG", quality=75)
        smaller = face.resize((69, 84), Image.Resampling.LANCZOS)
        copies += [Image.open(buffer), smaller.resize(face.size, Image.Resampling.LANCZOS)]
    rows = np.stack([np.asarray(image).ravel() for image in faces + copies])
    expected = [[10 * i, 400 + 2 * i, 401 + 2 * i] for i in range(40)]
    assert found(plant(tmp_path, rows, k=0), None) == expected


@pytest.mark.parametrize("threshold", [-1, float("nan"), float("inf"), "3"])
def test_a_bad_threshold_is_refused(tmp_path, threshold):
    with pytest.raises(InputError, match="--threshold"):
        found(plant(tmp_path, np.zeros((2, 9), np.uint8), k=0), threshold)


def test_groups_join_a_long_chain_in_any_order():
    groups, order = Groups(50_001), np.random.default_rng(0).permutation(49_999)
    groups.join(order + 1, order + 2)
    assert [members.tolist() for members in groups.members()] == [list(range(1, 50_001))]
