"""TIFFs of measurements: hyperstacks, bands, GDAL's tags and display tags."""

import io
import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
import tifffile
from PIL import ImageCms

from streampca.errors import InputError
from streampca.recipe import Recipe
from streampca.sources import Listing, Queries, into_pieces, read
from tests.sources.helpers import noise, pack, put, smooth, take

PLANES = noise(4, 2, 3, 5, 7, dtype="uint16")  # TZCYX
IMAGES = np.moveaxis(PLANES, 2, 4).reshape(8, 5, 7, 3)
ORDERS = ["".join(order) for order in itertools.permutations("TZC")]
LUT = noise(3, 256, dtype="uint16")
GEO_KEYS = (34735, "H", 4, (1, 1, 0, 0))


def tiff(array, **settings):
    tifffile.imwrite(file := io.BytesIO(), array, **settings)
    return file.getvalue()


def gray_pages(planes, description, **settings):
    pages = planes.reshape(-1, *planes.shape[-2:])
    return tiff(pages, photometric="minisblack", description=description, metadata=None, **settings)


def gdal(nodata=None, **roles):
    items = "".join(
        f'<Item name="{role.upper()}" sample="{band}" role="{role}">{value}</Item>'
        for role, values in roles.items()
        for band, value in enumerate(values)
    )
    tags = [(42112, "s", 0, f"<GDALMetadata>{items}</GDALMetadata>")]
    return {"extratags": tags + [(42113, "s", 0, nodata)] * (nodata is not None)}


def ome_xml(blocks, root="", sizes='SizeC="3" SizeZ="1" SizeT="2"'):
    """With a (C, T, page, UUID) for each block."""
    data = "".join(
        f'<TiffData FirstC="{c}" FirstT="{t}" IFD="{page}" PlaneCount="1">'
        f'<UUID FileName="{uuid}.ome.tif">{uuid}</UUID></TiffData>'
        for c, t, page, uuid in blocks
    )
    return (
        f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" {root}><Image><Pixels '
        f'DimensionOrder="XYCZT" Type="uint16" SizeX="7" SizeY="5" {sizes}>{data}</Pixels></Image>'
        "</OME>"
    )


def assert_every_way_gives(path, images, numbers=None, **asked):
    taken = take(path, **asked)
    assert not taken.skipped
    assert taken.names == [f"{path}#{number}" for number in numbers or range(len(images))]
    assert taken.pixels.dtype == images.dtype
    assert np.array_equal(taken.pixels, images)
    pieces = list(into_pieces(*Listing(path, recipe=taken.recipe), 3, 3))
    runs = list(read(pieces, taken.recipe))
    assert len(pieces) > 1
    assert [name for run in runs for name in run.names()] == taken.names
    assert np.array_equal(np.concatenate([run.pixels for run in runs]), images)
    (batch,) = Queries(taken.names[-1], taken.recipe).batches(9)
    assert np.array_equal(batch.pixels, images[-1].reshape(1, -1))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("kind", ["imagej", "unlisted", "packed", "ome", "tifffile"])
