import os
from pathlib import Path

import pytest

# No test may reach a real cloud account or an instance metadata service.
os.environ.update(
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy-secret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
)

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
FASHION = Path("/usr/share/datasets/fashion-mnist")


def _folder(path, what):
    if not path.is_dir():
        pytest.skip(f"{what} not found at {path}")
    return path


@pytest.fixture(scope="session")
def orl():
    return _folder(SHARED / "orl", "the ORL faces were")


@pytest.fixture(scope="session")
def formats():
    return _folder(SHARED / "formats", "the format samples were")


@pytest.fixture(scope="session")
def fashion():
    return _folder(FASHION, "Debian's dataset-fashion-mnist was")
