"""`--axes` and `--select` on TIFFs, and the grids that their metadata gives."""

import numpy as np
import pytest
import tifffile

from streampca import Archive
from streampca.errors import InputError
from streampca.recipe import Recipe
from streampca.sources import Checks, Listing, Queries, Scenes, read
from tests.sources.helpers import noise, pack, put, take
from tests.sources.test_tiff import IMAGES, LUT, PLANES, assert_every_way_gives, gdal, tiff

GRAY = {"photometric": "minisblack"}
KINDS = {"imagej": {"imagej": True}, "ome": {"ome": True}, "zlib": {"compression": "zlib"}}
GEOGRAPHIC = (1024, 0, 1, 2)


def hyperstack(folder, kind="imagej", metadata=(), **settings):
    settings |= {"metadata": {"axes": "TZCYX", **dict(metadata)}}
    return put(folder / "a.tif", tiff(PLANES, **GRAY, **KINDS[kind], **settings))


def geo(*keys):
    """Pixels 0.5 wide and 0.25 high, with the raster's (2, 4) at (11, 49)."""
    directory = (1, 1, 0, len(keys) // 4, *keys)
    tags = [(33550, "d", 3, (0.5, 0.25, 0)), (33922, "d", 6, (2, 4, 0, 11, 49, 0))]
    return {"extratags": [*tags, (34735, "H", len(directory), directory)], "metadata": None}


def grid(path, **asked):
    """Each dimension as (name, letter, size, coordinates, units), or None for no grid."""
    recipe = take(path, **asked).recipe
    items = read(Listing(path, recipe=recipe), recipe)
    if (read_grid := next(items).grid) is None:
        return None
    return [
        (*one[:3], None if one.coordinate is None else list(one.coordinate), *one[4].values())
        for one in read_grid().dimensions
    ]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("asked", "images", "numbers"),
    [
        ({"select": "c=1"}, IMAGES[..., 1], None),
        ({"select": "t=1:3,c=1:,y=1:4,x=2:"}, IMAGES[2:6, 1:4, 2:, 1:], [2, 3, 4, 5]),
        ({"select": "z=1:,level=0"}, IMAGES[1::2], [1, 3, 5, 7]),
        ({"select": "z=1"}, IMAGES[1::2], None),
        ({"axes": "nnnyx"}, PLANES.reshape(-1, 5, 7), None),
        ({"axes": "nccyx"}, np.moveaxis(PLANES.reshape(4, 6, 5, 7), 1, 3), None),
    ],
)
def test_a_hyperstack_is_selected_as_an_array_is(tmp_path, kind, asked, images, numbers):
    assert_every_way_gives(hyperstack(tmp_path, kind), images, numbers, **asked)


@pytest.mark.parametrize(
    ("name", "n_channels", "asked"),
    [
        *(("a.tif", n, {"color": "gray"}) for n in (2, 3, 4)),
        ("a.tif", 2, {"color": "rgb"}),
        ("a.tif", 2, {"patches": (8, 8)}),
        *(("a.npy", n, {"color": "gray", "axes": "ncyx"}) for n in (2, 4)),
    ],
)
def test_no_store_is_made_that_would_skip_every_image(tmp_path, name, n_channels, asked):
    planes, path = noise(6, n_channels, 5, 7), tmp_path / name
    if name == "a.npy":
        np.save(path, planes)
    else:
        tifffile.imwrite(path, planes, imagej=True, metadata={"axes": "TCYX"})
    archive = Archive(tmp_path / "s", workers=1)
    with pytest.raises(InputError, match=rf"No store was made.*{name}"):
        archive.ingest(path, **asked)
    assert not (tmp_path / "s").exists()
    assert archive.ingest(path, color="gray", select="c=0", axes=asked.get("axes")).added == 6


