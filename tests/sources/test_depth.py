"""Pictures and videos of over 8 bits, and videos that are to be shown mirrored."""

import struct
from dataclasses import replace

import av
import imagecodecs
import numpy as np
import pytest

from streampca.recipe import Recipe
from tests.sources.helpers import encoded, gap, noise, put, smooth, take

RGB = Recipe((12, 16, 3), "uint8")


def jpeg2000(values, bits, **settings):
    return bytes(imagecodecs.jpeg2k_encode(values, level=0, bitspersample=bits, **settings))


def codestream(values, bits):
    return jpeg2000(values, bits, codecformat="j2k")


def avif(values, bits):
    return bytes(imagecodecs.avif_encode(values, level=100, bitspersample=bits, speed=10))


@pytest.mark.parametrize("shape", [(12, 16), (12, 16, 3)])
@pytest.mark.parametrize(
    ("write", "bits"), [(jpeg2000, 16), (jpeg2000, 12), (codestream, 12), (avif, 10), (avif, 12)]
)
def test_deep_pictures_keep_their_values(tmp_path, write, bits, shape):
    values = noise(*shape, dtype="uint16") >> (16 - bits)
    path = put(tmp_path / "a.jp2", write(values, bits))
    np.testing.assert_array_equal(take(path).pixels[0], values, strict=True)
    shallow = take(path, Recipe(shape, "uint8"))
    assert np.array_equal(shallow.pixels[0], np.rint(values * (255 / (2**bits - 1))))
    assert shallow.converted == 1


def with_opacity(values, bits):
    """imagecodecs defines no channels, so the header gets the box that Pillow writes for RGBA."""
    data, rgba = jpeg2000(values, bits), encoded(noise(2, 2, 4), "JPEG2000")
    box = rgba[rgba.index(b"cdef") - 4 : rgba.index(b"jp2c") - 4]
    start, stop = data.index(b"jp2h"), data.index(b"jp2c") - 4
    header = data[start:stop] + box
    return data[: start - 4] + struct.pack(">I", 4 + len(header)) + header + data[stop:]


@pytest.mark.parametrize("write", [with_opacity, avif])
def test_deep_alpha_is_put_on_white(tmp_path, write):
    layer = noise(12, 16, 4, dtype="uint16") >> 4
    alpha = layer[..., 3:] / 4095
    expected = np.rint(layer[..., :3] * alpha + 4095 * (1 - alpha))
    assert np.array_equal(take(put(tmp_path / "a.jp2", write(layer, 12))).pixels[0], expected)


@pytest.mark.parametrize("n_bands", [4, 5])
def test_the_bands_of_a_jpeg_2000_are_kept(tmp_path, n_bands):
    bands = noise(12, 16, n_bands, dtype="uint16")
    path = put(tmp_path / "a.j2k", codestream(bands, 16))
    assert np.array_equal(take(path).pixels[0], bands)
    assert f"{n_bands} bands" in take(path, RGB).skipped[str(path)]


def test_an_old_store_gets_the_values_that_it_always_got(tmp_path):
    values = noise(12, 16, dtype="uint16") >> 4
    old = Recipe((12, 16), "uint16", decoder_version=1)
    assert np.array_equal(
        take(put(tmp_path / "a.jp2", jpeg2000(values, 12)), old).pixels[0], values << 4
    )
    path = put(tmp_path / "a.avif", avif(smooth(12, 16).astype(np.uint16) * 4, 10))
    taken = take(path, replace(old, shape=(12, 16, 3), dtype="float32"))
    assert gap(taken.pixels[0], smooth(12, 16)) < 1


def test_a_deep_heic_is_counted_as_converted(formats):
    paths = [formats / "heic" / f"RGB_{bits}__128x128.heif" for bits in (8, 10)]
    assert [take(path).converted for path in paths] == [0, 1]


@pytest.mark.parametrize(("order", "scale"), [("<", b"-1.0"), (">", b"1.0")])
def test_colour_pfm(tmp_path, order, scale):
    values = noise(12, 16, 3, dtype="float32")
    data = b"PF\n16 12\n%s\n" % scale + values[::-1].astype(f"{order}f4").tobytes()
    np.testing.assert_array_equal(
        take(put(tmp_path / "a.pfm", data)).pixels[0], values, strict=True
    )
    assert take(put(tmp_path / "a.pfm", data[:-9]), Recipe((12, 16, 3), "float32")).skipped


def film(path, picture, form, codec, pix_fmt):
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 10, width=64, height=48, pix_fmt=pix_fmt)
        for _ in range(2):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, form)))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("pix_fmt", ["yuv420p10le", "yuv444p12le", "gbrp10le"])
def test_deep_video_keeps_its_levels(tmp_path, pix_fmt):
    ramp = np.linspace(0, 65535, 48 * 64).astype(np.uint16).reshape(48, 64, 1).repeat(3, 2)
    path = film(tmp_path / "a.mkv", ramp, "rgb48le", "ffv1", pix_fmt)
    with av.open(path) as container:
        expected = [frame.to_ndarray(format="rgb48le") for frame in container.decode()]
    taken = take(path)
    np.testing.assert_array_equal(taken.pixels, np.stack(expected), strict=True)
    assert len(np.unique(taken.pixels[0, ..., 1])) > 800
    assert gap(taken.pixels[0], ramp) < 257
    shallow = take(path, Recipe((48, 64, 3), "uint8"))
    assert gap(shallow.pixels[0], ramp / 257) < 2
    assert shallow.converted == 2


@pytest.mark.parametrize("swaps", [False, True])
@pytest.mark.parametrize("across", [1, -1])
@pytest.mark.parametrize("down", [1, -1])
def test_a_video_is_turned_and_mirrored_as_its_matrix_says(tmp_path, swaps, across, down):
    path = film(tmp_path / "a.mov", picture := smooth(48, 64), "rgb24", "png", "rgb24")
    a, b, c, d = (0, down, across, 0) if swaps else (across, 0, 0, down)
    data = bytearray(path.read_bytes())
    struct.pack_into(">5i", data, data.rindex(b"tkhd") + 44, *(n << 16 for n in (a, b, 0, c, d)))
    y, x = np.indices((48, 64))
    to_x, to_y = a * x + c * y, b * x + d * y  # As the MP4 standard defines it.
    expected = np.zeros((64, 48, 3) if swaps else (48, 64, 3), np.uint8)
    expected[to_y - to_y.min(), to_x - to_x.min()] = picture
    assert np.array_equal(take(put(path, bytes(data))).pixels, [expected, expected])
