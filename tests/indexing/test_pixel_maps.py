"""Masks and weights in the forms in which users have them."""

import numpy as np
import pytest
import tifffile
import xarray as xr
from astropy.io import fits
from PIL import Image

import streampca
from streampca.errors import InputError
from streampca.indexing import pixel_maps

pytestmark = pytest.mark.usefixtures("no_fsync")
SHAPE = (12, 16)
KEPT = np.random.default_rng(0).random(SHAPE) < 0.9
LAT, LON = np.linspace(82.5, -82.5, 12), np.arange(16) * 22.5
GRID = {"lat": LAT, "lon": LON}


def images(shape=SHAPE, dtype="uint8"):
    return np.random.default_rng(1).integers(0, 255, (7, *shape)).astype(dtype)


def field(**attributes):
    lat = xr.Variable("lat", LAT, attributes)
    return xr.DataArray(images(dtype="float32"), {"lat": lat, "lon": LON}, ("time", "lat", "lon"))


def factors(model):
    return model.transform.factors[:].reshape(model.shape)


def indexed(tmp_path, source, **options):
    return factors(streampca.Archive(tmp_path / "s").index(source, 2, **options).model)


def palette():
    image = Image.fromarray(KEPT.astype(np.uint8)).convert("P")
    image.putpalette([0, 0, 0, 128, 0, 0])
    return image


def layers(color, alpha):
    return np.dstack([np.broadcast_to(color, (*SHAPE, 3)), 255 * alpha]).astype(np.uint8)


BLUE = KEPT[..., None] * np.uint8([0, 0, 1])
ON_GRID = xr.DataArray(KEPT, GRID, ("lat", "lon"))
WRITERS = {
    "bits.png": lambda path: Image.fromarray(KEPT).save(path),
    "palette.png": lambda path: palette().save(path),
    "blue.png": lambda path: Image.fromarray(BLUE).save(path),
    "black-on-clear.png": lambda path: Image.fromarray(layers(0, KEPT)).save(path),
    "white-on-clear.png": lambda path: Image.fromarray(layers(255, KEPT)).save(path),
    "opaque.png": lambda path: Image.fromarray(layers(BLUE, KEPT | True)).save(path),
    "bits.tif": lambda path: Image.fromarray(KEPT).save(path),
    "booleans.tif": lambda path: tifffile.imwrite(path, KEPT),
    "clear.tif": lambda path: tifffile.imwrite(path, layers(0, KEPT)),
    "floats.tif": lambda path: tifffile.imwrite(path, np.where(KEPT, np.float32(0.1), np.nan)),
    "booleans.npy": lambda path: np.save(path, np.asfortranarray(KEPT)),
    "one.npz": lambda path: np.savez(path, mask=KEPT[None]),
    "mask.fits": lambda path: fits.writeto(path, KEPT.astype(np.int16)),
    "two.nc#sea": lambda path: xr.Dataset(
        {"land": 1.0 - ON_GRID, "sea": ON_GRID.where(ON_GRID).T[:, ::-1]}
    ).to_netcdf(path),
}
OBJECTS = {
    "booleans": KEPT,
    "lists": KEPT.tolist(),
    "flat": KEPT.ravel(),
    "masked": np.ma.array(np.ones(SHAPE, int), mask=~KEPT),
    "picture": Image.fromarray(layers(0, KEPT)),
    "turned": ON_GRID.T[:, ::-1].rename(lat="latitude"),
    "dataset": ON_GRID.expand_dims("time").to_dataset(name="sea"),
    "larger": ON_GRID.reindex(lon=np.arange(-4, 20) * 22.5, fill_value=False),
}


@pytest.fixture(scope="module")
def fields(tmp_path_factory):
    archive = streampca.Archive(tmp_path_factory.mktemp("fields") / "s")
    archive.ingest(field())
    return archive


@pytest.mark.parametrize("name", [*WRITERS, *OBJECTS])
def test_each_form_gives_the_same_mask(tmp_path, fields, name):
    if name in WRITERS:
        WRITERS[name](tmp_path / name.partition("#")[0])
    model = fields.fit(2, mask=OBJECTS.get(name, tmp_path / name))
    np.testing.assert_array_equal(factors(model), KEPT)


@pytest.mark.parametrize("source", ["colour", "flat"])
def test_a_value_for_each_pixel_for_each_channel_or_for_both(tmp_path, source):
    both = np.random.default_rng(2).uniform(1, 2, (*SHAPE, 3))
    cases = [(both, both), (both.ravel(), both)]
    if source == "colour":
        cases += [(both[..., 0], both[..., :1]), (np.moveaxis(both, 2, 0), both), ([1, 4, 9],) * 2]
    stack = images((*SHAPE, 3)) if source == "colour" else images((both.size,))
    for given, wanted in cases:
        found = indexed(tmp_path, stack, weights=given).reshape(both.shape)
        np.testing.assert_allclose(found**2, np.broadcast_to(wanted, both.shape))


@pytest.mark.parametrize("when", ["index", "fit", "fit with the source gone"])
@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"bin": 3}, KEPT[:, :15].reshape(4, 3, 5, 3).all(axis=(1, 3))),
        ({"select": "y=2:9,x=5:"}, KEPT[2:9, 5:]),
        ({"select": "y=4:", "bin": 2}, KEPT[4:].reshape(4, 2, 8, 2).all(axis=(1, 3))),
    ],
)
def test_a_mask_of_the_sources_size_is_cropped_and_binned(tmp_path, options, wanted, when):
    np.save(source := tmp_path / "a.npy", images())
    archive = streampca.Archive(tmp_path / "s")
    archive.index(source, 2, **options, mask=KEPT if when == "index" else None)
    if when.endswith("gone"):
        source.unlink()
    model = archive.model if when == "index" else archive.fit(mask=KEPT)
    np.testing.assert_array_equal(factors(model), wanted)


