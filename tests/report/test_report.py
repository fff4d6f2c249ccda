import base64
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import streampca
from streampca import pictures
from streampca.report import scatter
from streampca_cli.main import cli
from tests.service.support import MARKUP, blobs, decoded, png


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.pictures, self.sources, self.text = set(), {}, [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.tags |= {tag, *attrs}
        self.sources += [attrs[name] for name in ("src", "href") if name in attrs]
        if tag == "img":
            data = base64.b64decode(attrs["src"].partition(",")[2])
            self.pictures.setdefault(attrs["alt"], decoded(data))

    def handle_data(self, data):
        self.text += f"{data}|"


def reported(archive, folder):
    archive.report(folder / "report.html")
    return Parsed((folder / "report.html").read_text())


@pytest.fixture(scope="module")
def images():
    pixels = blobs(40, 1)
    pixels[31] = pixels[30]
    return pixels


@pytest.fixture(scope="module")
def archive(tmp_path_factory, images):
    folder = tmp_path_factory.mktemp("report") / MARKUP
    folder.mkdir()
    for number, pixels in enumerate(images):
        (folder / f"<script>{number:02}.png").write_bytes(png(pixels))
    (folder / "<script>cut\udce9.png").write_bytes(png(images[0])[:80])
    archive = streampca.open(folder.parent / "<script>.zarr", create=True)
    archive.index(folder, 10)
    return archive


@pytest.fixture(scope="module")
def page(archive, tmp_path_factory):
    output = tmp_path_factory.mktemp("out") / "page.html"
    result = CliRunner().invoke(cli, ["report", archive.store.name, "-o", str(output)])
    assert result.exit_code == 0, result.output
    return Parsed(output.read_text())


def test_the_page_loads_nothing_and_keeps_names_as_text(page, archive):
    for parsed in (page, Parsed(archive._repr_html_())):
        assert parsed.sources
        assert all(source.startswith("data:image/png;") for source in parsed.sources)
        assert not parsed.tags & {"script", "link", "onerror"}
        assert "<script>.zarr" in parsed.text
    assert f"|{MARKUP}|" in page.text


def test_the_sections_are_those_that_the_docs_list(page):
    text = (Path(__file__).parents[2] / "docs/report.md").read_text()
    titles = re.findall(r"^\| ([A-Z][^|]*) \|", text, re.MULTILINE)
    assert len(titles) == 9
    assert [title for title in titles if f"|{title}|" not in page.text] == ["Scores"]


def test_the_curve_marks_what_each_share_needs(page, images):
    rows = images.reshape(40, -1).astype(float)
    squares = np.linalg.svd(rows - rows.mean(axis=0), compute_uv=False) ** 2
    shares = np.cumsum(squares) / squares.sum()
    assert shares[9] < 0.99
    for mark in (0.9, 0.95):
        assert f"|{mark:.0%} needs {np.argmax(shares >= mark) + 1}|" in page.text
    assert "|99% needs more than 10|" in page.text


def test_the_pictures_and_errors_are_the_models(page, archive, images):
    model = archive.model
    np.testing.assert_allclose(page.pictures["Mean"], images.mean(axis=0), atol=0.501)
    third = pictures.signed(model.components[2], archive.snapshot().recipe)
    np.testing.assert_array_equal(page.pictures["Component 3"], third)
    for k in (1, 10):
        rebuilt = model.reconstruct(images[5], k)
        np.testing.assert_allclose(page.pictures[f"k = {k}"], rebuilt.clip(0, 255), atol=0.501)
        rms = np.sqrt(np.mean((rebuilt - images[5]) ** 2))
        assert f"|k = {k}|RMS error {rms:.3g}|" in page.text
    assert f"|Excess error|{model.estimated_error:.2g}|" in page.text


def test_outliers_duplicates_and_skipped_files(page, archive):
    outliers, duplicates, skipped = re.split(
        r"\|(?:Outliers|Duplicates|Skipped files)\|", page.text
    )[1:]
    names = [outlier.name.rpartition("/")[2] for outlier in archive.outliers(16)]
    assert re.findall(r"<script>\d+\.png", outliers) == names
    assert re.findall(r"<script>(\d+)", duplicates) == ["30", "31"]
    assert re.search(r"<script>cut\\udce9\.png\|[^|]*truncated[^|]*\|[\d-]{10}\|no\|", skipped)


def test_a_budget_too_small_for_duplicates_spares_the_rest(archive, tmp_path, monkeypatch):
    monkeypatch.setattr("streampca.recognition.copies.comparing._FACTS_BYTES", 10**15)
    text = reported(archive, tmp_path).text
    assert re.search(r"\|Outliers\|.*\|Duplicates\|.*needs about.*--memory", text, re.DOTALL)


def test_notebook_summaries_of_an_archive_and_a_model(archive, images):
    whole, model = Parsed(archive._repr_html_()), Parsed(archive.model._repr_html_())
    assert "Images: 40" in whole.text
    assert "Components: 10" in model.text
    np.testing.assert_array_equal(next(iter(whole.pictures.values())), images[0])
    assert np.corrcoef(model.pictures["Mean"].ravel(), archive.model.mean)[0, 1] > 0.999


def test_stores_with_no_images_no_model_and_one_component(tmp_path, images):
    archive = streampca.open(tmp_path / "s.zarr", create=True)
    assert "Images: 0" in archive._repr_html_()
    with pytest.raises(streampca.StreamPCAError, match="holds no images"):
        reported(archive, tmp_path)
    archive.ingest(images[:2].reshape(2, -1) * 1e20)
    assert "no model yet" in reported(archive, tmp_path).text
    archive.fit()
    assert "|99% needs 1|" in reported(archive, tmp_path).text


def test_the_scatter_samples_evenly_and_zooming_keeps_its_points(tmp_path):
    rng = np.random.default_rng(0)
    archive = streampca.open(tmp_path / "s.zarr", create=True)
    archive.index(rng.integers(0, 256, (9000, 3, 3), np.uint8), 4)
    archive.ingest(rng.integers(0, 256, (1000, 3, 3), np.uint8))  # These have no codes yet.
    whole = scatter.sample(archive.snapshot(), (0, 1))
    assert whole.n_inside == 10_000
    np.testing.assert_allclose(np.bincount(whole.positions // 1000), 200, atol=5)
    part = scatter.sample(archive.snapshot(), (0, 1), (0, 0, 1e3, 1e3))
    assert set(whole.positions[(whole.points >= 0).all(axis=1)]) < set(part.positions)
