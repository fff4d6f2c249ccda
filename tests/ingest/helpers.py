import numpy as np


def pictures(n_images, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (n_images, 6, 9), np.uint8)


def contents(archive):
    pixels = archive.images.compute()
    return {
        i.name: (i.label, row.tobytes()) for i, row in zip(archive.catalogue(), pixels, strict=True)
    }


def counts(done):
    return done.added, done.unchanged, done.replaced, done.removed
