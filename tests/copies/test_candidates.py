import io
import tracemalloc

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

import streampca
from streampca.errors import BudgetError
from streampca.recipe import Recipe
from streampca.recognition.copies import candidates, inverted_file
from streampca.recognition.copies.candidates import MOST_PAIRS, among_stored, for_queries
from streampca.recognition.copies.inverted_file import InvertedFile
from streampca.recognition.copies.likeness import keys, turned_each
from streampca.recognition.copies.nearest import N_NEAREST
from streampca.recognition.copies.signatures import signatures
from streampca.recognition.copies.views import N_TURNS, turned
from streampca.runtime.compute import Compute
from tests.copies import corpus

pytestmark = pytest.mark.filterwarnings("error")
ONE = Compute(workers=1)


def clouds(count, seed=0):
    values = gaussian_filter(np.random.default_rng(seed).normal(size=(count, 24, 24)), (0, 1, 1))
    return (128 + 100 * values).clip(0, 255).astype(np.uint8)


def signed(pictures):
    return signatures(pictures.reshape(len(pictures), -1), Recipe(pictures.shape[1:], "uint8"))


def stored(path, pictures):
    archive = streampca.open(path / "store.zarr", create=True)
    archive.ingest(np.asarray(pictures))
    return archive


def listed(pairs):
    return sorted(zip(*(field.tolist() for field in pairs[:3]), strict=True))


@pytest.fixture(params=["one list", "many lists"])
def layout(request, monkeypatch):
    if request.param == "many lists":
        monkeypatch.setattr(inverted_file, "_MOST_EXACT", 50)


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    """A store of photographs, then their copies, then their cropped copies; and their number."""
    rng, photographs = np.random.default_rng(5), corpus.photographs()
    sources = photographs + [corpus.cropped(one, rng) for one in photographs]
    copies = [Image.open(io.BytesIO(corpus.edited(one, rng)[0])) for one in sources]
    pictures = [one.resize((64, 64), Image.Resampling.LANCZOS) for one in photographs + copies]
    return stored(tmp_path_factory.mktemp("edited"), pictures), len(photographs)


def test_edited_copies_are_proposed_and_little_else(edited, layout):
    archive, count = edited
    pairs = among_stored(archive.snapshot(), ONE)
    is_true = pairs.left % count == pairs.right % count
    found = np.isin(np.arange(count, 3 * count), pairs.left[is_true]).reshape(2, count)
    assert found[0].mean() >= 0.98
    assert found[1].mean() >= 0.95
    assert np.count_nonzero(~is_true) <= 0.1 * 3 * count
    assert listed(among_stored(archive.snapshot(), Compute(workers=3))) == listed(pairs)


def test_turning_a_signature_is_turning_its_picture():
    picture = clouds(1)[0]
    expected = signed(np.array([turned(picture, turn) for turn in range(N_TURNS)]))
    found = turned_each(expected[[0] * N_TURNS], np.arange(N_TURNS))
    assert np.abs(found.astype(int) - expected).max() <= 1  # The rounding may differ.


def test_one_list_gives_the_exact_nearest_among_earlier_rows():
    noise = np.random.default_rng(0).normal(size=(300, 1, 1)) * (clouds(300) - 128.0)
    own = signed((clouds(1, seed=1) + noise).clip(0, 255).astype(np.uint8))
    rows = np.arange(len(own))
    nearest = InvertedFile.of(own, rows, ONE).among_members(ONE)
    others = np.array([keys(own, rows, np.full(len(rows), turn)) for turn in range(N_TURNS)], float)
    scores = np.tril(others[0] @ others.swapaxes(1, 2), -1)  # (turn, probe, row)
    expected = np.sort(scores.swapaxes(0, 1).reshape(len(rows), -1))[:, -N_NEAREST:]
    found = scores[nearest.turns, rows[:, None], nearest.rows] * (nearest.rows >= 0)
    np.testing.assert_allclose(np.sort(found), expected * (expected > 0.45), atol=1e-5)


