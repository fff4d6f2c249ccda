import io
import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageCms, ImageOps

from streampca.errors import InputError
from streampca.recipe import Recipe, RecipeOptions
from streampca.sources import Listing, TooLargeError, infer_recipe
from streampca.sources.decoding import MAX_PIXELS, NO_CHECKS
from streampca.sources.reading import uploads
from tests.sources.helpers import encoded, gap, noise, put, smooth, take

RGB = Recipe((12, 16, 3), "uint8")
GRAY = Recipe((12, 16), "uint8")


def decode(data, recipe, max_pixels=MAX_PIXELS):
    return uploads.decode(io.BytesIO(data), recipe, NO_CHECKS, max_pixels=max_pixels).pixels


def decode_scene(data, recipe):
    return uploads.decode_scene(io.BytesIO(data), recipe, NO_CHECKS, max_pixels=MAX_PIXELS)


def tiff(array, **settings):
    file = io.BytesIO()
    tifffile.imwrite(file, array, **settings)
    return file.getvalue()


@pytest.mark.parametrize("form", ["PNG", "TIFF", "BMP", "PPM", "WEBP", "JPEG2000", "QOI"])
def test_lossless_formats_keep_every_value(form):
    picture = noise(12, 16, 3)
    assert np.array_equal(decode(encoded(picture, form, lossless=True), RGB)[0], picture)


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    "settings", [{}, {"progressive": True}, {"subsampling": 0}, {"restart_marker_rows": 1}]
)
def test_plain_jpegs_give_pillows_pixels(mode, settings):
    data = encoded(Image.fromarray(noise(37, 50, 3)).convert(mode), "JPEG", **settings)
    image = Image.open(io.BytesIO(data))
    for size in ((50, 37), (30, 20)):
        expected = np.asarray(image.resize(size))
        assert np.array_equal(decode(data, Recipe(expected.shape, "uint8"))[0], expected)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF"])
@pytest.mark.parametrize("turn", range(1, 9))
def test_every_orientation_comes_upright(form, turn):
    exif = Image.Exif()
    exif[0x0112] = turn
    stored = Image.fromarray(smooth(96, 128))
    data = encoded(stored, form, exif=exif.tobytes(), quality=95) if form != "TIFF" else None
    data = data or encoded(stored, form, exif=exif)
    stored.info["exif"] = exif.tobytes()
    expected = ImageOps.exif_transpose(stored)
    assert gap(decode_scene(data, RGB), expected) < 3
    cropped = decode(data, Recipe((12, 16, 3), "uint8", "crop"))[0]
    assert gap(cropped, ImageOps.fit(expected, (16, 12))) < 3


def test_cmyk_jpeg_gives_its_colours():
    picture = smooth(12, 16)
    data = encoded(Image.fromarray(picture).convert("CMYK"), "JPEG", quality=98)
    assert gap(decode(data, RGB)[0], picture) < 2


def test_resize_modes_on_a_wide_picture():
    picture = np.full((20, 80), 50, np.uint8)
    picture[:, 20:60] = 200
    stretch, crop, pad = (
        decode(encoded(picture), Recipe((8, 8), "uint8", mode))[0]
        for mode in ("stretch", "crop", "pad")
    )
    assert (stretch[:, 0] < 60).all()
    assert (crop == 200).all()
    assert not pad[[0, 1, 2, 5, 6, 7]].any()
    assert np.array_equal(pad[3:5], stretch[:2])


