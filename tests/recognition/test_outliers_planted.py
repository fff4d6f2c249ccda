"""Planted junk and flipped labels."""

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage import data

import streampca
from streampca.errors import InputError
from streampca.pca.encoding import Encoder
from streampca.recognition.outliers import labels as voting
from streampca.recognition.outliers import neighbours, ranking, reference
from streampca.runtime.compute import Compute
from streampca_cli.main import cli

SIDE = 24


def indexed(folder, images, k, labels=None, **options):
    archive = streampca.open(folder / "store", create=True)
    archive.ingest(images, labels=labels)
    archive.fit(k, **options)
    return archive


def fields(rng, n, *channels):
    smooth = gaussian_filter(rng.normal(size=(n, SIDE, SIDE, *channels)), 2, axes=(1, 2))
    return smooth / smooth.std()


def portraits(n, *channels):
    """One pattern with smooth variations."""
    rng = np.random.default_rng(0)
    images = 120 + 35 * fields(rng, 1, *channels) + 20 * fields(rng, n, *channels)
    return np.clip(images + rng.normal(0, 2, images.shape), 1, 255).astype(np.uint8)


def picture(name, shape):
    return np.asarray(Image.fromarray(getattr(data, name)()).convert("L").resize(shape[::-1]))


def with_junk(images, seed=0):
    """Images 0 to 4 become noise, a mid-grey blank and three pictures of another kind."""
    rng, images, shape = np.random.default_rng(seed), images.copy(), images.shape[1:]
    images[0], images[1] = rng.integers(0, 256, shape), rng.integers(110, 140)
    names = rng.choice(["camera", "coins", "moon", "text", "clock", "page"], 3, replace=False)
    images[2:5] = [picture(name, shape) for name in names]
    return images


def named(found):
    return {one.position: one.kind for one in found if one.kind}


def assert_junk_is_found(archive, n):
    found = archive.outliers(n)
    assert named(found) == named(found[:2]) == {0: "noise", 1: "blank"}
    assert {one.position for one in found} >= set(range(5))


@pytest.fixture(scope="module")
def orl(orl):
    paths = sorted(orl.glob("s*/*.pgm"))
    return np.stack([np.asarray(Image.open(p)) for p in paths]), [p.parent.name for p in paths]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("k", [20, 100, 404])
def test_junk_among_the_orl_faces(tmp_path, orl, k, seed):
    images = with_junk(np.concatenate([orl[0][:5], orl[0]]), seed)
    assert_junk_is_found(indexed(tmp_path, images, k), 20)


def test_smooth_pictures_of_the_faces_own_brightness_are_found(tmp_path, orl):
    """Any model reconstructs them well, and they lie no farther from the mean than some faces."""
    archive, shape = indexed(tmp_path, orl[0], 100), orl[0].shape[1:]
    smooth = gaussian_filter(np.random.default_rng(0).normal(size=(40, *shape)), 15, axes=(1, 2))
    smooth -= smooth.mean(axis=(1, 2), keepdims=True)
    archive.ingest((115 + 25 * smooth / smooth.std(axis=(1, 2), keepdims=True)).astype(np.uint8))
    assert sum(one.position >= 400 for one in archive.outliers(50)) >= 38


@pytest.mark.parametrize(("k", "seed"), [(5, 0), (40, 1), (149, 2)])
def test_junk_is_found_at_any_k(tmp_path, k, seed):
    assert_junk_is_found(indexed(tmp_path, with_junk(portraits(150), seed), k), 6)


@pytest.mark.parametrize(
    "options",
    [{"center": False}, {"transform": "log"}, {"transform": "light"}, {"standardize": True}],
    ids=str,
)
def test_junk_is_found_in_any_vectors(tmp_path, options):
    assert_junk_is_found(indexed(tmp_path, with_junk(portraits(150)), 20, **options), 10)


def test_masks_and_gaps_play_no_part_in_a_kind(tmp_path):
    images, mask = with_junk(portraits(150)).astype(np.float32), np.ones((SIDE, SIDE))
    mask[:4], images[:, :4] = 0, 1e4 * np.arange(SIDE)
    images[:50, 10:13, 10:13] = np.nan
    assert_junk_is_found(indexed(tmp_path, images, 10, mask=mask), 10)


