import numpy as np
import pytest
import tifffile
from PIL import Image

from streampca.errors import InputError
from streampca.recipe import Recipe
from streampca.sources import Listing, Named, Queries, Scenes
from tests.sources.helpers import encoded, noise, put, take

STACK = noise(5, 6, 7)
RECIPE = Recipe((6, 7), "uint8")


def ask(sources, recipe=RECIPE, on_skip=None):
    batches = list(Queries(sources, recipe, None, on_skip).batches(2))
    assert all(len(batch.names) == len(batch.pixels) == 2 for batch in batches[:-1])
    return [n for batch in batches for n in batch.names], np.concatenate(
        [b.pixels for b in batches]
    )


@pytest.mark.parametrize("asked", [{"size": (4, 5)}, {"patches": (3, 3)}])
def test_every_stored_name_gives_back_its_row(tmp_path, asked):
    put(tmp_path / "a#1.png", noise(9, 9))
    np.save(tmp_path / "b.npy", STACK)
    np.savez(tmp_path / "c.npz", x=STACK[::-1])
    tifffile.imwrite(tmp_path / "d.tif", STACK // 2)
    taken = take(tmp_path, **asked)
    order = np.random.default_rng(0).integers(len(taken.names), size=60)
    names, pixels = ask([taken.names[place] for place in order], taken.recipe)
    assert names == [taken.names[place] for place in order]
    assert np.array_equal(pixels, taken.pixels[order].reshape(60, -1))


def test_objects_are_numbered_in_input_order(tmp_path):
    np.save(tmp_path / "one.npy", STACK[4])
    sources = [STACK[0], Image.fromarray(STACK[1]), encoded(STACK[2]), STACK[3].ravel()]
    names, pixels = ask([*sources, tmp_path / "one.npy", STACK])
    assert names == [
        *ask(STACK[:4])[0],
        f"{tmp_path}/one.npy",
        *(f"array#{i}" for i in range(4, 9)),
    ]
    assert np.array_equal(pixels, np.tile(STACK.reshape(5, -1), (2, 1)))
    for form in (STACK[0], STACK[:1], STACK[0].tolist(), np.asfortranarray(STACK[0])):
        assert np.array_equal(ask(form)[1], STACK[:1].reshape(1, -1))


def test_named_bytes_keep_their_name():
    first, second = (Named("me.png", encoded(picture)) for picture in STACK[:2])
    assert take(first).names == ask(first)[0] == ["me.png"]
    assert len({part.stamp for named in (first, second) for part in Listing(named)}) == 2


def test_float_arrays_keep_their_values():
    query = STACK[0].astype(np.float32) * 1.5 - 0.25
    _, pixels = ask(query)
    assert pixels.dtype == np.float64
    assert np.array_equal(pixels[0], query.ravel())


def test_unreadable_queries_raise_or_are_reported(tmp_path):
    np.save(tmp_path / "a.npy", STACK)
    bad = [
        (put(tmp_path / "bad.png", b"junk"), "not an image"),
        (put(tmp_path / "cut.npy", b"\x93NUMPY"), "cut.npy"),
        (f"{tmp_path}/a.npy#5", "no row 5"),
        (f"{put(tmp_path / 'good.png', STACK[0])}#3", "no such image"),
        (np.full((6, 7), np.nan), "pixels are missing"),
        (np.zeros((2, 41), np.uint8), "41 values"),
    ]
    for source, cause in bad:
        with pytest.raises(InputError, match=cause):
            ask(source)
    skipped = []
    names, _ = ask([*(source for source, _ in bad), tmp_path / "good.png"], on_skip=skipped.append)
    assert names == [f"{tmp_path}/good.png"]
    assert len(skipped) == len(bad)
    with pytest.raises(InputError, match="pixels are missing"):
        ask(np.full((6, 7), np.nan), Recipe((6, 7), "float64"))


def test_scenes_keep_their_size(tmp_path):
    picture = noise(40, 50, 3)
    gray = np.asarray(Image.fromarray(picture).convert("L"))
    found = list(Scenes([put(tmp_path / "a.png", picture), picture, gray, gray[None]], RECIPE))
    assert [name for name, _ in found] == [f"{tmp_path}/a.png", "array#0", "array#1", "array#2"]
    assert all(np.array_equal(scene, gray) for _, scene in found)
