"""Transforms are kept with the model, and hold through all that is done to a store."""

import numpy as np
import pytest
from scipy.stats import poisson

import streampca
from streampca.errors import InputError
from streampca.pca.solver import sides
from streampca.pca.solver.wide import plan as wide_plan
from streampca.pca.transforms import light
from streampca.pca.transforms.functions import PIXELWISE
from tests.oracles import assert_contract, planted, rows_of, spectrum
from tests.store import kit

pytestmark = pytest.mark.usefixtures("no_fsync")
K, SHAPE = 3, (10, 14)
MASK = np.random.default_rng(1).random(SHAPE) < 0.8
WEIGHTS = np.random.default_rng(2).uniform(0.1, 4, SHAPE)
FUNCTIONS = {"sqrt": np.sqrt, "log": np.log1p, "anscombe": lambda x: 2 * np.sqrt(x + 3 / 8)}
PREPARATIONS = [
    {"mask": MASK},
    {"weights": WEIGHTS},
    {"standardize": True},
    {"transform": "log"},
    {"transform": "anscombe", "mask": MASK, "weights": WEIGHTS, "standardize": True},
]


def frames(n_images, dtype="uint8", shape=SHAPE):
    rows = planted(64, np.prod(shape), 150 / np.arange(1, 30), 0)[0][:n_images] + 120
    return np.clip(rows, 0, 255).reshape(n_images, *shape).astype(dtype)


def oracle(images, fitted_on, transform=None, mask=1, weights=1, standardize=False):
    function = FUNCTIONS.get(transform, np.asarray)
    deviations = function(rows_of(fitted_on)).std(axis=0, ddof=1) if standardize else 1
    return function(rows_of(images)) * np.ravel(mask * np.sqrt(weights)) / deviations


def assert_fitted(model, images, **options):
    """The vectors are right to float32's rounding, and the model is that of those vectors."""
    vectors = model.vectors(images.reshape(len(images), -1))
    np.testing.assert_allclose(vectors, oracle(images, images, **options), rtol=1e-5)
    assert_contract(model, spectrum(vectors))


@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32"])
@pytest.mark.parametrize("options", PREPARATIONS, ids="-".join)
def test_a_transform_holds_through_updates_removals_and_queries(tmp_path, options, dtype):
    images, archive = frames(64, dtype), streampca.Archive(tmp_path / "s")
    np.save(tmp_path / "a.npy", first := images[:50])
    model = archive.index(tmp_path / "a.npy", K, **options).model
    assert_fitted(model, first, **options)
    assert "mask" not in options or not model.components[:, ~MASK.ravel()].any()

    archive.remove(f"{tmp_path}/a.npy#0")
    frozen = archive.snapshot().commit.transform
    done = archive.index(images[50:60], refit=False, **options)
    assert archive.snapshot().commit.transform == frozen
    stored, asked = (oracle(x, first, **options) for x in (images[1:60], images[60:]))
    np.testing.assert_allclose(done.model.mean, stored.mean(axis=0), rtol=1e-6)
    spaces = {"full": (stored, asked), "pixels": (rows_of(images[1:60]), rows_of(images[60:]))}
    for space, (rows, queries) in spaces.items():
        wanted = np.sort(np.square(rows - queries[:, None]).sum(axis=2))[:, :2]
        found = [
            [m.distance for m in r.matches] for r in archive.match(images[60:], 2, space=space)
        ]
        np.testing.assert_allclose(found, wanted, rtol=1e-5)
    codes = (asked - done.model.mean) @ done.model.components.T
    np.testing.assert_allclose([one.code for one in archive.project(images[60:])], codes, atol=1e-3)
    np.testing.assert_allclose(done.model.project(images[60:]), codes, atol=1e-3)
    assert archive.verify().ok
    assert not kit.orphans(archive)


@pytest.mark.parametrize("name", ["none", "sqrt", "log"])
def test_reconstructions_are_in_the_pixels_units_and_missing_where_masked(tmp_path, name):
    images = frames(12, "float32") - 110  # Some values are negative.
    options = {"transform": name, "mask": MASK, "weights": WEIGHTS, "standardize": True}
    model = streampca.Archive(tmp_path / "s").index(images, 1.0, **options).model
    np.testing.assert_allclose(model.reconstruct(images), np.where(MASK, images, np.nan), atol=2e-3)


def test_anscombes_inverse_gives_the_mean_whose_counts_have_that_expected_transform():
    means, counts = np.append(0, np.geomspace(1e-3, 3000, 60)), np.arange(4000.0)
    expected = poisson.pmf(counts, means[:, None]) @ FUNCTIONS["anscombe"](counts)
    inverse = PIXELWISE["anscombe"].inverse
    np.testing.assert_allclose(inverse(expected.copy()), means, rtol=1e-4, atol=1e-5)
    around_zero = inverse(expected[0] + np.array([-0.01, 0.01, np.nan]))
    np.testing.assert_allclose(around_zero, np.array([-1, 1, np.nan]) * around_zero[1], rtol=1e-2)