def test_each_pair_says_how_to_turn_the_right_picture(tmp_path, layout):
    pictures = clouds(200)
    copies = np.array([turned(pictures[i], i % N_TURNS) // 2 for i in range(40)])
    archive = stored(tmp_path, [*pictures, *copies])
    expected = [(200 + i, i, i % N_TURNS) for i in range(40)]
    assert listed(among_stored(archive.snapshot(), ONE)) == expected
    asked = for_queries(archive.snapshot(), ONE, copies.reshape(40, -1) + 9)
    both = [(i, i, i % N_TURNS) for i in range(40)] + [(i, 200 + i, 0) for i in range(40)]
    assert listed(asked) == sorted(both)


def test_equal_pixels_always_pair_and_removed_images_never(tmp_path, monkeypatch):
    a, b, c = clouds(3)
    black, white = np.zeros_like(a), np.full_like(a, 255)
    archive = stored(tmp_path, [b, a, black, white, a, black, b // 2, a])
    archive.remove([archive.snapshot().describe([0])[0].name])
    snapshot = archive.snapshot()
    assert listed(among_stored(snapshot, ONE)) == [(4, 1, 0), (5, 2, 0), (7, 1, 0)]
    queries = np.array([c, a // 2, white, b]).reshape(4, -1)
    expected = [(1, 1, 0), (1, 4, 0), (1, 7, 0), (2, 3, 0), (3, 6, 0)]
    assert listed(for_queries(snapshot, ONE, queries)) == expected
    monkeypatch.delattr(candidates, "live_stream")  # The store is read only once.
    assert listed(for_queries(snapshot, ONE, queries)) == expected
    assert listed(for_queries(snapshot, ONE, queries[:0])) == []


def test_a_store_of_blanks_has_no_pairs(tmp_path):
    blanks = np.arange(0, 250, 50, dtype=np.uint8).repeat(576).reshape(5, 24, 24)
    snapshot = stored(tmp_path, blanks).snapshot()
    assert listed(among_stored(snapshot, ONE)) == []
    assert listed(for_queries(snapshot, ONE, clouds(2).reshape(2, -1))) == []


def test_a_crowd_stays_connected_at_a_bounded_cost(tmp_path, monkeypatch):
    for name, value in (("_MOST_EXACT", 50), ("_WINDOW_ROWS", 32), ("_RUN_ROWS", 16)):
        monkeypatch.setattr(inverted_file, name, value)
    lengths, best_products = [], inverted_file.best_products

    def counted(own, theirs, *rest):
        lengths.append(len(theirs))
        return best_products(own, theirs, *rest)

    monkeypatch.setattr(inverted_file, "best_products", counted)
    rng, (picture, *marks) = np.random.default_rng(0), clouds(4).astype(float)
    # Three versions, each with more near-equals than any image has neighbours.
    versions = 0.85 * picture + 0.15 * np.array(marks)
    crowd = versions[rng.integers(3, size=300)] + rng.normal(size=(300, 24, 24))
    pairs = among_stored(stored(tmp_path, crowd.astype(np.uint8)).snapshot(), ONE)
    graph = coo_array((pairs.scores, (pairs.left, pairs.right)), (300, 300))
    assert connected_components(graph)[0] == 1
    assert np.bincount(pairs.left).max() <= MOST_PAIRS
    assert max(lengths) <= 32


def test_it_stays_inside_what_it_reserves(edited):
    snapshot, reserved = edited[0].snapshot(), []
    tracemalloc.start()
    try:
        among_stored(snapshot, Compute(workers=1, reserve=reserved.append))
        assert tracemalloc.get_traced_memory()[1] <= reserved[0]
    finally:
        tracemalloc.stop()
    with pytest.raises(BudgetError, match=r"Finding copies needs .* Pass --memory"):
        among_stored(snapshot, Compute(memory_bytes=140_000_000))
