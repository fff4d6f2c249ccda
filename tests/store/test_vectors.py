"""The two seams of the store: the door for vectors, and filtered views."""

import numpy as np
import pytest
from PIL import Image

import streampca
from streampca.recognition.locate import locate
from streampca.report.page import render
from streampca.runtime.compute import Compute
from streampca.store.filters import Filter, filtered
from tests.oracles import crops
from tests.search.planted import nearest

pytestmark = pytest.mark.usefixtures("no_fsync")


def answers(path, images, **options):
    archive, labels = streampca.Archive(path), list("abc") * 220
    archive.index(images[:600], 8, labels=labels[:600], **options)
    archive.index(images[600:660], labels=labels[600:])
    archive.export(codes=f"{path}.npy")
    queries = images[660:]
    found = [archive.model.explained_variance, np.load(f"{path}.npy").ravel(), archive.verify().ok]
    found += [one.code for one in archive.project(queries)]
    for space in ("full", "subspace"):
        found += [
            (m.position, m.distance) for r in archive.match(queries, space=space) for m in r.matches
        ]
    found += [one.distance for one in archive.classify(queries, method="subspace", k=2)]
    found += [(one.position, one.score) for one in archive.outliers(5)]
    return np.hstack(found)


def test_a_transform_at_the_door_is_as_good_as_storing_its_vectors(tmp_path):
    images = crops(670, 12, 12)
    expected = answers(tmp_path / "stored", np.sqrt(images, dtype=np.float32))
    found = answers(tmp_path / "door", images, transform="sqrt")
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6)
    archive = streampca.open(tmp_path / "door")
    np.testing.assert_array_equal(archive.images, images[:660])
    archive.report(tmp_path / "report.html")
    assert "Component 8" in (tmp_path / "report.html").read_text()
    assert "Component 1" in archive._repr_html_()


def test_a_view_shows_the_images_that_pass_all_its_filters(tmp_path):
    images, folders = crops(12, 8, 8), ("a/cat", "a/dog", "ab/cat")
    for number, image in enumerate(images):
        (folder := tmp_path / folders[number // 4]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number:02}.png")
    archive = streampca.Archive(tmp_path / "s")
    archive.ingest([tmp_path / "a", tmp_path / "ab"])
    archive.ingest(images)  # These have no label.
    archive.remove(tmp_path / "a/cat/01.png")
    cats, in_a = Filter(label="cat"), Filter(under=str(tmp_path / "a"))
    for filters, expected in (
        ([Filter(has_label=True)], [0, *range(2, 12)]),
        ([cats], [0, 2, 3, 8, 9, 10, 11]),
        ([in_a], [0, *range(2, 8)]),
        ([cats, in_a], [0, 2, 3]),
    ):
        view = archive.snapshot()
        for one in filters:
            view = filtered(view, one)
        positions, _ = nearest(view, images[1].reshape(1, -1), Compute(), n=99)
        assert (view.n_images, sorted(positions[0])) == (len(expected), expected)


def test_locate_and_the_report_see_only_a_views_images(tmp_path):
    archive, images = streampca.Archive(tmp_path / "s"), crops(60, 24, 24)
    archive.index(images, 4, labels=["a", "b"] * 30)
    scene = np.pad(images[0], [(20, 20), (20, 20), (0, 0)])
    assert archive.locate(scene)[0].detections[0].label == "a"
    version, view = archive.info().version, filtered(archive.snapshot(), Filter(label="b"))
    options = {"n": 3, "scales": (1, 1), "keep": True, "max_windows": None, "draw": None}
    (found,) = locate(view, [("scene", scene)], Compute(), **options)
    assert {one.label for one in found.detections} == {"b"}
    assert archive.info().version == version
    assert "<dt>Images</dt><dd>30</dd>" in render(view, Compute())
