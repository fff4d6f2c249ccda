"""Alignment of stored pixels, and confirmation on the originals."""

import zipfile

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from streampca.errors import BudgetError
from streampca.recipe import Recipe
from streampca.recognition.copies import originals
from streampca.recognition.copies.alignment import align
from streampca.recognition.copies.confirmation import confirm
from streampca.recognition.copies.originals import Original
from streampca.recognition.copies.registration import WHOLE, relative, within
from streampca.sources import Queries
from tests.copies import corpus

RECIPE = Recipe((64, 64, 3), "uint8")


def stored(name, recipe=RECIPE):
    return next(Queries([str(name)], recipe).batches(1)).pixels


def verdict(left, right, recipe=RECIPE):
    """Confirmation's own, even of a pair that alignment would have turned away."""
    rows = [stored(name, recipe) for name in (left, right)]
    pair = (Original(str(n), row, recipe) for n, row in zip((left, right), rows, strict=True))
    return confirm(*pair, align(*rows, None, recipe).at(0)).is_copy


@pytest.fixture
def judge(tmp_path):
    """Of two pictures, each saved as a PNG unless it is a file's bytes."""

    def judged(*pictures, recipe=RECIPE):
        paths = [tmp_path / name for name in ("left.png", "right.png")]
        for path, one in zip(paths, pictures, strict=True):
            path.write_bytes(one) if isinstance(one, bytes) else one.save(path, compress_level=1)
        return verdict(*paths, recipe)

    return judged


@pytest.fixture(scope="module")
def photograph():
    return corpus.sample("coffee.png").resize((300, 200))


@pytest.mark.parametrize("turn", list(Image.Transpose))
def test_alignment_finds_a_planted_crop_under_every_turn(photograph, turn):
    rows = [
        np.asarray(one.resize((64, 64))).reshape(1, -1)
        for one in (photograph.crop((24, 4, 294, 186)).transpose(turn), photograph)
    ]
    found = align(*rows[::-1], None, RECIPE).at(0)
    region = within(relative(WHOLE, found.right_box), found.left_box)
    assert found.similarity > 0.9
    np.testing.assert_allclose(region * [300, 200, 300, 200], (24, 4, 294, 186), atol=1)


def test_different_photographs_do_not_align():
    rows = np.stack([np.asarray(one.resize((64, 64))).ravel() for one in corpus.photographs()])
    assert not align(rows, np.roll(rows, 1, axis=0), None, RECIPE).is_copy.any()


@pytest.mark.parametrize(("crop", "share"), [(False, 0.95), (True, 0.9)])
def test_edited_copies_are_confirmed(judge, crop, share):
    rng = np.random.default_rng(3)
    pairs = [corpus.pair(one, rng, crop=crop)[:2] for one in corpus.photographs((256, 192))]
    assert np.mean([judge(*pair) for pair in pairs]) >= share


@pytest.mark.parametrize("kind", corpus.NEAR_MISSES)
def test_a_small_real_difference_is_refused(judge, photograph, kind):
    rng = np.random.default_rng(4)
    for quality in (40, 90):
        one, other = corpus.near_miss(kind, photograph, rng)
        assert judge(one, corpus.jpeg(other, quality)) is False


def test_a_page_is_its_own_jpeg_but_nothing_may_be_added(judge):
    page = corpus.invoice(20317)
    assert judge(page, corpus.jpeg(page, 60)) is True
    for place, ink in (((200, 760), 0), ((200, 120), 215)):
        noted = page.copy()
        ImageDraw.Draw(noted).text(place, "Paid in full on Monday", ink, corpus.font(16))
        assert judge(page, noted) is False


