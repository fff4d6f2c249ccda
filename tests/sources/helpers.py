import io
import tarfile
import zipfile
from typing import NamedTuple

import numpy as np
from PIL import Image

from streampca.recipe import Recipe, RecipeOptions
from streampca.sources import Ignored, LinkedArray, Listing, Rows, Skipped, infer_recipe, read


class Taken(NamedTuple):
    recipe: Recipe
    names: list
    labels: list
    pixels: np.ndarray
    skipped: dict
    ignored: int
    converted: int


def read_rows(name, start, stop, recipe, options=None):
    with LinkedArray(name, recipe, options) as array:
        return array.rows(start, stop)


def take(sources, recipe=None, options=None, every=1, **asked):
    """Everything that an ingest would get from the sources."""
    recipe = recipe or infer_recipe(Listing(sources, options=options), RecipeOptions(**asked))[0]
    listing = Listing(sources, recipe=recipe, options=options, every=every)
    items = list(read(listing, recipe, options))
    rows = [item for item in items if isinstance(item, Rows)]
    for run in rows:
        assert (run.pixels.shape[1:], run.pixels.dtype) == (recipe.shape, recipe.dtype)
        assert run.pixels.flags.c_contiguous
    return Taken(
        recipe,
        [name for run in rows for name in run.names()],
        [run.label for run in rows for _ in run.pixels],
        np.concatenate([np.empty((0, *recipe.shape), recipe.dtype), *(r.pixels for r in rows)]),
        {item.name: item.reason for item in items if isinstance(item, Skipped)},
        listing.ignored + sum(item.count for item in items if isinstance(item, Ignored)),
        sum(run.converted for run in rows),
    )


def noise(*shape, dtype="uint8", seed=0):
    top = np.iinfo(dtype).max if np.dtype(dtype).kind in "iu" else 100
    return (np.random.default_rng(seed).random(shape) * top).astype(dtype)


def smooth(height, width, seed=0):
    """An RGB picture with no symmetry, which survives lossy coding."""
    return np.asarray(Image.fromarray(noise(3, 4, 3, seed=seed)).resize((width, height)))


def encoded(picture, form="PNG", **settings):
    file = io.BytesIO()
    image = picture if isinstance(picture, Image.Image) else Image.fromarray(picture)
    image.save(file, form, **settings)
    return file.getvalue()


def put(path, content, **settings):
    """Write bytes, or a picture as PNG whatever the name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else encoded(content, **settings))
    return path


def idx(array):
    code = {"uint8": 8, "int16": 11, "float32": 13}[array.dtype.name]
    head = bytes([0, 0, code, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    return head + array.astype(array.dtype.newbyteorder(">")).tobytes()


def gap(a, b):
    return np.abs(np.asarray(a, float) - b).mean()


def pack(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        return path
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path
