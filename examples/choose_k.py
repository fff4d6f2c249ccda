"""Plant 5 to 50 components in noise, and let `k="auto"` count them. Pure noise has none.

python examples/choose_k.py [N_SEEDS]
"""

import sys
import tempfile

import numpy as np

import streampca
from streampca.errors import NoVarianceError

N_IMAGES, SHAPE = 600, (20, 20)


def noisy_images(rank: int, seed: int) -> np.ndarray:
    """Noise of variance 1, and components from 30 times its largest variance down to equal it."""
    rng, n_values = np.random.default_rng(seed), np.prod(SHAPE)
    largest = (1 + np.sqrt(n_values / N_IMAGES)) ** 2
    codes = rng.standard_normal((N_IMAGES, rank)) * np.sqrt(np.geomspace(30, 1, rank) * largest)
    components = np.linalg.qr(rng.standard_normal((n_values, rank)))[0].T
    rows = 100 + codes @ components + rng.standard_normal((N_IMAGES, n_values))
    return rows.astype(np.float32).reshape(N_IMAGES, *SHAPE)


def fitted(images: np.ndarray) -> streampca.Model:
    with tempfile.TemporaryDirectory() as folder:
        archive = streampca.open(folder, create=True)
        archive.ingest(images)
        return archive.fit("auto")


n_seeds, n_right = int(sys.argv[1]) if len(sys.argv) > 1 else 20, 0
for seed, rank in enumerate(np.linspace(5, 50, n_seeds).round().astype(int)):
    model = fitted(noisy_images(rank, seed))
    n_right += model.n_components == rank
    print(f"Planted {rank}. {model.notes[0]}")
print(f"Right in {n_right} of {n_seeds}.")

try:
    print("Pure noise:", fitted(noisy_images(0, n_seeds)))
except NoVarianceError as error:
    print("Pure noise:", error)
