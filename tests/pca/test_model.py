import numpy as np
import pytest

from streampca.errors import InputError, NoModelError
from tests.oracles import archive_of, crops


@pytest.fixture
def images():
    return crops(12, 5, 7)


def test_a_full_basis_rebuilds_the_images(tmp_path, images):
    archive = archive_of(tmp_path, images)
    with pytest.raises(NoModelError, match="streampca fit"):
        archive.project(images)
    model = archive.fit()
    codes = model.project(images)
    assert codes.shape == (12, 11)
    for given in (codes, images, images.reshape(12, -1)):
        np.testing.assert_allclose(model.reconstruct(given), images, atol=1e-9)
    np.testing.assert_allclose(model.project(images[3]), codes[3])
    np.testing.assert_allclose(model.reconstruct(codes[3]), images[3], atol=1e-9)
    np.testing.assert_allclose(model.reconstruct(codes[3], k=0).ravel(), model.mean)
    np.testing.assert_allclose(archive.reconstruct(images[3])[0].pixels, images[3], atol=1e-9)
    np.testing.assert_array_equal(archive.model.components, model.components)


def test_images_of_another_shape_are_refused(tmp_path, images):
    model = archive_of(tmp_path, images).fit(3)
    with pytest.raises(InputError, match=r"\(5, 7, 3\), not \(12, 7, 5, 3\)"):
        model.project(images.transpose(0, 2, 1, 3))
    with pytest.raises(InputError, match="For files"):
        model.project("photo.png")


@pytest.mark.parametrize(
    ("shape", "k"), [((16, 16), 16), ((6, 9), 9), ((9, 1), 1), ((12,), 12), ((4, 5, 3), 3)]
)
def test_codes_are_never_taken_for_an_image(tmp_path, shape, k):
    images = np.random.default_rng(0).normal(size=(40, *shape))
    model = archive_of(tmp_path, images).fit(k)
    rows, basis = images.reshape(40, -1) - model.mean, model.components
    rebuilt = (rows @ basis.T @ basis + model.mean).reshape(images.shape)
    for which in (0, slice(1), slice(shape[0]), slice(None)):
        found = model.reconstruct(model.project(images[which]))
        np.testing.assert_allclose(found, rebuilt[which], atol=1e-12, strict=True)


@pytest.mark.parametrize("k", [5, 20])
def test_an_image_that_has_no_shape_of_codes_is_projected(tmp_path, k):
    images = crops(40, 16, 16)[..., 0]
    model = archive_of(tmp_path, images).fit(k)
    for given in (images[0], images[:16], images[:16].reshape(16, -1)):
        expected = model.reconstruct(model.project(given))
        np.testing.assert_array_equal(model.reconstruct(given), expected, strict=True)
    codes = model.project(images)
    np.testing.assert_array_equal(model.reconstruct(codes[:, :3]), model.reconstruct(codes, 3))


@pytest.mark.parametrize("k", [-1, 4, 1.5, "2"])
def test_a_bad_k_to_reconstruct_is_refused(tmp_path, images, k):
    with pytest.raises(InputError, match="3 components, so k must be a whole number from 0 to 3"):
        archive_of(tmp_path, images).fit(3).reconstruct(images, k)