def test_a_hyperstack_keeps_its_channels_in_each_image(tmp_path, kind, order):
    planes = PLANES.transpose(*map("TZC".index, order), 3, 4)
    if kind in ("ome", "tifffile"):
        settings = {"photometric": "minisblack", "ome": kind == "ome", "compression": "zlib"}
        data = tiff(planes, metadata={"axes": order + "YX"}, **settings)
    else:
        counts = "images=24\nchannels=3\nslices=2\nframes=4"
        description = f"ImageJ=1.54\n{counts}\norder={order[::-1].lower()}\n"
        data = gray_pages(planes, description, compression="zlib" if kind == "packed" else None)
        if kind == "unlisted":
            with tifffile.TiffFile(io.BytesIO(data)) as file:
                link = file.pages.first.offset + 2 + 12 * len(file.pages.first.tags)
            data = data[:link] + bytes(4) + data[link + 4 :]
    path = put(tmp_path / "a.tif", data)
    assert np.array_equal(tifffile.imread(path), planes)
    assert_every_way_gives(path, np.moveaxis(planes, order.index("C"), 4).reshape(IMAGES.shape))


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_hyperstacks_of_other_shapes(tmp_path, kind):
    def taken(array, axes, names=(), **settings):
        data = tiff(array, metadata={"axes": axes, **dict(names)}, **{kind: True}, **settings)
        return take(pack(tmp_path / "a.tar", {"a.tif": data}))

    four = noise(4, 5, 7)  # Not RGBA.
    names = {"mode": "composite"} if kind == "imagej" else {"Channel": {"Name": list("abcd")}}
    one = taken(four, "CYX", names, photometric="minisblack")
    assert one.names == [f"{tmp_path}/a.tar#a.tif"]
    assert np.array_equal(one.pixels[0], np.moveaxis(four, 0, 2))
    assert np.array_equal(taken(PLANES[:, :, 0], "TZYX").pixels, IMAGES[..., 0])
    rgb = noise(2, 2, 5, 7, 3)
    assert np.array_equal(taken(rgb[0], "TYXS").pixels, rgb[0])
    assert np.array_equal(taken(rgb, "TCYXS").pixels, np.concatenate(rgb.swapaxes(0, 1), 3))


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_a_movie_that_tifffile_called_channels_is_a_movie(tmp_path, kind):
    movie, names = noise(17, 5, 7), [f"band {number}" for number in range(17)]
    taken = take(put(tmp_path / "a.tif", tiff(movie, **{kind: True})))
    assert np.array_equal(taken.pixels, movie)
    rgb = noise(6, 5, 7, 3)
    assert np.array_equal(take(put(tmp_path / "a.tif", tiff(rgb, **{kind: True}))).pixels, rgb)
    metadata = {"Labels": names} if kind == "imagej" else {"Channel": {"Name": names}}
    taken = take(put(tmp_path / "a.tif", tiff(movie, metadata=metadata, **{kind: True})))
    assert np.array_equal(taken.pixels[0], np.moveaxis(movie, 0, 2))