def test_plain_pages_and_arrays_with_no_names(tmp_path):
    frames, path = PLANES.reshape(-1, 5, 7), tmp_path / "a.tif"
    put(path, tiff(frames, metadata=None))
    assert_every_way_gives(path, frames[3:9, :, 1:], range(3, 9), select="n=3:9,x=1:")
    thinned = take(path, select="page=3:9", every=4)
    assert thinned.names == [f"{path}#3", f"{path}#7"]
    assert np.array_equal(thinned.pixels, frames[3:9:4])
    assert np.array_equal(take(path, axes="cnn").pixels, frames.reshape(24, 35).T)
    for asked, cause in (({"axes": "yxn"}, "such as nyx"), ({"select": "t=1"}, "has page, y, x")):
        with pytest.raises(InputError, match=cause):
            take(path, **asked)
    put(path, tiff(np.moveaxis(frames, 0, 2)))
    assert_every_way_gives(path, frames, axes="yxn")
    put(path, tiff(np.moveaxis(frames, 0, 2), metadata={"axes": "YXT"}, **GRAY))
    assert_every_way_gives(path, frames)


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_a_scan_saved_with_no_axes_is_not_taken_for_channels(tmp_path, kind):
    scan = noise(2, 17, 5, 7, dtype="uint16")
    path = put(tmp_path / "a.tif", tiff(scan, **KINDS[kind]))
    with pytest.raises(InputError, match=r"--axes nnyx for frames or --axes ncyx"):
        take(path)
    assert np.array_equal(take(path, axes="nnyx").pixels, scan.reshape(-1, 5, 7))
    for asked in ({"axes": "ncyx"}, {"recipe": Recipe((5, 7, 17), "u2")}):
        assert np.array_equal(take(path, **asked).pixels, np.moveaxis(scan, 1, 3))
    for planes, metadata in ((scan, {"axes": "TCYX"}), (scan[:, :16], {})):
        put(path, tiff(planes, metadata=metadata, **KINDS[kind]))
        assert np.array_equal(take(path).pixels, np.moveaxis(planes, 1, 3))


@pytest.mark.parametrize(("shape", "axes"), [((28, 30, 13), "yxc"), ((2, 17, 20, 2), "nyxc")])
def test_bands_saved_last_with_no_axes_are_not_taken_for_the_width(tmp_path, shape, axes):
    bands = noise(*shape, dtype="uint16")
    path = put(tmp_path / "a.tif", tiff(bands))
    with pytest.raises(InputError, match=f"--axes {axes} for bands"):
        take(path)
    assert np.array_equal(take(path, axes=axes).pixels, bands.reshape(-1, *shape[-3:]))
    narrow = take(path, axes=axes.replace("yxc", "nyx"))
    assert np.array_equal(narrow.pixels, bands.reshape(-1, *shape[-2:]))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
@pytest.mark.parametrize("n_planes", [3, 4])
def test_a_few_frames_saved_with_no_axes_are_not_taken_for_colours(tmp_path, n_planes, dtype):
    planes = noise(n_planes, 5, 7).astype(dtype)
    picture, planar = np.moveaxis(planes, 0, 2), {"photometric": "rgb", "planarconfig": "separate"}
    path = put(tmp_path / "a.tif", tiff(planes, **planar))  # What tifffile does by default.
    with pytest.raises(InputError, match="--axes nyx for frames or --axes cyx"):
        take(path)
    assert "frames or colours" in take(path, Recipe((5, 7), dtype)).skipped[str(path)]
    assert_every_way_gives(path, planes, axes="nyx")
    assert np.array_equal(take(path, select="band=1").pixels, planes[1:2])
    for asked in ({"axes": "cyx"}, {"recipe": Recipe(picture.shape, dtype)}):
        assert np.array_equal(take(path, **asked).pixels, [picture])
    put(path, tiff(planes, metadata={"axes": "SYX"}, **planar))
    assert np.array_equal(take(path).pixels, [picture])
    put(path, tiff(np.stack([planes, planes]), **planar))
    assert np.array_equal(take(path).pixels, [picture, picture])


@pytest.mark.parametrize("contiguous", [False, True])
def test_channels_that_were_appended_stay_in_their_images(tmp_path, contiguous):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        for planes in np.moveaxis(IMAGES, 3, 1):
            file.write(planes, metadata={"axes": "CYX"}, contiguous=contiguous, **GRAY)
    assert_every_way_gives(path, IMAGES)
    assert np.array_equal(take(path, select="c=1,series=2:").pixels, IMAGES[2:, ..., 1])


def test_an_axis_of_one_sample_does_not_hide_the_channels(tmp_path):
    data = tiff(PLANES[..., None], metadata={"axes": "TZCYXS"}, **GRAY)
    assert_every_way_gives(put(tmp_path / "a.tif", data), IMAGES)