def test_a_sample_stands_in_for_a_large_store(tmp_path, monkeypatch):
    monkeypatch.setattr(reference, "_LEAST_SAMPLE", 100)
    monkeypatch.setattr(ranking, "_SHARD_ROWS", 130)
    archive = indexed(tmp_path, with_junk(portraits(600)), 20)
    archive.remove([image.name for image in archive.snapshot().describe(range(130, 260))])
    assert_junk_is_found(archive, 6)
    archive.ingest(portraits(700)[600:])
    archive.update(forget=0.5, refit=False)
    assert_junk_is_found(archive, 6)


@pytest.mark.parametrize("k", [30, 130])
@pytest.mark.parametrize("jitter", [0, 2])
def test_copies_of_junk_do_not_vouch_for_each_other(tmp_path, k, jitter):
    images, rng = portraits(140), np.random.default_rng(0)
    stripes = 36 * (np.arange(SIDE) % 2)  # Neither far from the mean nor noise.
    images[:8] = np.clip(
        images[0] * 0.9 + stripes + rng.normal(0, jitter, images[:8].shape), 0, 255
    )
    assert {one.position for one in indexed(tmp_path, images, k).outliers(8)} == set(range(8))


@pytest.mark.parametrize("k", [20, 149])
def test_new_images_score_like_the_fitted_ones(tmp_path, k):
    images = portraits(250)
    archive = indexed(tmp_path, images[5:155], k)
    archive.ingest(np.concatenate([images[155:], with_junk(images)[:5]]))
    found = archive.outliers(250)
    assert {one.position for one in found[:5]} == set(range(245, 250))
    assert 0.2 < np.mean([one.position >= 150 for one in found[5:55]]) < 0.6  # They are 39%.


def test_leverages_are_those_of_leaving_each_image_out():
    codes = np.random.default_rng(0).uniform(1, 2, (40, 13))
    encoder = Encoder(np.zeros(10), np.eye(10), 1.0)
    found = reference.Reference.of(np.arange(40), codes, encoder, 40, 40)
    assert found.scatter.n_images == 40
    for row, leverage in enumerate(found.leverages):
        others = np.delete(codes[:, :10], row, axis=0)
        scatter = 38 * np.cov(others.T) + found.unseen.ridge * np.eye(10)
        offset = codes[row, :10] - others.mean(axis=0)
        assert leverage == pytest.approx(1 / 39 + offset @ np.linalg.solve(scatter, offset))


@pytest.mark.parametrize("options", [{}, {"standardize": True}], ids=str)
def test_blanks_and_faint_noise_are_found_beside_a_flat_mean(tmp_path, options):
    rng = np.random.default_rng(0)
    images = 128 + 30 * fields(rng, 500, 3)
    images[7], images[8], images[9] = 128, (120, 128, 140), rng.normal(128, 6, images[9].shape)
    images[10] = 128 + rng.integers(0, 2, images[10].shape)
    archive = indexed(tmp_path, np.clip(images, 0, 255).astype(np.uint8), 12, **options)
    assert named(archive.outliers(4)) == {7: "blank", 8: "blank", 9: "noise", 10: "blank"}


@pytest.mark.parametrize("photons", [0.05, 3, 30])
def test_noisy_measurements_are_not_called_noise(tmp_path, photons):
    rng = np.random.default_rng(0)
    frames = rng.poisson(portraits(150) * rng.uniform(0.2, 1, (150, 1, 1)) * photons / 120)
    frames[3] = 0
    assert named(indexed(tmp_path, frames.astype(np.uint16), 3).outliers(150)) == {3: "blank"}


@pytest.mark.parametrize("n_same", [0, 1, 60])
def test_tiny_and_repetitive_stores_have_finite_scores(tmp_path, n_same):
    images = portraits(2)[[0] * n_same + [0, 1]]
    found = indexed(tmp_path, images, 1).outliers(100)
    assert np.isfinite([one.score for one in found]).sum() == len(images)
    assert not n_same or found[0].position == len(images) - 1