def test_every_series_of_an_ome_tiff_without_its_pyramid(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif", ome=True) as file:
        for planes in PLANES:
            file.write(planes, photometric="minisblack", metadata={"axes": "ZCYX"}, subifds=1)
            file.write(planes[..., ::2, ::2], photometric="minisblack", subfiletype=1)
    assert_every_way_gives(path, IMAGES)


def test_an_ome_tiff_gives_only_its_own_planes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(tmp_path / "other.ome.tif", gray_pages(PLANES[1], None))
    opened, start = [], tifffile.TiffFile.__init__

    def spy(self, file, **settings):
        opened.append(file)
        start(self, file, **settings)

    monkeypatch.setattr(tifffile.TiffFile, "__init__", spy)
    monkeypatch.setattr("streampca.sources.reading.reader.BLOCK_BYTES", 0)  # As a large file is.

    def taken(planes, owners, root='UUID="own"', recipe=None):
        """The pages are in reverse order, which only the metadata tells."""
        pages = itertools.count(planes.size // 35 - 1, -1)
        blocks = [
            (n % 3, n // 3, next(pages), "own") if owner == "x" else (n % 3, n // 3, 0, "other")
            for n, owner in enumerate(owners)
        ]
        data = gray_pages(planes.reshape(-1, 5, 7)[::-1], ome_xml(blocks, root))
        return take(put(tmp_path / "own.ome.tif", data), recipe)

    assert np.array_equal(taken(PLANES[0], "xxxxxx", root="").pixels, IMAGES[:2])
    assert np.array_equal(taken(PLANES[0, 1], "---xxx").pixels, IMAGES[1:2])
    assert np.array_equal(taken(PLANES[0, :, :2], "xx-xx-").pixels, IMAGES[:2, ..., :2])
    assert np.array_equal(taken(PLANES[0, :, 1], "-x--x-").pixels, IMAGES[1::-1, ..., 1])
    partly = taken(PLANES[0].reshape(6, 5, 7)[:4], "xxxx--")
    assert np.array_equal(partly.pixels, IMAGES[:1])
    assert "lacks some of its channels" in partly.skipped[f"{tmp_path}/own.ome.tif#1"]
    with pytest.raises(InputError, match="others of its set"):
        taken(PLANES[0, 1], "---xxx", root="")
    assert not any(isinstance(file, str) for file in opened)


def test_metadata_that_claims_too_much_allocates_nothing(tmp_path):
    xml = ome_xml([(0, 0, 0, "own")], sizes='SizeC="3" SizeZ="99999" SizeT="99999"')
    imagej = "ImageJ=1.54\nchannels=99999999999\nframes=99999999999\n"
    for description, cause in ((xml, "claims over"), (imagej, "lacks some")):
        with pytest.raises(InputError, match=cause):
            take(put(tmp_path / "a.tif", gray_pages(PLANES, description)))


def test_a_cut_hyperstack_keeps_its_whole_images_and_says_so(tmp_path):
    data = tiff(PLANES, imagej=True, metadata={"axes": "TZCYX"})
    end = data.index(PLANES[2, 0, 1].tobytes()) + 9
    taken = take(put(tmp_path / "a.tif", data[:end]))
    assert np.array_equal(taken.pixels, IMAGES[:4])
    assert "truncated" in taken.skipped[f"{tmp_path}/a.tif"]


@pytest.mark.parametrize("planar", ["contig", "separate"])
@pytest.mark.parametrize(
    ("n_bands", "dtype", "settings"),
    [
        (4, "uint16", {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        (4, "uint8", {"photometric": "rgb", "extratags": [GEO_KEYS]}),  # Marked as alpha.
        (4, "uint16", {"photometric": "rgb"}),  # Likewise.
        (2, "float32", {"photometric": "minisblack", "byteorder": ">"}),
        (13, "int16", {"photometric": "minisblack", "tile": (16, 16), "compression": "zstd"}),
    ],
)
def test_every_band_is_kept(tmp_path, planar, n_bands, dtype, settings):
    bands = noise(20, 28, n_bands, dtype=dtype)
    written = bands if planar == "contig" else np.moveaxis(bands, 2, 0)
    if planar == "separate" and settings == {"photometric": "rgb"}:  # Or else it could be frames.
        settings = {**settings, "metadata": {"axes": "SYX"}}
    path = put(tmp_path / "a.tif", tiff(written, planarconfig=planar, **settings))
    taken = take(path)
    assert (taken.pixels.dtype, taken.converted) == (dtype, 0)
    assert np.array_equal(taken.pixels[0], bands)
    assert take(path, size=(14, 10)).pixels.shape == (1, 10, 14, n_bands)
    for shape in ((20, 28, 3), (20, 28)):
        assert f"{n_bands} bands" in take(path, Recipe(shape, dtype)).skipped[str(path)]


@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_rgbx_is_converted_for_a_store_that_has_no_fourth_band(tmp_path, planar):
    bands = noise(20, 28, 4)
    written = bands if planar == "contig" else np.moveaxis(bands, 2, 0)
    settings = {"photometric": "rgb", "extrasamples": ["unspecified"], "iccprofile": b"x"}
    path = put(tmp_path / "a.tif", tiff(written, planarconfig=planar, **settings))
    assert np.array_equal(take(path).pixels[0], bands)
    rgb, gray = (take(path, Recipe(shape, "uint8")) for shape in ((20, 28, 3), (20, 28)))
    assert (rgb.converted, gray.converted) == (1, 1)
    assert np.array_equal(rgb.pixels[0], bands[..., :3])
    assert np.array_equal(gray.pixels, take(bands[None, ..., :3], gray.recipe).pixels)


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_a_few_planes_that_tifffile_called_channels_need_axes(tmp_path, kind):
    planes = noise(6, 5, 7)
    path = put(tmp_path / "a.tif", tiff(planes, **{kind: True}))
    with pytest.raises(InputError, match=r"--axes nyx .* --axes cyx"):
        take(path)
    assert "--axes nyx" in take(path, Recipe((5, 7), "uint8")).skipped[str(path)]
    assert np.array_equal(take(path, axes="nyx").pixels, planes)
    assert np.array_equal(take(path, select="c=4").pixels, planes[4:5])
    for taken in (take(path, axes="cyx"), take(path, Recipe((5, 7, 6), "uint8"))):
        assert np.array_equal(taken.pixels[0], np.moveaxis(planes, 0, 2))


def test_imagejs_own_channels_need_no_names(tmp_path):
    data = gray_pages(PLANES[0, 0], "ImageJ=1.54f\nimages=3\nchannels=3\nmode=grayscale\n")
    assert np.array_equal(take(put(tmp_path / "a.tif", data)).pixels, IMAGES[:1])


def test_a_deep_photograph_with_alpha_is_still_put_on_white(tmp_path):
    data = tiff(np.zeros((5, 7, 4), np.uint16), photometric="rgb", metadata=None)
    assert np.array_equal(take(put(tmp_path / "a.tif", data)).pixels, np.full((1, 5, 7, 3), 65535))


@pytest.mark.parametrize(
    ("dtype", "text", "value", "stored"),
    [
        ("uint8", "0", 0, "float32"),
        ("int16", "-9999.0", -9999, "float32"),
        ("uint32", "4294967295", 2**32 - 1, "float64"),
        ("float32", "-9999.9", -9999.9, "float32"),
        ("float32", "-3.40282e+38", np.finfo("f4").min, "float32"),
        ("float64", "nan", np.nan, "float64"),
    ],
)
def test_gdal_nodata_is_missing(tmp_path, dtype, text, value, stored):
    values = noise(5, 7, dtype=dtype).clip(1)
    values[2, 3] = value
    expected = values.astype(stored)
    expected[2, 3] = np.nan
    (pixels,) = take(put(tmp_path / "a.tif", tiff(values, **gdal(text)))).pixels
    np.testing.assert_array_equal(pixels, expected, strict=True)


@pytest.mark.parametrize(("offset", "stored"), [(273.15, "float32"), (1e8, "float64")])
def test_gdal_scales_each_band(tmp_path, offset, stored):
    values = noise(5, 7, 2, dtype="int16")
    values[1, 2, 0] = -1
    tags = gdal("-1", scale=[0.01, 2], offset=[offset, 0])
    path = put(tmp_path / "a.tif", tiff(values, planarconfig="contig", **tags))
    expected = np.where(values == -1, np.nan, values * [0.01, 2] + [offset, 0]).astype(stored)
    np.testing.assert_array_equal(take(path).pixels[0], expected, strict=True)


def test_gdal_tags_that_say_nothing_or_cannot_be_used(tmp_path):
    path, values = tmp_path / "a.tif", noise(5, 7)
    for tags in (gdal(scale=[1], offset=[0]), gdal("-9999")):
        taken = take(put(path, tiff(values, **tags)))
        np.testing.assert_array_equal(taken.pixels[0], values, strict=True)
    with pytest.raises(InputError, match="GDAL"):
        take(put(path, tiff(values, **gdal("none"))))
    with pytest.raises(InputError, match="too large"):
        take(put(path, tiff(np.full((5, 7), 2**53 + 1), **gdal("0"))))


DISPLAYED = [
    ("uint16", {"photometric": "miniswhite"}),
    ("uint16", {"colormap": np.tile(LUT, 256)}),
    ("uint8", {"photometric": "miniswhite", "description": "ImageJ=1.54\n", "metadata": None}),
    ("uint8", {"colormap": LUT, "imagej": True, "metadata": {"axes": "TYX"}}),
]


@pytest.mark.parametrize(("dtype", "settings"), DISPLAYED)
def test_a_display_tag_leaves_measurements_alone(tmp_path, dtype, settings):
    frames = noise(2, 5, 7, dtype=dtype)
    taken = take(put(tmp_path / "a.tif", tiff(frames, **settings)))
    np.testing.assert_array_equal(taken.pixels, frames, strict=True)


def test_an_8_bit_scan_is_still_inverted(tmp_path):
    taken = take(put(tmp_path / "a.tif", tiff(noise(5, 7), photometric="miniswhite")))
    assert np.array_equal(taken.pixels[0], 255 - noise(5, 7))


def test_an_old_store_takes_no_tiff_that_is_now_read_differently(tmp_path):
    new = Recipe((5, 7), "float32")
    old = Recipe.from_json({"shape": [5, 7], "dtype": "float32"})
    assert Recipe.from_json(new.to_json()) == new != old
    files = [tiff(noise(1, 5, 7, dtype=dtype), **settings) for dtype, settings in DISPLAYED]
    files += [tiff(noise(5, 7), **gdal("0")), tiff(PLANES[0, 0], imagej=True)]
    for number, data in enumerate(files):
        put(tmp_path / f"{number}.tif", data)
    plain = put(tmp_path / "plain.tif", tiff(PLANES[0, 0, 0], imagej=True))
    for recipe in (old, replace(old, patches=(7, 5))):
        taken = take(tmp_path, recipe)
        assert [name.removesuffix("#0") for name in taken.names] == [str(plain)]
        assert len(taken.skipped) == len(files)
        assert all("earlier streampca" in cause for cause in taken.skipped.values())


@pytest.mark.parametrize("codec", ["jpeg2000", "jpegxl", "png", "webp", "zstd", "lerc"])
def test_a_profile_or_palette_with_a_modern_codec(tmp_path, codec):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    pictures = [(smooth(12, 16), {"iccprofile": swapped, "extratags": [(274, "H", 1, 6)]})]
    if codec != "webp":  # It has only RGB.
        pictures.append((noise(12, 16), {"colormap": LUT}))
        pictures.append((noise(12, 16, 4), {"photometric": "separated"}))
    for picture, settings in pictures:
        plain, packed = (
            take(put(tmp_path / "a.tif", tiff(picture, compression=compression, **settings)))
            for compression in (None, codec)
        )
        assert np.array_equal(packed.pixels, plain.pixels)


@pytest.mark.parametrize("has_palette", [False, True])
def test_each_unlisted_frame_goes_through_the_palette_or_profile(tmp_path, has_palette):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    frames = noise(6, 5, 7) if has_palette else noise(6, 5, 7, 3)
    settings = {"colormap": LUT} if has_palette else {"iccprofile": srgb}
    listed = take(put(tmp_path / "a.tif", tiff(frames, **settings)))
    unlisted = put(tmp_path / "b.tif", tiff(frames, truncate=True, **settings))
    assert_every_way_gives(unlisted, listed.pixels)


@pytest.mark.parametrize("kind", ["DNG", "NEF", "CR2"])
def test_a_raw_files_thumbnail_is_not_its_picture(tmp_path, kind):
    tags = [(271, "s", 0, "Maker"), *[(50706, "B", 4, (1, 4, 0, 0))] * (kind == "DNG")]
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(noise(5, 7, 3), subfiletype=int(kind != "CR2"), subifds=1, extratags=tags)
        writer.write(noise(20, 28, dtype="uint16"), photometric=1 if kind == "CR2" else "cfa")
    data = file.getvalue()
    if kind == "CR2":  # Its mark follows the header, so the first page's tags move to the end.
        data = data[:4] + len(data).to_bytes(4, "little") + b"CR\2\0" + data[12:] + data[8:]
    path = put(tmp_path / "a.tif", data)
    assert re.search(f"camera RAW.*{kind}", take(path, Recipe((5, 7), "uint8")).skipped[str(path)])


def test_the_public_samples_give_tifffiles_values(formats):
    names = ["1*bit*", "tiff_*16bit*", "uint16*", "hopper_[bl]*", "hopper_jpg*", "*ycbcr*"]
    for path in (path for name in names for path in formats.glob(f"tiff/{name}")):
        with tifffile.TiffFile(path) as file:
            page = file.pages.first
            values = page.asarray()
            values = np.moveaxis(values, 0, 2) if page.axes == "SYX" else values
        taken = take(path, size=values.shape[1::-1])
        assert np.array_equal(taken.pixels[0], values), path