@pytest.mark.parametrize(
    ("picture", "write"),
    [
        (noise(12, 16, dtype="uint16"), encoded),
        (noise(12, 16, 3, dtype="uint16"), imagecodecs.png_encode),
        (noise(12, 16, 3, dtype="uint16"), tiff),
        (noise(12, 16, dtype="int16") - 9000, tiff),
        (noise(12, 16, dtype="float32") / 100, tiff),
        (noise(12, 16, dtype="float64") + 1e8, tiff),
        (noise(12, 16, dtype="uint16") >> 4, lambda a: b"P5 16 12 4095\n" + a.byteswap().tobytes()),
    ],
)
def test_a_new_store_keeps_depth_and_values(tmp_path, picture, write):
    taken = take(put(tmp_path / "a.tif", bytes(write(picture))))
    assert taken.pixels.dtype == picture.dtype
    assert np.array_equal(taken.pixels[0], picture)
    assert taken.converted == 0


def test_depth_and_colour_are_scaled_and_counted(tmp_path):
    deep = put(tmp_path / "deep.png", np.full((12, 16), 32768, np.uint16))
    twelve = put(tmp_path / "12.pgm", b"P2 # note\n1 1 4095\n2048\n")
    color = put(tmp_path / "color.png", noise(12, 16, 3))
    floats = put(tmp_path / "f.tif", tiff(np.full((12, 16), 0.5, np.float32)))
    taken = take([deep, twelve, color, floats], GRAY)
    assert (taken.pixels[:2] == 128).all()
    assert np.array_equal(taken.pixels[2], Image.open(color).convert("L"))
    assert taken.converted == 3
    assert "float32 values have no known scale" in taken.skipped[str(floats)]
    wide = take(color, Recipe((12, 16, 3), "uint16"))
    assert np.array_equal(wide.pixels[0], noise(12, 16, 3).astype(int) * 257)


def test_resizing_keeps_a_small_spread_on_a_large_offset():
    plane = noise(24, 32, dtype="float64") / 100
    plain, shifted = (decode(tiff(plane + o), Recipe((12, 16), "float64")) for o in (0, 1e8))
    assert plain.std() > 0.05
    np.testing.assert_allclose(shifted - 1e8, plain, atol=1e-6)


def test_palette_gives_colours_and_alpha_is_put_on_white():
    palette = Image.fromarray(smooth(12, 16)).quantize(16)
    for form in ("PNG", "GIF", "TIFF"):
        assert np.array_equal(decode(encoded(palette, form), RGB)[0], palette.convert("RGB"))
    layer = noise(12, 16, 4)
    alpha = layer[..., 3:] / 255
    expected = layer[..., :3] * alpha + 255 * (1 - alpha)
    deep = bytes(imagecodecs.png_encode(layer.astype(np.uint16) * 257))
    for data in (encoded(layer), encoded(layer, "TIFF"), deep):
        assert np.abs(decode(data, RGB)[0] - expected).max() <= 1
    keyed = encoded(np.full((12, 16), 900, np.uint16), transparency=900)
    assert (decode(keyed, GRAY) == 255).all()


@pytest.mark.parametrize("form", ["PNG", "TIFF", "JPEG"])
def test_an_icc_profile_is_applied(form):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    picture = smooth(12, 16)
    settings = {"quality": 98, "subsampling": 0} if form == "JPEG" else {}
    for profile, expected in ((srgb, picture), (swapped, picture[..., ::-1]), (b"junk", picture)):
        data = encoded(picture, form, icc_profile=profile, **settings)
        assert gap(decode(data, RGB)[0], expected) < 2


@pytest.mark.parametrize("form", ["GIF", "WEBP", "PNG", "MPO"])
def test_an_animation_gives_its_first_frame(form):
    first, second = (Image.new("RGB", (16, 12), color) for color in ("red", "blue"))
    rows = decode(encoded(first, form, save_all=True, append_images=[second]), RGB)
    assert len(rows) == 1
    assert gap(rows[0], first) < 2


def test_tiff_pages_without_thumbnails_or_levels(tmp_path):
    pages = noise(3, 64, 64)
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(pages[0])
        file.write(pages[0, ::4, ::4], subfiletype=1)
        file.write(pages[1], tile=(16, 16))
        file.write(pages[1, ::2, ::2], tile=(16, 16))
        file.write(pages[2], subifds=1, compression="zlib")
        file.write(pages[2, ::2, ::2], subfiletype=1)
    taken = take(tmp_path)
    assert taken.names == [f"{tmp_path}/a.tif#{page}" for page in (0, 2, 4)]
    assert np.array_equal(taken.pixels, pages)


