"""With `center=False` no mean is taken out, whatever is done to the store."""

import numpy as np
import pytest

import streampca
from streampca.pca.solver import sides
from tests.oracles import archive_of, assert_contract, planted, rows_of

pytestmark = pytest.mark.usefixtures("no_fsync")
K = 5


def about_zero(images):
    x = rows_of(images) / np.sqrt(len(images))
    return np.zeros(x.shape[1]), x, np.linalg.svdvals(x) ** 2


def frames(n_images, n_values, level=120, dtype="uint8"):
    rows = planted(n_images, n_values, 200 / np.arange(1, 20) ** 1.5)[0]
    return (level + rows + np.random.default_rng(1).normal(0, 1, rows.shape)).astype(dtype)


def assert_uncentred(model, images):
    assert not model.mean.any()
    assert_contract(model, about_zero(images))


@pytest.fixture(params=["long", "short"])
def side(request, monkeypatch):
    if request.param == "short":
        monkeypatch.setattr(sides, "is_wide", lambda sizes, _: sizes.n_rows < sizes.n_values)


@pytest.mark.parametrize(("level", "dtype"), [(120, "uint8"), (60_000, "uint16"), (0, "float32")])
@pytest.mark.parametrize(
    ("side", "sizes"),
    [("long", (700, 120)), ("long", (40, 500)), ("short", (40, 500)), ("short", (200, 600))],
    indirect=["side"],
)
def test_each_solver_meets_the_contract(tmp_path, side, sizes, level, dtype):
    archive = archive_of(tmp_path, images := frames(*sizes, level, dtype))
    for solver in ("krylov", "tsqr"):
        assert_uncentred(archive.fit(K, center=False, solver=solver), images)


def test_eight_bit_products(tmp_path, with_int8):
    images = frames(4096, 1024)
    model = archive_of(tmp_path, images).fit(K, center=False)
    x = rows_of(images) / 64
    assert_contract(model, (np.zeros(1024), x, np.linalg.eigvalsh(x.T @ x)[::-1]))


@pytest.mark.parametrize("n_images", [1, 4])
def test_n_images_have_n_components(tmp_path, side, n_images):
    images = frames(30, 200)[:n_images]
    model = archive_of(tmp_path, images).fit(10, center=False)
    np.testing.assert_allclose(model.explained_variance, about_zero(images)[2], rtol=1e-4)


@pytest.mark.parametrize(("level", "dtype"), [(120, "uint8"), (60_000, "uint16")])
def test_it_holds_through_updates_removals_and_queries(tmp_path, side, level, dtype):
    images, archive = frames(150, 600, level, dtype), streampca.Archive(tmp_path / "s")
    np.save(tmp_path / "more.npy", images[130:])
    archive.index(images[:130], K, center=False)
    archive.ingest(tmp_path / "more.npy")
    assert_uncentred(archive.update(refit=False, reindex=True), images)
    archive.remove(tmp_path / "more.npy")
    assert_uncentred(archive.update(refit=False), images[:130])
    distances = np.square(rows_of(images[:130]) - images[140]).sum(axis=1)
    found = archive.match(images[140], n=3)
    np.testing.assert_allclose([one.distance for one in found[0].matches], np.sort(distances)[:3])
    assert not archive.info().center
    np.testing.assert_allclose(archive.fit(center=True).mean, images[:130].mean(axis=0))
    assert_uncentred(archive.fit(center=False), images[:130])


@pytest.mark.parametrize("theirs", [False, True])
def test_a_merge_keeps_our_centring(tmp_path, theirs):
    images = frames(200, 100)
    ours, other = archive_of(tmp_path, images[:100]), archive_of(tmp_path / "o", images[100:])
    ours.fit(K, center=False)
    other.fit(K, center=theirs)
    assert_uncentred(ours.merge(other, refit=False).model, images)


def test_the_outliers_of_bright_images_are_not_rounding(tmp_path):
    archive = archive_of(tmp_path, images := frames(150, 600, 60_000, "uint16"))
    axes = np.linalg.qr(archive.fit(K, center=False).components.T)[0]
    residuals = np.square(images - images @ axes @ axes.T).sum(axis=1)
    found = archive.outliers(3, by="residual")
    assert [one.position for one in found] == np.argsort(-residuals)[:3].tolist()
    np.testing.assert_allclose([one.residual for one in found], np.sort(residuals)[:-4:-1], 1e-3)
