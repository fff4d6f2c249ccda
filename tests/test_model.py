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