def test_the_store_remembers_and_a_change_refits(tmp_path):
    images, archive = frames(30), streampca.Archive(tmp_path / "s")
    archive.index(images, K, mask=MASK, transform="sqrt")
    assert archive.index(images, mask=MASK).model.passes == 0
    assert archive.index(images).model.passes == 0
    model = archive.index(images, mask=~MASK).model
    assert_contract(model, spectrum(oracle(images, images, "sqrt", ~MASK)))
    assert_contract(archive.fit(mask="none", transform="none"), spectrum(images))
    assert archive.snapshot().commit.transform is None


def test_each_labels_subspace_follows_a_change_of_transform(tmp_path):
    images, archive = frames(20), streampca.Archive(tmp_path / "s")
    archive.ingest(images[:16], labels=list("ab" * 8))
    for name in ("none", "log"):
        archive.fit(K, transform=name)
        vectors, left = oracle(images, images, name), []
        for own in (vectors[:16:2], vectors[1:16:2]):
            axes, asked = np.linalg.svd(own - own.mean(axis=0))[2], vectors[16:] - own.mean(axis=0)
            left.append(np.square(asked @ axes[2:].T).sum(axis=1))
        found = archive.classify(images[16:], method="subspace", k=2)
        np.testing.assert_allclose([one.distance for one in found], np.min(left, axis=0), rtol=1e-3)


def test_what_was_asked_for_waits_until_there_is_something_to_fit(tmp_path):
    images, archive = frames(30), streampca.Archive(tmp_path / "s")
    assert archive.index(images[:1], K, mask=MASK, standardize=True).model is None
    exact = spectrum(oracle(images, images, mask=MASK, standardize=True))
    assert_contract(archive.index(images[1:]).model, exact)


def test_a_pixel_that_does_not_vary_is_not_standardized(tmp_path):
    images = frames(30, "float64")
    images[:, 0, 0] = 0.1
    model = streampca.Archive(tmp_path / "s").index(images, K, standardize=True).model
    assert model.total_variance == pytest.approx(images[0].size - 1)
    assert model.mean_image[0, 0] == pytest.approx(0.1)


@pytest.mark.parametrize("theirs", [{"weights": WEIGHTS}, {"transform": "log"}, {}], ids="-".join)
def test_a_merge_keeps_the_first_stores_transform(tmp_path, theirs):
    images, (a, b) = frames(60), (streampca.Archive(tmp_path / name) for name in "ab")
    a.index(images[:30], K, weights=WEIGHTS)
    b.index(images[30:], K, **theirs)
    model = (merged := streampca.Archive(tmp_path / "m")).merge([a, b]).model
    assert_contract(model, spectrum(oracle(images, images, weights=WEIGHTS)))
    was_read = merged.snapshot().commit.command == "update"
    assert was_read == ("weights" not in theirs)
    assert merged.verify().ok


def test_the_short_side_and_a_cluster_read_through_the_transform(tmp_path, monkeypatch, cluster):
    images, options = frames(40, shape=(40, 50)), {"transform": "sqrt", "standardize": True}
    with streampca.Archive(tmp_path / "s", scheduler=cluster.scheduler_address) as archive:
        assert_fitted(archive.index(images, K, **options).model, images, **options)
        assert archive.match(images[7], 1)[0].matches[0].distance == 0
    monkeypatch.setattr(sides, "is_wide", lambda *_: True)
    assert_fitted(streampca.open(tmp_path / "s").fit(), images, **options)


def test_a_fit_by_bands_transforms_whole_pictures_once(tmp_path, monkeypatch):
    images, archive = frames(12, shape=(130, 140)), streampca.Archive(tmp_path / "s")
    np.save(tmp_path / "a.npy", images)
    archive.ingest(tmp_path / "a.npy", link=True)
    archive.remove(f"{tmp_path}/a.npy#0")
    monkeypatch.setattr(sides, "is_wide", lambda *_: True)
    monkeypatch.setattr(wide_plan, "_band", lambda *_: wide_plan.RUN_VALUES)
    counts, contrast = [], light._contrast
    monkeypatch.setattr(light, "_contrast", lambda x, y: contrast(counts.append(len(x)) or x, y))
    model = archive.fit(K, transform="light", mask=np.eye(130, 140) == 0)
    assert sum(counts) == 12
    assert_contract(model, spectrum(model.vectors(images[1:].reshape(11, -1))))
    assert archive.verify().ok
    assert not kit.orphans(archive)


@pytest.mark.parametrize("field", ["factors", "mask"])
def test_a_repair_keeps_all_of_the_preparation_that_is_sound(tmp_path, field):
    images, archive = frames(30), streampca.Archive(tmp_path / "s")
    archive.index(images, K, mask=MASK, transform="log")
    (tmp_path / "s" / getattr(archive.snapshot().commit.transform, field).key(0)).unlink()
    (problem,) = archive.verify().problems
    assert archive.verify(repair=True).ok
    assert ("the mask" in problem.remedy) == (field == "mask")
    mask = MASK if field == "factors" else 1
    assert_contract(archive.model, spectrum(oracle(images, images, "log", mask)))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"mask": MASK.T}, r"\(14, 10\)|10x14"),
        ({"mask": MASK, "weights": ~MASK}, "no pixel"),
        ({"weights": -WEIGHTS}, "negative"),
        ({"transform": "cube"}, "--transform"),
    ],
)
def test_a_bad_preparation_is_refused_before_any_image_is_stored(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        streampca.Archive(tmp_path / "s").index(frames(5), K, **options)
    assert not (tmp_path / "s").exists()
