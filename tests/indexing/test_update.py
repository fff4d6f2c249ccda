from itertools import pairwise

import numpy as np
import pytest

import streampca
from streampca.errors import InputError
from streampca.store import pixels
from tests.oracles import archive_of, assert_contract, classes, crops, errors, planted, spectrum

pytestmark = pytest.mark.usefixtures("no_fsync")


def refitted(model):
    return any("Refitted" in note for note in model.notes)


def stream(path, batches, k, **options):
    archive = streampca.open(path / "s.zarr", create=True)
    return archive, [archive.index(batch, k, **options).model for batch in batches]


def remove_rows(archive, rows):
    names = [image.name for image in archive.catalogue()]
    archive.remove([names[row] for row in rows])


@pytest.fixture(scope="module", params=["generated", "fashion"])
def ten_classes(request):
    """Images sorted by class, their exact spectrum, and a k at which a model drops directions."""
    if request.param == "fashion":
        return *request.getfixturevalue("by_class"), 100
    images = classes(8000, 20)
    return images, spectrum(images), 30


def test_a_hundred_updates_by_class_need_no_refit(tmp_path, ten_classes):
    images, exact, k = ten_classes
    _, models = stream(tmp_path, np.array_split(images, 101), k, refit=False)
    assert not any(map(refitted, models))
    assert_contract(models[-1], exact)


def test_twenty_updates_of_photo_crops(tmp_path):
    images = crops(8400, 20, 20)
    _, models = stream(tmp_path, np.array_split(images, 21), 50, refit=False)
    assert_contract(models[-1], spectrum(images))
    for old, new in pairwise(models):
        overlaps = np.vecdot(old.components, new.components)
        assert (overlaps[np.abs(overlaps) > 0.1] > 0).all()


def test_eight_shards_merge(tmp_path, ten_classes):
    images, exact, k = ten_classes
    shards = [archive_of(tmp_path / str(n), rows) for n, rows in enumerate(np.split(images, 8))]
    for shard in shards:
        shard.fit(k)
    merged = streampca.open(tmp_path / "all", create=True).merge(shards, refit=False)
    assert_contract(merged.model, exact)


@pytest.mark.parametrize("whole_class", [False, True])
def test_removal(tmp_path, ten_classes, whole_class):
    images, _, k = ten_classes
    archive, tenth = archive_of(tmp_path, images), len(images) // 10
    archive.fit(k)
    rows = (
        np.arange(5 * tenth, 6 * tenth)
        if whole_class
        else np.random.default_rng(0).permutation(len(images))[:tenth]
    )
    remove_rows(archive, rows)
    assert archive.info().n_pending == tenth
    model = archive.update(refit=whole_class)
    assert_contract(model, spectrum(np.delete(images, rows, axis=0)))
    assert archive.info().n_pending == 0


def test_a_hundred_updates_merges_and_removals_in_turn(tmp_path):
    held, later = np.split(classes(4000, 18), [800])
    batches, rng = iter(np.array_split(later, 67)), np.random.default_rng(0)
    archive, models = stream(tmp_path, [held], 20)
    for step in range(100):
        if step % 3 == 2:
            rows = rng.permutation(len(held))[:20]
            remove_rows(archive, rows)
            held = np.delete(held, rows, axis=0)
            models.append(archive.update())
        else:
            held = np.concatenate([held, batch := next(batches)])
            if step % 3:
                models.append(archive.merge(stream(tmp_path / str(step), [batch], 20)[0]).model)
            else:
                models.append(archive.index(batch).model)
        if step % 4 == 3:
            assert_contract(models[-1], spectrum(held))
    assert sum(map(refitted, models)) < 10


def test_an_update_reads_only_what_changed(tmp_path, monkeypatch):
    images = crops(5000, 16, 16)
    np.random.default_rng(0).shuffle(images)
    archive = archive_of(tmp_path, images[:4700])
    archive.fit(20, tol=1e-4)
    archive.ingest(images[4700:])
    starts, real = [], pixels.stream
    monkeypatch.setattr(pixels, "stream", lambda s, a, *b: starts.append(a) or real(s, a, *b))
    assert_contract(archive.update(), spectrum(images))
    assert min(starts) == 4700


def test_the_rank_grows_from_one_image(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (40, 8, 6, 3), np.uint8)
    batches = [images[:1], images[1:2], images[2:3], images[3:7], images[7:39], images[39:]]
    _, models = stream(tmp_path, batches, 10)
    assert [model and model.n_components for model in models] == [None, 1, 2, 6, 10, 10]
    assert max(errors(models[-1], spectrum(images))) < 1e-9


