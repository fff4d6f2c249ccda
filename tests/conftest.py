import gzip
import os
from pathlib import Path

import numpy as np
import pytest

from tests import oracles
from tests.io.gcs import GCS
from tests.io.s3 import S3, Proxy, server_process
from tests.skips import pytest_addoption, pytest_configure  # noqa: F401

# No test may reach a real cloud account or an instance metadata service.
os.environ.update(
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy-secret",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    GCSFS_NO_TELEMETRY="1",
    # Otherwise gcsfs 2026.3 asks Google itself about each bucket, by gRPC, whatever the endpoint.
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
)

SHARED = (Path(__file__).resolve().parents[2] / "shared" / "data").resolve()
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


@pytest.fixture
def no_fsync(monkeypatch):
    """For tests of very many commits. Only a power cut could tell the difference."""
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(scope="session")
def s3_proxy():
    with server_process("tests.io.s3") as port, Proxy(port) as proxy:
        yield proxy


@pytest.fixture
def s3(s3_proxy):
    """An empty bucket: its `url`, the storage `options` for it, and the `proxy` that they use."""
    yield S3.make(s3_proxy, f"bucket-{os.urandom(4).hex()}")
    s3_proxy.reset()


@pytest.fixture(scope="session")
def gcs_proxy():
    with server_process("tests.io.gcs") as port, Proxy(port) as proxy:
        yield proxy


@pytest.fixture
def gcs(gcs_proxy, monkeypatch):
    """As `s3`, on an emulator of Google Cloud Storage."""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs_proxy.endpoint)  # Even if options get lost.
    yield GCS.make(gcs_proxy, f"bucket-{os.urandom(4).hex()}")
    gcs_proxy.reset()


@pytest.fixture(params=["s3", "gcs"])
def bucket(request):
    """Each of `s3` and `gcs` in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def cluster():
    """A Dask scheduler, at `scheduler_address`, with two worker processes of one thread each."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    ) as started:
        yield started


@pytest.fixture
def with_int8(monkeypatch):
    """8-bit products are used, even on a processor where they are the slower."""
    monkeypatch.setattr("streampca.pca.linalg.integers.has_instructions", lambda: True)


@pytest.fixture(scope="session")
def by_class(fashion):
    """Fashion-MNIST's training images sorted by class, and their exact spectrum."""
    images, labels = (
        np.frombuffer(gzip.decompress((fashion / name).read_bytes()), np.uint8, offset=offset)
        for name, offset in (("train-images-idx3-ubyte.gz", 16), ("train-labels-idx1-ubyte.gz", 8))
    )
    images = images.reshape(-1, 28, 28)[np.argsort(labels, kind="stable")]
    return images, oracles.spectrum(images)