def test_a_file_that_lacks_one_selected_axis_is_still_selected_along_another(tmp_path):
    recipe, planes = take(hyperstack(tmp_path), select="z=1,c=0").recipe, PLANES[0, :, 0]
    path = put(tmp_path / "b.tif", tiff(planes, imagej=True, metadata={"axes": "ZYX"}))
    assert np.array_equal(take(path, recipe).pixels, planes[1:2])


def test_pages_that_need_colouring_or_turning_are_selected_afterwards(tmp_path):
    turned = {"extratags": [(274, "H", 1, 6)], **GRAY}
    for pages, settings in ((noise(5, 6, 7), {"colormap": LUT}), (noise(5, 6, 7), turned)):
        path = put(tmp_path / "a.tif", tiff(pages, **settings))
        assert np.array_equal(take(path, select="y=2:5").pixels, take(path).pixels[:, 2:5])


def test_a_page_of_another_size_is_skipped_alone(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif") as file:
        for height in (5, 6, 5):
            file.write(noise(height, 7), metadata=None)
    taken = take(path, select="x=1:")
    assert taken.names == [f"{path}#0", f"{path}#2"]
    assert "differ in size" in taken.skipped[f"{path}#1"]


@pytest.mark.parametrize("planar", ["contig", "separate"])
@pytest.mark.parametrize(
    "settings",
    [
        {"byteorder": ">"},
        {"tile": (16, 16)},
        {"rowsperstrip": 7, "compression": "zlib", "predictor": True},
    ],
)
def test_bands_as_images_keep_their_own_scales(tmp_path, planar, settings):
    bands = noise(5, 40, 50, dtype="int16")
    written, axes = (np.moveaxis(bands, 0, 2), "yxn") if planar == "contig" else (bands, "nyx")
    settings = settings | gdal(scale=[1, 2, 3, 4, 5]) | GRAY
    path = put(tmp_path / "a.tif", tiff(written, planarconfig=planar, **settings))
    real = bands * np.arange(1, 6, dtype="f4")[:, None, None]
    select = "band=1:4,y=15:39,x=17:"
    assert_every_way_gives(path, real[1:4, 15:39, 17:], [1, 2, 3], axes=axes, select=select)
    lone = take(path, select="c=2")
    assert lone.names == [str(path)]
    assert np.array_equal(lone.pixels, real[2:3])
    assert "2 bands" in take(path, Recipe((40, 50), "f4", select=("c=0:2",))).skipped[str(path)]


def test_a_crop_of_a_large_page_asks_only_for_its_tiles(tmp_path):
    path = put(tmp_path / "a.tif", tiff(np.ones((1024, 1024), "u2"), tile=(32, 32)))
    recipe, needs = Recipe((20, 30), "u2", "none", select=("x=40:70", "y=0:20")), []
    (rows,) = read(Listing(path, recipe=recipe), recipe, checks=Checks(needs.append))
    assert rows.pixels.sum() == 600
    assert 0 < max(needs) < 20_000


def test_levels_of_a_pyramid(tmp_path):
    small, path = PLANES[..., ::2, ::2] // 2, tmp_path / "a.tif"
    with tifffile.TiffWriter(path, ome=True) as file:
        file.write(PLANES, metadata={"axes": "TZCYX"}, subifds=1, **GRAY)
        file.write(small, subfiletype=1, **GRAY)
    assert_every_way_gives(path, small[:, :, 2].reshape(8, 3, 4), select="level=1,c=2")
    with pytest.raises(InputError, match="levels, 0 to 1"):
        take(path, select="level=2")
    raster = noise(32, 48)
    with tifffile.TiffWriter(path) as file:  # As GDAL writes overviews.
        file.write(raster, tile=(16, 16), **geo(*GEOGRAPHIC))
        file.write(raster[::2, ::2], tile=(16, 16), subfiletype=1, metadata=None)
    assert np.array_equal(take(path, select="level=1").pixels[0], raster[::2, ::2])
    assert grid(path, select="level=1,x=:2")[1] == ("x", "x", 2, [10.5, 11.5], "degrees_east")
    with pytest.raises(InputError, match="level needs one axis"):
        take(hyperstack(tmp_path), select="level=1")


def test_series_of_one_shape_are_one_array_with_no_grid_of_their_own(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.tif", ome=True) as file:
        for planes in PLANES:
            file.write(planes, metadata={"axes": "ZCYX", "Channel": {"Name": list("abc")}}, **GRAY)
    assert_every_way_gives(path, IMAGES[2:6, ..., 0], [2, 3, 4, 5], select="c=0,series=1:3")
    assert grid(path) is None


def test_queries_scenes_and_members_are_selected_too(tmp_path):
    path = hyperstack(tmp_path)
    recipe = take(path, select="t=2:,c=1,x=1:").recipe
    kept = IMAGES[:, :, 1:, 1]
    asked = [(path, kept), (f"{path}#0", kept[0]), (put(tmp_path / "b.png", kept[3]), kept[3])]
    for query, expected in asked:
        (batch,) = Queries(query, recipe).batches(99)
        assert np.array_equal(batch.pixels, expected.reshape(-1, 30))
    assert np.array_equal([scene for _, scene in Scenes(path, recipe)], IMAGES[..., 1])
    tar = pack(tmp_path / "a.tar", {"a.tif": path.read_bytes()})
    assert np.array_equal(take(tar, recipe).pixels, kept[4:])
    assert grid(tar) is None


def test_images_that_are_left_out_have_labels_too(tmp_path, no_fsync):
    path, archive = hyperstack(tmp_path), Archive(tmp_path / "store")
    with pytest.raises(InputError, match="4 labels for 6 images"):
        archive.ingest(path, select="t=1:3", labels=list("cdef"))
    with pytest.raises(InputError, match="9 labels for 8 images"):
        Archive(tmp_path / "cropped").ingest(path, select="x=1:", labels=list("abcdefghi"))
    archive.ingest(path, select="t=1:3", labels=list("abcdefgh"))
    assert [image.label for image in archive.catalogue()] == list("cdef")


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_a_hyperstacks_grid(tmp_path, kind):
    if kind == "imagej":
        metadata, names = {"finterval": 2.5, "spacing": 3, "unit": "\\u00B5m"}, None
    else:
        names = ["DAPI", "GFP", "RFP"]
        sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.25, "PhysicalSizeZ": 3}
        metadata = {"TimeIncrement": 2.5, "Channel": {"Name": names}, **sizes}
    path, um = hyperstack(tmp_path, kind, metadata, resolution=(2, 4)), "\u00b5m"
    t, z = ("t", "n", 4, [0, 2.5, 5, 7.5], "s"), ("z", "n", 2, [0, 3], um)
    y, x = ("y", "y", 5, [0, 0.25, 0.5, 0.75, 1], um), ("x", "x", 7, list(np.arange(7) / 2), um)
    assert grid(path) == grid(path, size=(3, 2)) == [t, z, ("c", "c", 3, names), y, x]
    assert grid(path, select="t=1:3,z=0,c=1,x=2:4") == [t, y, ("x", "x", 2, [1, 1.5], um)]


def test_a_scan_has_a_grid_and_a_plain_stack_has_none(tmp_path):
    path = put(tmp_path / "a.tif", tiff(PLANES[:, :, 0], **GRAY))
    assert [one[1:3] for one in grid(path)] == [("n", 4), ("n", 2), ("y", 5), ("x", 7)]
    for pages in (PLANES[:, 0, 0], PLANES[0, 0, 0]):
        for settings in ({}, {"metadata": None}):
            assert grid(put(path, tiff(pages, **GRAY, **settings))) is None


@pytest.mark.parametrize(
    ("keys", "top", "left", "units"),
    [
        (GEOGRAPHIC, 49.875, 10.25, ["degrees_north", "degrees_east"]),
        ((1024, 0, 1, 1, 1025, 0, 1, 2, 3076, 0, 1, 9001), 50, 10, ["m", "m"]),  # Pixel is point.
    ],
)
def test_a_geotiffs_grid_has_the_centres_of_its_pixels(tmp_path, keys, top, left, units):
    data = tiff(noise(2, 3, 5), planarconfig="contig", **GRAY, **geo(*keys))
    assert grid(put(tmp_path / "a.tif", data)) == [
        ("y", "y", 2, [top, top - 0.25], units[0]),
        ("x", "x", 3, [left, left + 0.5, left + 1], units[1]),
        ("band", "c", 5, None),
    ]