def test_new_images_at_right_angles_to_the_old(tmp_path):
    images = np.zeros((6000, 600), np.float32)
    images[:3000, :300] = planted(3000, 300, 1 / np.arange(1, 200))[0]
    images[3000:, 300:] = planted(3000, 300, 2 / np.arange(1, 200), 1)[0]
    _, (_, model) = stream(tmp_path, np.split(images, 2), 12, refit=False)
    assert_contract(model, spectrum(images))
    assert model.drift.new_explained < 1e-6
    assert model.drift.turn_degrees > 45


def test_drift_measures_the_old_basis_on_the_new_images(tmp_path):
    images = crops(3000, 16, 16)
    archive, (old, new) = stream(tmp_path, [images[:2400], images[2400:]], 15, refit=False)
    centred = images[2400:].reshape(600, -1) - old.mean
    explained = np.square(centred @ old.components.T).sum() / np.square(centred).sum()
    assert new.drift.new_explained == pytest.approx(explained, rel=1e-5)
    assert archive.info().drift == new.drift


def test_a_share_of_the_variance_stays_met(tmp_path):
    quiet = planted(800, 500, 3 / np.arange(1, 30) ** 2)[0]
    busy = planted(2400, 500, 1 / np.arange(1, 400) ** 0.5, 1)[0]
    batches = [quiet, *np.split(busy, 3)]
    _, models = stream(tmp_path, batches, 0.9)
    for count, model in enumerate(models, 1):
        _, x, variances = spectrum(np.concatenate(batches[:count]))
        assert np.square(x @ model.components.T).sum() >= 0.9 * variances.sum()
    assert models[-1].n_components > 10 * models[0].n_components


def test_forgetting_weighs_earlier_images_and_outlasts_a_refit(tmp_path):
    images = crops(2400, 12, 12)
    archive, models = stream(tmp_path, np.split(images, 3), 10, forget=0.5)
    weights = np.repeat([0.25, 0.5, 1], 800)
    assert_contract(models[-1], spectrum(images, weights))
    assert_contract(archive.update(forget=0.5), spectrum(images, weights))
    assert_contract(archive.fit(), spectrum(images, weights))
    assert_contract(archive.fit(solver="tsqr"), spectrum(images, weights))
    remove_rows(archive, range(790, 810))
    kept = np.r_[:790, 810:2400]
    assert_contract(archive.update(), spectrum(images[kept], weights[kept]))
    with pytest.raises(InputError, match="forget"):
        archive.update(forget=0)


def test_an_index_that_fits_forgets_too(tmp_path):
    images = crops(400, 8, 8)
    archive, _ = stream(tmp_path, [images[:200]], 4)
    expected = spectrum(images, np.repeat([0.25, 1], 200))
    for k in (5, 6):  # The second time, no image is new.
        assert_contract(archive.index(images[200:], k, forget=0.25).model, expected)


def test_drift_past_the_tolerance_brings_a_refit_unless_put_off(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (3000, 700), np.uint8)
    archive, models = stream(tmp_path, np.split(images, 3), 10, refit=False)
    excess, _ = errors(models[-1], spectrum(images))
    assert 3e-4 < excess < 3 * models[-1].estimated_error
    assert not refitted(models[-1])
    assert archive.info().estimated_error == models[-1].estimated_error
    model = archive.update()
    assert refitted(model)
    assert_contract(model, spectrum(images))


def test_removing_a_wild_image_leaves_no_trace(tmp_path):
    images = planted(900, 300, 1 / np.arange(1, 100))[0]
    images[5] *= 1e12
    archive = archive_of(tmp_path, images)
    archive.fit(6)
    remove_rows(archive, [5])
    assert_contract(archive.update(refit=False), spectrum(np.delete(images, 5, axis=0)))


def test_the_index_is_renewed_on_request_and_when_the_archive_doubles(tmp_path):
    batches = np.split(crops(400, 8, 8), [100, 150, 199, 200])
    archive, _ = stream(tmp_path, batches[:1], 5)
    first = archive.info().index_version
    for batch, renewed in zip(batches[1:4], (False, False, True), strict=True):
        archive.index(batch, refit=False)
        assert (archive.info().index_version != first) == renewed
    assert archive.update(reindex=True).version == archive.info().index_version


def test_a_small_batch_on_a_large_archive_takes_one_pass(tmp_path):
    images = np.tile(crops(20_000, 16, 16), (8, 1, 1, 1))
    _, (_, model) = stream(tmp_path, [images, crops(150, 16, 16, seed=1)], 60)
    assert model.passes == 1
