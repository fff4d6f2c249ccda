"""The report's pictures against planted answers, under transforms, masks and gaps."""

import numpy as np
import pytest
import xarray as xr
from PIL import Image

import streampca
from streampca.pictures import charts, diverging
from streampca.pictures.display import BLANK
from streampca.report import score_charts
from streampca.store.displays import pixel_display
from tests.report.test_report import Parsed, reported
from tests.service.support import MARKUP, blobs

pytestmark = pytest.mark.usefixtures("no_fsync")


@pytest.fixture
def archive(tmp_path):
    return streampca.open(tmp_path / "s.zarr", create=True)


@pytest.fixture
def drawn(monkeypatch):
    """The axis and values of each line chart by its title, and under "maps" each map's values."""
    calls, line_chart, colored = {"maps": []}, charts.line_chart, score_charts.diverging

    def watched_line(axis, values, description):
        calls[description.partition(" against")[0]] = axis, values
        return line_chart(axis, values, description)

    def watched_map(plane):
        calls["maps"].append(plane)
        return colored(plane)

    monkeypatch.setattr(charts, "line_chart", watched_line)
    monkeypatch.setattr(score_charts, "diverging", watched_map)
    return calls


def where(picture, color):
    return (np.asarray(picture)[..., :3] == color).all(axis=2)


def test_a_scans_maps_have_its_axes_and_holes_and_keep_text_as_text(archive, drawn, tmp_path):
    images = blobs(42, 1)
    coordinates = {"<b>": ("<b>", np.arange(7) / 2, {"units": "<script>"})}
    dims = ("row", "<b>", "ky", "kx")
    scan = xr.DataArray(images.reshape(6, 7, 20, 24), coordinates, dims)
    archive.index(scan, 3, axes="nnyx")
    archive.remove([list(archive.catalogue())[9].name])
    expected = archive.model.project(images)[:, 1]
    expected[9] = np.nan
    for page in (reported(archive, tmp_path), Parsed(archive._repr_html_())):
        assert "|<b> (<script>)|" in page.text
        assert "script" not in page.tags
        np.testing.assert_allclose(drawn["maps"][-2], expected.reshape(6, 7), atol=0.01)


def test_time_courses_are_in_the_models_basis_after_an_update(archive, drawn, tmp_path):
    images = blobs(100, 1).astype(np.float32)
    images[80:, :10] *= 3
    days = ("time", 365.25 * np.arange(100), {"units": "days since 1900-01-01"})
    series = xr.DataArray(images, {"time": days}, ("time", "y", "x"), name="v")
    series[:80].to_netcdf(tmp_path / "a.nc")
    series[80:].to_netcdf(tmp_path / "b.nc")
    archive.index(tmp_path / "a.nc", 4)
    archive.ingest(tmp_path / "b.nc")
    archive.update(refit=False)
    assert archive.info().index_version != archive.info().model_version
    reported(archive, tmp_path)
    axis, course = drawn["Score 1"]
    np.testing.assert_allclose(course, archive.model.project(images)[:, 0], atol=0.05)
    np.testing.assert_allclose(axis.values, 1900 + np.arange(100), atol=0.01)


@pytest.mark.parametrize(
    ("is_shuffled", "labels", "has_scores"),
    [(False, None, True), (True, None, False), (False, ["a"] * 50 + ["b"] * 50, False)],
)
def test_a_plain_stack_has_time_courses_only_if_it_is_a_movie(
    archive, is_shuffled, labels, has_scores
):
    movie = blobs(100, 1) + np.linspace(0, 300, 100)[:, None, None]
    movie = np.random.default_rng(0).permutation(movie) if is_shuffled else movie
    archive.index(movie, 2, labels=labels)
    assert ("Score 1" in archive._repr_html_()) == has_scores


