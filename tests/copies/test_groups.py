import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from streampca.recognition.copies.groups import split
from streampca.recognition.copies.keepers import Facts, Holder, Standing, ranked


def grouped(n_images, pairs, is_match, order):
    """The groups, and the size of each round of comparisons."""
    neighbors, rounds = {image: [] for image in range(n_images)}, []
    linked = np.zeros((n_images, n_images), bool)
    for left, right in pairs:
        neighbors[left].append(right)
        neighbors[right].append(left)
        linked[left, right] = True
    numbers = connected_components(linked, directed=False)[1]
    sets = [order[numbers[order] == number].tolist() for number in range(numbers.max() + 1)]

    def compare(asked):
        rounds.append(len(asked))
        return {pair: True for pair in asked if is_match(*pair)}

    return split(sets, neighbors, {}, compare), rounds


@pytest.mark.parametrize("seed", range(5))
def test_a_slow_pan_never_chains_and_takes_linear_work(seed):
    order = np.random.default_rng(seed).permutation(600)
    pairs = [(frame, frame + 1) for frame in range(599)]
    groups, rounds = grouped(600, pairs, lambda a, b: abs(a - b) <= 3, order)
    places, seen = np.argsort(order), [i for keeper, rest in groups for i in (keeper, *rest)]
    assert len(seen) == len(set(seen))
    for keeper, members in groups:
        assert all(abs(member - keeper) <= 3 for member in members)
        assert np.all(np.diff(places[[keeper, *members]]) > 0)
    alone = np.setdiff1d(np.arange(600), seen)
    assert np.all(np.diff(alone) > 1)
    assert sum(rounds) <= 600 + 2 * len(pairs)


def test_a_crowd_meets_its_keeper_in_one_round():
    pairs = [(image, image + 1) for image in range(1999)]
    groups, rounds = grouped(2000, pairs, lambda *_: True, np.arange(2000)[::-1])
    assert [(keeper, len(members)) for keeper, members in groups] == [(1999, 1999)]
    assert rounds == [1999]


def facts(side, standing=Standing.FILE, n_bytes=100, time_ns=0, is_in_reach=True, inside=1.0):
    holder = Holder(standing, n_bytes, time_ns)
    return Facts("", "", holder, is_in_reach, side, side, n_bytes, inside)


@pytest.mark.parametrize(
    ("worse", "better", "rule"),
    [
        (facts(99, n_bytes=999), facts(100), "largest"),
        (facts(100), facts(100, n_bytes=101), "largest"),
        (facts(120, inside=0.71), facts(100), "largest"),
        (facts(100), facts(200, inside=0.7), "largest"),
        (facts(97), facts(100, inside=0.96), "largest"),
        (facts(200, Standing.LINK), facts(100), "largest"),
        (facts(200, Standing.PART), facts(100), "largest"),
        (facts(200, Standing.GONE), facts(100, Standing.PART), "oldest"),
        (facts(200, is_in_reach=False), facts(100), "newest"),
        (facts(200, time_ns=2), facts(100, time_ns=1), "oldest"),
        (facts(200, time_ns=1), facts(100, time_ns=2), "newest"),
    ],
)
def test_which_is_kept(worse, better, rule):
    assert ranked([0, 1], {0: worse, 1: better}, rule) == [1, 0]
