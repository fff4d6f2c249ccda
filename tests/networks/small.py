"""A small function in a network's place, pictures for it, and what it must give."""

import io
import os

import numpy as np
from PIL import Image

from tests.oracles import crops

N_VALUES = 24
_MIXING = np.random.default_rng(0).normal(size=(48, N_VALUES))


def network(pictures):
    """It sees detail that a store of 8x8 pixels loses, so its vectors show what it was given."""
    rows = []
    for picture in pictures:
        assert picture.mode == "RGB"
        pixels = np.asarray(picture, float)
        detail = np.abs(np.diff(pixels, axis=1)).mean()
        small = np.asarray(picture.resize((4, 4), Image.Resampling.BOX), float).ravel()
        rows.append(np.tanh((small - 128) @ _MIXING / 500) + detail / 10)
    return np.array(rows)


def other_network(pictures):
    return network(pictures)[:, ::-1]


class Counting:
    """It counts the pictures that it is given, and fails once it has had `most`."""

    def __init__(self, most=np.inf):
        self.n_pictures, self.most = 0, most

    def __call__(self, pictures):
        if self.n_pictures >= self.most:
            raise KeyboardInterrupt
        self.n_pictures += len(pictures)
        return network(pictures)


def vectors_of(images):
    opened = (Image.open(one) if isinstance(one, str) else Image.fromarray(one) for one in images)
    return network([picture.convert("RGB") for picture in opened]).astype(np.float32)


def write_photos(folder, n_images=40, seed=0):
    """The paths, in order, of 48x36 PNGs in two folders."""
    paths = []
    for number, image in enumerate(crops(n_images, 36, 48, seed=seed)):
        os.makedirs(own := folder / "ab"[2 * number // n_images], exist_ok=True)
        Image.fromarray(image).save(path := own / f"{number:03}.png")
        paths.append(str(path))
    return paths


def encoded(image, form="PNG", **options):
    Image.fromarray(image).save(buffer := io.BytesIO(), form, **options)
    return buffer.getvalue()


def assert_holds(archive, expected):
    np.testing.assert_allclose(archive.embeddings.compute(), expected, rtol=1e-6, atol=1e-6)
    assert archive.verify().ok