def test_other_colours_are_refused_even_by_a_grey_store(judge, photograph):
    luma, blue, red = photograph.convert("YCbCr").split()
    blue, red = (one.point(lambda value: 64 + value // 2) for one in (blue, red))
    warm, cold = (
        Image.merge("YCbCr", (luma, *c)).convert("RGB") for c in ((blue, red), (red, blue))
    )
    grey = Recipe((64, 64), "uint8")
    assert judge(warm, cold, recipe=grey) is False
    assert judge(warm, warm.convert("L"), recipe=grey) is True


def test_blurred_things_that_are_merely_alike_are_refused(judge):
    down, across = np.mgrid[:240, :320]
    stripes = 110 + 60 * np.sin(down / 14)
    shaded = stripes + 4 * np.sin(across / 40)
    assert judge(*(Image.fromarray(one.astype("u1")) for one in (stripes, shaded))) is False


def test_featureless_pictures_are_copies_only_as_equal_files(judge):
    rng = np.random.default_rng(5)
    sky, glyphs = corpus.sky(rng), [Image.new("RGBA", (40, 40), "white") for _ in range(2)]
    for glyph in glyphs:
        glyph.putalpha(Image.fromarray(rng.integers(0, 256, (40, 40), "u1")))
    assert judge(sky, corpus.sky(rng)) is False
    assert judge(sky, sky) is True
    assert judge(*glyphs) is False
    assert judge(glyphs[0], glyphs[0]) is True


@pytest.mark.parametrize("size", [(1, 1), (2, 300), (300, 5)])
def test_a_sliver_is_too_little_to_confirm(judge, photograph, size):
    sliver = photograph.resize(size)
    assert judge(sliver, corpus.jpeg(sliver, 70)) is False


def test_thumbnails_of_one_size_may_be_stretched_crops(judge, photograph):
    crop = photograph.crop((12, 0, 288, 200))
    assert judge(photograph.resize((32, 32)), crop.resize((32, 32))) is True


def test_animations_that_start_alike_are_refused(tmp_path, photograph):
    for name, later in (("a.gif", ImageOps.flip), ("b.gif", ImageOps.mirror)):
        photograph.save(tmp_path / name, save_all=True, append_images=[later(photograph)])
    assert verdict(tmp_path / "a.gif", tmp_path / "b.gif") is False


def test_another_exposure_is_no_copy_of_a_measurement(tmp_path, photograph):
    light = np.asarray(photograph.convert("L").resize((64, 64))) * 40.0
    first, second = np.random.default_rng(6).poisson([light, light])
    np.save(path := tmp_path / "frames.npy", np.array([first, second, 2 * first + 7], "u2"))
    recipe = Recipe((64, 64), "uint16")
    assert verdict(f"{path}#0", f"{path}#1", recipe) is False
    assert verdict(f"{path}#0", f"{path}#2", recipe) is True


@pytest.mark.parametrize("resize", ["stretch", "crop", "pad"])
def test_large_originals_are_shrunk_however_they_were_stored(judge, monkeypatch, resize):
    monkeypatch.setattr(originals, "MAX_PIXELS", 2**16)
    picture, recipe = corpus.sample("coffee.png"), Recipe((64, 64, 3), "uint8", resize)
    copy = picture.crop((20, 12, 590, 392)).rotate(90, expand=True)
    assert judge(picture, corpus.jpeg(copy, 70), recipe=recipe) is True


def test_a_member_is_read_upright_and_is_no_file(tmp_path, photograph):
    photograph.save(plain := tmp_path / "plain.png")
    (exif := Image.Exif())[0x0112] = 6
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("first.jpg", corpus.jpeg(corpus.sample("camera.png"), 80))
        with archive.open("turned.jpg", "w") as file:
            photograph.rotate(90, expand=True).save(file, "JPEG", exif=exif)
    name = f"{tmp_path / 'all.zip'}#turned.jpg"
    member = Original(name, stored(name), RECIPE)
    assert (member.width, member.height, member.n_bytes) == (300, 200, None)
    assert Original(str(plain), stored(plain), RECIPE).n_bytes == plain.stat().st_size
    assert verdict(plain, name) is True


@pytest.mark.parametrize("fate", ["gone", "damaged", "replaced", "too large"])
def test_an_original_out_of_reach_gives_no_verdict(tmp_path, fate):
    picture, left, right = corpus.sample("rocket.jpg"), tmp_path / "a.bmp", tmp_path / "b.bmp"
    for path in (left, right):
        picture.save(path)
    row = stored(left)

    def admit(n_bytes):
        if fate == "too large":
            raise BudgetError("No room.")

    if fate == "gone":
        right.unlink()
    elif fate == "damaged":
        right.write_bytes(right.read_bytes()[:500])
    elif fate == "replaced":
        ImageOps.flip(picture).save(right)
    pair = Original(str(left), row, RECIPE), Original(str(right), row, RECIPE, admit=admit)
    assert confirm(*pair, align(row, row, None, RECIPE).at(0)).is_copy is None