def flip(truths, seed):
    names, numbers = np.unique(truths, return_inverse=True)
    rng = np.random.default_rng(seed)
    flipped = rng.choice(len(numbers), len(numbers) // 20, replace=False)
    numbers[flipped] += rng.integers(1, len(names), len(flipped))
    return names[numbers % len(names)].tolist(), flipped.tolist()


def clusters(n, n_labels):
    rng, truths = np.random.default_rng(0), np.arange(n) % n_labels
    rows = rng.normal(0, 3, (n_labels, 12))[truths] + rng.normal(size=(n, 12))
    return rows.astype(np.float32), truths.astype(str)


@pytest.mark.parametrize("seed", range(3))
def test_flipped_labels_among_the_orl_faces(tmp_path, orl, seed):
    labels, flipped = flip(orl[1], seed)
    found = indexed(tmp_path, orl[0], 50, labels).outliers(40, by="label")
    assert np.isin(flipped, [one.position for one in found]).mean() >= 0.85


def test_flipped_labels_come_first_with_the_true_one(tmp_path, cluster):
    rows, truths = clusters(400, 20)
    labels, flipped = flip(truths, 0)
    labels[flipped.pop()] = ""
    archive = indexed(tmp_path, rows[:300], 10, labels[:300])
    archive.ingest(rows[300:], labels=labels[300:])
    found = archive.outliers(40, by="label", sheet=tmp_path / "odd.png")
    first = {one.position: (one.label, one.likelier_label) for one in found[: len(flipped)]}
    assert first == {at: (labels[at], truths[at]) for at in flipped}
    left = rows[found[0].position] - archive.model.reconstruct(rows[found[0].position])
    assert found[0].residual == pytest.approx(left @ left, rel=1e-4)
    shown = CliRunner().invoke(cli, ["outliers", archive.store.name, "--by", "label"]).stdout
    assert shown.splitlines()[1].split()[1:3] == [found[0].label, found[0].likelier_label]
    with streampca.open(archive.store.name, scheduler=cluster.scheduler_address) as remote:
        assert remote.outliers(40, by="label") == found


def test_labels_are_checked_in_parts_that_fit_the_budget(tmp_path, monkeypatch):
    rows, truths = clusters(1500, 5)
    labels, flipped = flip(truths, 0)
    monkeypatch.setattr(voting, "_LEAST_PART", 400)
    monkeypatch.setattr(voting, "CACHE_SHARE", 1)
    found = indexed(tmp_path, rows, 10, labels).outliers(150, by="label")
    assert np.isin(flipped, [one.position for one in found]).mean() >= 0.95


@pytest.mark.parametrize(("leaf_rows", "least"), [(2048, 1), (256, 0.95)])
def test_the_forest_finds_the_nearest_points(monkeypatch, leaf_rows, least):
    monkeypatch.setattr(neighbours, "_LEAF_ROWS", leaf_rows)
    points = clusters(1000, 20)[0] + 1000
    squares = np.square(points[:, None].astype(float) - points).sum(axis=2)
    found = neighbours.nearest(points, 5, Compute())
    assert (found[:, :, None] == np.argsort(squares)[:, None, 1:6]).any(axis=1).mean() >= least
    assert (np.diff(np.take_along_axis(squares, found, axis=1)) > 0).all()


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (None, "has a label"),
        (["a"] * 30, "the label 'a'"),
        ([*map(str, range(30))], "own"),
    ],
)
def test_too_few_labels_are_refused(tmp_path, labels, cause):
    with pytest.raises(InputError, match=cause):
        indexed(tmp_path, clusters(30, 2)[0], 3, labels).outliers(by="label")


def test_sound_labels_give_an_empty_list(tmp_path):
    rows, truths = clusters(62, 30)  # Most labels have only two images.
    archive = indexed(tmp_path, rows, 10, truths.tolist())
    asked = "--by", "label", "--sheet", str(tmp_path / "odd.png"), "-o", str(tmp_path / "odd.csv")
    done = CliRunner().invoke(cli, ["outliers", archive.store.name, *asked])
    assert (done.exit_code, done.stdout) == (0, "")
    assert "No image's neighbours" in done.stderr
    assert len((tmp_path / "odd.csv").read_text().splitlines()) == 1
