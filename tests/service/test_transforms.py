import base64

import numpy as np
import pytest

import streampca
from streampca.pictures import diverging
from streampca.pictures.display import BLANK
from tests.service.support import blobs, decoded, serving, upload

MASK = np.arange(480).reshape(20, 24) % 24 > 2
QUERY = blobs(1, 5)[0]


@pytest.fixture(scope="module", params=["sqrt", "light"])
def served(request, tmp_path_factory, images):
    archive = streampca.open(tmp_path_factory.mktemp("prepared") / "s.zarr", create=True)
    archive.index(images, 6, transform=request.param, mask=MASK)
    with serving(archive) as client:
        yield archive, client


def test_each_space_is_exact(served, images):
    archive, client = served
    rows = np.concatenate([[QUERY], images]).reshape(-1, 480)
    for space, points in (("full", archive.model.vectors(rows)), ("pixels", rows)):
        squares = np.sort(((points[1:] - points[0].astype(float)) ** 2).sum(axis=1))
        found = client.post(f"/api/match?space={space}", files=upload(QUERY)).json()["matches"]
        np.testing.assert_allclose([one["distance"] for one in found], squares[:5], rtol=1e-5)


def test_the_model_says_how_it_was_prepared_and_its_pictures_are_masked(served):
    archive, client = served
    model = client.get("/api/model").json()
    assert (model["n_values"], model["noise_floor"]) == (420, archive.model.noise_floor)
    assert "60 of an image's 480 values are masked" in model["preparation"][1]
    assert client.get("/api/model/curve").text == archive.model.scree_plot()
    for reply, blank in (
        (client.get("/api/model/mean"), BLANK),
        (client.post("/api/synthesize", json={"code": [1e150]}), BLANK),
        (
            client.post("/api/reconstruct", files=upload(QUERY), headers={"Accept": "image/png"}),
            BLANK,
        ),
        (component := client.get("/api/model/components/2"), diverging.BLANK),
    ):
        np.testing.assert_array_equal((decoded(reply.content) == blank).all(axis=2), ~MASK)
    peak = np.abs(archive.model.components[1]).max()
    assert float(component.headers["Streampca-Peak"]) == pytest.approx(peak)


def test_the_residual_is_in_the_units_of_the_reconstruction(served):
    archive, client = served
    model = archive.model
    own = QUERY if model.transform.has_inverse else model.vectors(QUERY.reshape(1, -1))
    left = own.reshape(20, 24) - model.reconstruct(QUERY, 2)
    reply = client.post("/api/reconstruct?k=2&residual=true", files=upload(QUERY)).json()
    assert reply["peak"] == pytest.approx(np.nanmax(np.abs(left)))
    picture = decoded(base64.b64decode(reply["image"].partition(",")[2]))
    np.testing.assert_array_equal(picture, diverging.diverging(left).picture)
