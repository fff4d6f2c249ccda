import pytest

import streampca
from tests.networks.small import network, write_photos

# It runs only when it is named, as `make test-embed` does. It needs PyTorch, whose memory would
# then count against the budgets of the other tests in its process.
collect_ignore = ["test_pretrained.py"]


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path / "photos")


@pytest.fixture
def archive(tmp_path, photos):
    """The photos, embedded by the small network."""
    archive = streampca.Archive(tmp_path / "s.zarr")
    archive.index(tmp_path / "photos", 6, size=8, embed=network)
    return archive
