import numpy as np
import pytest

from tests.service.support import FORMULA, MARKUP, N_IMAGES, blobs, indexed, png, serving


@pytest.fixture(scope="session")
def images():
    """Image 7 is a copy of image 3, and image 11 is noisy."""
    pixels = blobs(N_IMAGES, 1)
    pixels[7] = pixels[3]
    pixels[11] = np.random.default_rng(2).normal(pixels[11], 30).clip(0, 255)
    return pixels


@pytest.fixture(scope="session")
def paths(tmp_path_factory, images):
    """Each image's file. Folders give the labels, and every name holds markup."""
    root, found = tmp_path_factory.mktemp("images"), []
    for number, pixels in enumerate(images):
        folder = root / (MARKUP, FORMULA, "plain")[number // 40]
        folder.mkdir(exist_ok=True)
        found.append(folder / f"<i>{number:03}.png")
        found[-1].write_bytes(png(pixels))
    return [str(path) for path in found]


@pytest.fixture(scope="session")
def archive(tmp_path_factory, paths):
    """Shared, so never changed."""
    return indexed(tmp_path_factory.mktemp("store") / "blobs.zarr", paths)


@pytest.fixture
def own_archive(tmp_path, paths):
    return indexed(tmp_path / "own.zarr", paths)


@pytest.fixture(scope="session", autouse=True)
def _no_token():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("STREAMPCA_TOKEN", raising=False)
        yield


@pytest.fixture(scope="session")
def client(archive):
    with serving(archive) as client:
        yield client