@pytest.mark.parametrize("settings", [{"imagej": True, "metadata": {"axes": "TYX"}}, {}])
def test_a_tiff_stack_with_one_header(settings):
    pages = noise(5, 12, 16, dtype="uint16")
    data = tiff(pages, truncate=True, byteorder=">", **settings)
    assert np.array_equal(decode(data, Recipe((12, 16), "uint16")), pages)


def test_a_cut_tiff_keeps_its_whole_pages_and_says_so(tmp_path):
    pages = [Image.fromarray(page) for page in noise(4, 12, 16)]
    data = encoded(pages[0], "TIFF", save_all=True, append_images=pages[1:])
    for length in range(len(data) // 3, len(data) - 20, 37):
        taken = take(put(tmp_path / "a.tif", data[:length]), GRAY)
        assert taken.skipped, length
        assert 1 <= len(taken.names) < 4
        assert np.array_equal(taken.pixels, np.stack(pages[: len(taken.names)]))


def test_bad_files_are_skipped_and_the_rest_keep_their_pixels(tmp_path):
    good = noise(2, 12, 16)
    put(tmp_path / "a.JPG", good[0])
    put(tmp_path / "z.Jpeg", good[1])
    bad = {
        "empty.png": (b"", "empty"),
        "text.jpg": (b"<html>404</html>", "not an image"),
        "nan.tif": (tiff(np.full((12, 16), np.nan, np.float32)), "pixels are missing"),
        "inf.tif": (tiff(np.full((12, 16), np.inf)), "infinity"),
    }
    for form in ("JPEG", "PNG", "PPM", "BMP"):
        data = encoded(noise(60, 80), form)
        bad[f"cut-{form}.png"] = (data[: len(data) // 2], "truncated")
    for name, (data, _) in bad.items():
        put(tmp_path / name, data)
    taken = take(tmp_path, Recipe((12, 16), "float32"))
    assert taken.names == [f"{tmp_path}/a.JPG", f"{tmp_path}/z.Jpeg"]
    assert np.array_equal(taken.pixels, good)
    for name, (_, cause) in bad.items():
        assert cause in taken.skipped[f"{tmp_path}/{name}"]


def test_headers_that_claim_too_many_pixels_are_refused():
    png = bytearray(encoded(noise(2, 2)))
    png[16:24] = struct.pack(">II", 60000, 60000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    jpeg = bytearray(encoded(noise(2, 2), "JPEG"))
    place = jpeg.index(b"\xff\xc0") + 5
    jpeg[place : place + 4] = struct.pack(">HH", 60000, 60000)
    gif = bytearray(encoded(noise(2, 2), "GIF"))
    gif[6:10] = struct.pack("<HH", 60000, 60000)
    for data in (png, jpeg, gif, b"P5 60000 60000 255\n"):
        with pytest.raises(TooLargeError, match="60000x60000"):
            decode(bytes(data), GRAY)
    for data in (tiff(noise(40, 40)), tiff(noise(9, 12, 16))):
        with pytest.raises(TooLargeError):
            decode(data, GRAY, max_pixels=1000)


def test_damaged_uploads_raise_only_input_errors():
    rng = np.random.default_rng(0)
    n_refused = 0
    for form in ("JPEG", "PNG", "TIFF", "GIF", "BMP", "WEBP", "PPM"):
        data = np.frombuffer(encoded(smooth(12, 16), form), np.uint8)
        for _ in range(40):
            damaged = data.copy()
            damaged[rng.integers(min(len(data), 200), size=3)] = rng.integers(256, size=3)
            try:
                assert decode(damaged.tobytes(), RGB, max_pixels=10**6).shape == (1, 12, 16, 3)
            except InputError:
                n_refused += 1
    assert n_refused > 50


@pytest.mark.parametrize(
    ("pictures", "asked", "shape"),
    [
        ([(30, 20), (30, 20)], {}, (30, 20)),
        ([(30, 20), (20, 30)], {}, (64, 64)),
        ([(256, 256)], {}, (256, 256)),
        ([(300, 20)], {}, (64, 64)),
        ([(8, 8)] * 150 + [(8, 8, 3)] * 5 + [(8, 8)] * 50, {}, (8, 8, 3)),
        ([(30, 20, 3)], {"size": (10, 5), "color": "gray"}, (5, 10)),
        ([(30, 20)], {"patches": (4, 6)}, (6, 4)),
    ],
)
def test_the_recipe_is_inferred(tmp_path, pictures, asked, shape):
    for number, sides in enumerate(pictures):
        put(tmp_path / f"{number:03}.png", noise(*sides))
    recipe, sentence, _ = infer_recipe(Listing(tmp_path), RecipeOptions(**asked))
    assert recipe.shape == shape
    assert recipe.describe() in sentence
    assert ("--size" in sentence) == (not asked)


def test_patches_in_reading_order(tmp_path):
    picture = noise(10, 13, 3)
    put(tmp_path / "a.png", picture)
    put(tmp_path / "small.png", picture[:3])
    taken = take(tmp_path, patches=(6, 4), stride=3)
    expected = [picture[y : y + 4, x : x + 6] for y in (0, 3, 6) for x in (0, 3, 6)]
    assert np.array_equal(taken.pixels, expected)
    assert taken.names == [f"{tmp_path}/a.png#{number}" for number in range(9)]
    assert "smaller than one 6x4 patch" in taken.skipped[f"{tmp_path}/small.png"]


def test_the_public_samples(formats):
    taken = take(formats, Recipe((32, 32, 3), "uint8"))
    skipped = {name.removeprefix(f"{formats}/") for name in taken.skipped}
    signed_or_float = {"tiff/10ct_32bit_128.tiff", "tiff/16bit.s.tif", "tiff/8bit.s.tif"}
    assert skipped == {"bmp/rgb32bf.bmp", *signed_or_float}
    rows = dict(zip(taken.names, taken.pixels, strict=True))
    alike = [
        sorted(formats.glob("exif_orientation/*.jpg")),
        [p for p in formats.glob("*/hopper*") if "g4" not in p.name and "gray" not in p.name],
        sorted(formats.glob("tiff/g4_orientation_*")),
        [formats / "pngsuite" / f"{name}.png" for name in ("tbbn0g04", "tbwn0g16")],
        *([p, p.with_name(p.name.replace("basi", "basn"))] for p in formats.glob("*/basi*")),
    ]
    for first, *others in alike:
        assert others
        for other in others:
            assert gap(rows[str(first)], rows[str(other)]) < 8, other
    for name in signed_or_float:
        assert np.array_equal(take(formats / name).pixels[0], tifffile.imread(formats / name))


def test_a_query_loads_little_and_a_missing_extra_is_named(tmp_path):
    put(tmp_path / "a.jpg", encoded(noise(12, 16), "JPEG"))
    put(tmp_path / "b.heic", b"\0\0\0\x18ftypheic" + bytes(40))
    script = """
import sys
from streampca.recipe import Recipe
from streampca.sources import Queries
assert not {"PIL", "fsspec", "zarr", "dask", "tifffile", "xxhash"} & set(sys.modules)
sys.modules["pi_heif"] = None
print(next(Queries(sys.argv[1], Recipe((12, 16), "uint8"), None, print).batches(9)).pixels.shape)
assert not {"PIL.TiffImagePlugin", "PIL.PngImagePlugin", "fsspec", "scipy"} & set(sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert "streampca[heic]" in output
    assert "(1, 192)" in output
