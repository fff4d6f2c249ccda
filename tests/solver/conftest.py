import gzip

import numpy as np
import pytest

from tests import oracles


@pytest.fixture(scope="session")
def by_class(fashion):
    """Fashion-MNIST's training images sorted by class, and their exact spectrum."""
    images, labels = (
        np.frombuffer(gzip.decompress((fashion / name).read_bytes()), np.uint8, offset=offset)
        for name, offset in (("train-images-idx3-ubyte.gz", 16), ("train-labels-idx1-ubyte.gz", 8))
    )
    images = images.reshape(-1, 28, 28)[np.argsort(labels, kind="stable")]
    return images, oracles.spectrum(images)