@pytest.mark.parametrize("resize", ["stretch", "crop", "pad"])
def test_nothing_under_a_mask_reaches_the_vectors_of_resized_pictures(tmp_path, resize):
    (folder := tmp_path / "photos").mkdir()
    kept, photos = np.ones((60, 80), bool), images((60, 80))
    kept[20:30, 35:44] = kept[50, 20] = False
    for number, photo in enumerate(photos):
        Image.fromarray(photo).save(folder / f"{number}.png")
    Image.fromarray(kept).save(mask := folder / "mask.png")
    archive = streampca.Archive(tmp_path / "s")
    model = archive.index(folder, 2, size=24, resize=resize, mask=mask).model
    assert 0.7 < factors(model).mean() < 1
    painted = [Image.fromarray(np.where(kept, photo, 255 - photo)) for photo in photos]
    assert [one.matches[0].distance for one in archive.match(painted, 1)] == [0] * 7
    np.testing.assert_array_equal(factors(archive.fit(mask=mask)), factors(model))
    with pytest.raises(InputError, match=r"60x80.*24x24.*80x60.*Transpose"):
        archive.fit(mask=kept.T)
    assert (archive.ingest(folder).added, len(archive)) == (0, 7)  # The mask is no image.


def test_a_file_that_was_once_a_mask_is_never_an_image(tmp_path):
    (folder := tmp_path / "in").mkdir()
    np.save(folder / "images.npy", stack := images())
    mask = Image.fromarray(255 - np.eye(*SHAPE, dtype=np.uint8) * 255)
    archive = streampca.open(tmp_path / "s", create=True)
    for name in ("mask.png", "copy.png"):  # The second asks for no new fit.
        mask.save(folder / name)
        archive.index(folder, 2, mask=folder / name)
    archive.fit(mask="none")
    archive.index(folder)
    assert len(archive) == len(stack)


def test_a_file_may_hold_both_the_images_and_their_mask(tmp_path):
    xr.Dataset({"sst": field(), "sea": ON_GRID}).to_netcdf(path := tmp_path / "a.nc")
    np.testing.assert_array_equal(indexed(tmp_path, path, mask=f"{path}#sea"), KEPT)


COSINES = np.cos(np.radians(LAT))[:, None]
IN_RADIANS = ("phi", np.radians(LAT), {"units": "radians", "standard_name": "latitude"})


@pytest.mark.parametrize(
    ("source", "options", "wanted"),
    [
        (field(), {}, COSINES),
        (field(units="degree_N").rename(lat="j"), {}, COSINES),
        (field().rename(lat="phi").assign_coords(phi=IN_RADIANS), {}, COSINES),
        (field(), {"axes": "nxy"}, COSINES.T),
        (field(), {"select": "lat=2:8"}, COSINES[2:8]),
        (field(), {"bin": 2}, np.cos(np.radians(LAT.reshape(6, 2).mean(axis=1)))[:, None]),
        (field(), {"axes": "ncc"}, COSINES.repeat(16)),
        (field(), {"weights": np.cos(np.radians(field().lat[::-1]))}, COSINES),
    ],
)
def test_area_weights_follow_the_latitude(tmp_path, source, options, wanted):
    options = {"weights": "area", **options}
    found = indexed(tmp_path, source, **options)
    np.testing.assert_allclose(found**2, np.broadcast_to(wanted, found.shape), rtol=1e-12)
    refitted = streampca.open(tmp_path / "s").fit(weights=options["weights"])
    np.testing.assert_array_equal(factors(refitted), found)


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        (images(), {"mask": np.ones((24, 32))}, r"32x24 \(shape \(24, 32\)\).*16x12"),
        (images(), {"mask": np.ones((6, 8)), "bin": 4}, "8x6.*4x3.*16x12"),
        (images(), {"mask": images()}, r"\(7, 12, 16\).*16x12"),
        (images(), {"mask": "absent.png"}, "absent.png: it does not exist"),
        (images(), {"mask": [["a"]]}, "not numbers"),
        (images(), {"weights": np.where(KEPT, 1, np.inf)}, "at most"),
        (images(), {"weights": "area"}, "needs a latitude"),
        (field().assign_coords(lat=LAT + 90), {"weights": "area"}, "-90 to 90"),
        ([field(), field().assign_coords(lat=LAT / 2) + 1], {"weights": "area"}, "agree"),
        (field(), {"mask": ON_GRID.assign_coords(lon=LON - 180)}, "lon runs from -180"),
    ],
)
def test_what_does_not_fit_is_refused_before_the_ingest(tmp_path, source, options, cause):
    with pytest.raises(InputError, match=cause):
        indexed(tmp_path, source, **options)
    assert not (tmp_path / "s").exists()


def test_a_jpeg_is_no_mask(tmp_path, fields):
    Image.fromarray(KEPT).save(tmp_path / "mask.jpg")
    with pytest.raises(InputError, match="PNG"):
        fields.fit(2, mask=tmp_path / "mask.jpg")


def test_index_reads_each_map_once(tmp_path, monkeypatch):
    np.save(path := tmp_path / "map.npy", np.arange(30.0).reshape(5, 6))
    reads, read = [], pixel_maps.read_map
    monkeypatch.setattr(pixel_maps, "read_map", lambda *a: reads.append(a[1]) or read(*a))
    images = np.random.default_rng(0).random((20, 5, 6))
    streampca.Archive(tmp_path / "s").index(images, 2, mask=path, weights=path)
    assert reads == ["mask", "weights"]