def test_a_map_has_north_up_and_its_land_blank(archive, tmp_path):
    fields = blobs(30, 1).astype(np.float32)
    fields[:, :3, :5] = np.nan
    cube = xr.DataArray(fields, {"lat": np.linspace(-40, 60, 20)}, ("time", "lat", "lon"))
    archive.index(cube, 3, weights="area")
    page, land = reported(archive, tmp_path), np.isnan(fields[0])[::-1]
    for title in ("Mean", "k = 1", "Image", "Reconstruction"):
        np.testing.assert_array_equal(where(page.pictures[title], BLANK), land)
    for title in ("Component 1", "Difference"):
        np.testing.assert_array_equal(where(page.pictures[title], diverging.BLANK), land)
    assert "15 of an image's 480 values are masked" in page.text
    assert "square root of its weight" in page.text


@pytest.mark.parametrize("transform", ["none", "log", "anscombe"])
def test_an_outliers_difference_shows_its_blemish_and_not_its_gap(archive, tmp_path, transform):
    images = (blobs(100, 1) / 10 + 100).astype(np.float32)
    images[12, 5:7, 8:10] += 90
    images[12, 15:, 20:] = np.nan
    archive.index(images, 2, transform=transform)
    page = reported(archive, tmp_path)
    archive.outliers(1, sheet=tmp_path / "odd.png")
    on_sheet = np.asarray(Image.open(tmp_path / "odd.png"))[10:108:5, 282:400:5]
    np.testing.assert_array_equal(on_sheet, page.pictures["Difference"])
    np.testing.assert_array_equal(where(on_sheet, diverging.BLANK), np.isnan(images[12]))
    assert np.argwhere(on_sheet[..., 1] < 70).tolist() == [[5, 8], [5, 9], [6, 8], [6, 9]]
    rms = np.sqrt(np.nanmean((archive.model.reconstruct(images[12]) - images[12]) ** 2))
    assert f"|k = 2|RMS error {rms:.3g}|" in page.text


def test_without_an_inverse_images_are_compared_as_contrast(archive, tmp_path):
    archive.index(images := blobs(40, 1), 2, transform="light")
    page, model = reported(archive, tmp_path), archive.model
    contrast = model.vectors(images[5].reshape(1, -1))[0]
    assert np.corrcoef(page.pictures["Contrast"].ravel(), contrast)[0, 1] > 0.999
    rms = np.sqrt(np.mean((model.reconstruct(images[5]).ravel() - contrast) ** 2))
    assert f"|k = 2|RMS error {rms:.3g}|" in page.text


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_stores_counts_share_one_range_which_masked_pixels_do_not_set(archive, dtype):
    counts = np.repeat(np.arange(11, dtype=dtype), 64).reshape(11, 8, 8)
    counts[:, :2] = 250
    archive.index(counts, 1, mask=counts[0] == 0)
    display = pixel_display(archive.snapshot())
    assert [display.picture(counts[i]).getpixel((7, 7)) for i in (0, 2, 10)] == [0, 51, 255]


def test_spectra_are_lines_against_their_coordinate(archive, drawn, tmp_path):
    rows, waves = blobs(30, 1).reshape(30, -1), np.linspace(400, 900, 480)
    spectra = xr.DataArray(rows, {"w": ("w", waves, {"units": MARKUP[:20]})}, ("sample", "w"))
    archive.index(spectra, 2, axes="nc")
    assert f"|w ({MARKUP[:20]})|" in reported(archive, tmp_path).text
    axis, values, *_ = drawn["Component 2"]
    np.testing.assert_array_equal([axis.values, values], [waves, archive.model.components[1]])
    assert "Score 1" not in drawn


def test_a_model_takes_a_masked_arrays_hidden_values_as_gaps(archive):
    archive.index(images := blobs(30, 1), 3)
    gappy = np.where(np.eye(20, 24), np.nan, images[0])
    masked = np.ma.array(np.nan_to_num(gappy, nan=1e20), mask=np.isnan(gappy))
    np.testing.assert_array_equal(archive.model.project(masked), archive.model.project(gappy))
