import base64
import io
import json
import os

import numpy as np
import pytest
from PIL import Image

import streampca
from streampca import pictures
from streampca.service import ids
from tests.service.support import FORMULA, MARKUP, blobs, decoded, png, serving, upload

QUERY = blobs(1, 9)[0]


def test_info_has_the_commands_keys(client, archive):
    reply = client.get("/api/info").json()
    assert reply.items() >= json.loads(json.dumps(archive.info().to_json())).items()
    assert (reply["n_images"], reply["shape"], reply["writable"]) == (120, [20, 24], False)


def test_match_equals_brute_force(client, images, paths):
    reply = client.post("/api/match?n=7", files=upload(QUERY, "who.png")).json()
    squares = np.square(images - QUERY.astype(float)).sum(axis=(1, 2))
    order = np.argsort(squares, kind="stable")[:7]
    assert reply["query"] == "who.png"
    assert [(m["name"], m["distance"]) for m in reply["matches"]] == [
        (paths[i], squares[i]) for i in order
    ]


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("match", {"metric": "cosine"}),
        ("match", {"metric": "correlation", "space": "subspace", "n": 3}),
        ("project", {}),
        ("project", {"whiten": True}),
        ("classify", {"n": 3}),
        ("classify", {"reject": 1}),
    ],
)
def test_replies_equal_the_librarys(client, archive, command, options):
    reply = client.post(f"/api/{command}", params=options, files=upload(QUERY)).json()
    for match in reply.get("matches", []):
        del match["id"]
    (expected,) = getattr(archive, command)(QUERY, **options)
    assert reply == expected.to_json() | {"query": "query.png", "version": archive.info().version}


def test_reconstruction_as_json_as_a_picture_and_from_a_code(client, archive):
    model = archive.model
    basis, centred = model.components[:4].astype(float), QUERY.ravel() - model.mean
    code = basis @ centred
    expected = np.rint(model.mean + code @ basis).clip(0, 255).reshape(QUERY.shape)
    reply = client.post("/api/reconstruct?k=4", files=upload(QUERY)).json()
    alone = client.post(
        "/api/reconstruct?k=4", files=upload(QUERY), headers={"Accept": "image/png"}
    )
    made = client.post("/api/synthesize", json={"code": code.tolist()})
    for data in (base64.b64decode(reply["image"].partition(",")[2]), alone.content, made.content):
        np.testing.assert_array_equal(decoded(data), expected)
    assert reply["residual"] == pytest.approx(centred @ centred - code @ code)


def test_locate_and_subspaces_answer_without_writing(client, archive, images, paths):
    before = archive.info().version
    scene = np.full((70, 90), 128, np.uint8)
    scene[31:51, 42:66] = images[50]
    (found,) = client.post("/api/locate", files=upload(scene)).json()["detections"]
    assert [found[key] for key in ("x", "y", "width", "height")] == [42, 31, 24, 20]
    assert (found["name"], found["label"]) == (paths[50], FORMULA)
    verdict = client.post("/api/classify?method=subspace&k=39", files=upload(images[20])).json()
    assert verdict["label"] == MARKUP
    assert archive.info().version == before


def test_stored_images_are_listed_shown_and_searched_from(client, images, paths):
    listed = client.get("/api/images?start=118&n=5").json()["images"]
    assert [image["name"] for image in listed] == paths[118:]
    url = f"/api/images/{listed[0]['id']}/thumbnail"
    np.testing.assert_array_equal(decoded(client.get(url).content), images[118])
    assert decoded(client.get(url, params={"size": 12}).content).shape == (10, 12)
    reply = client.post("/api/match", params={"stored": listed[0]["id"]}).json()
    itself = listed[0] | {"distance": 0, "rms": 0}
    assert (reply["query"], reply["matches"][0]) == (paths[118], itself)


def test_mean_and_basis_images(client, archive):
    model = archive.model
    mean = decoded(client.get("/api/model/mean").content)
    np.testing.assert_array_equal(mean.ravel(), np.rint(model.mean))
    second = decoded(client.get("/api/model/components/2").content).ravel()
    expected = pictures.signed(model.components[1], archive.snapshot().recipe)
    np.testing.assert_array_equal(second, np.ravel(expected))
    assert client.get("/api/model/components/11").status_code == 404


def test_scatter_places_images_by_their_codes(client, archive, images, paths):
    codes = dict(zip(paths, archive.model.project(images)[:, [0, 2]], strict=True))
    whole = client.get("/api/scatter?x=1&y=3").json()
    assert (whole["n_inside"], set(whole["colors"])) == (120, {MARKUP, FORMULA, "plain"})
    for point in whole["points"]:
        np.testing.assert_allclose([point["x"], point["y"]], codes[point["name"]], atol=1e-2)
    part = client.get("/api/scatter", params={"x": 1, "y": 3, "box": [0, 0, 1e4, 1e4]}).json()
    assert {p["name"] for p in part["points"]} == {n for n, c in codes.items() if (c >= 0).all()}


def surveyed(client, url):
    while (reply := client.get(url)).status_code == 202:
        pass
    return reply.json()


def test_duplicates_and_outliers_are_the_planted_ones(client, paths):
    (group,) = surveyed(client, "/api/duplicates")["groups"]
    assert [image["name"] for image in group["images"]] == [paths[3], paths[7]]
    assert surveyed(client, "/api/outliers?n=1")["outliers"][0]["name"] == paths[11]


def test_every_page_of_a_file_is_answered(client, images, paths):
    buffer = io.BytesIO()
    first, *rest = map(Image.fromarray, images[20:23])
    first.save(buffer, "TIFF", save_all=True, append_images=rest)
    reply = client.post("/api/match?n=1", files={"image": ("a.tif", buffer.getvalue())}).json()
    assert [(one["query"], one["matches"][0]["name"]) for one in (reply, *reply["others"])] == [
        (f"a.tif#{page}", paths[20 + page]) for page in range(3)
    ]


def test_a_name_that_is_not_utf8_survives(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.png")
    path.write_bytes(png(QUERY))
    archive = streampca.open(tmp_path / "s.zarr", create=True)
    archive.ingest(path)
    with serving(archive) as client:
        reply = client.post("/api/match", files=upload(QUERY))
    assert reply.json()["matches"][0]["name"] == str(path)


@pytest.mark.parametrize(
    "stack",
    [
        blobs(9, 3).astype(np.uint16) * 200,
        blobs(9, 3).reshape(9, -1) * 1e-30,
        np.stack([blobs(9, seed) for seed in range(5)], axis=-1),
    ],
    ids=["16-bit", "flat floats", "five channels"],
)
def test_other_kinds_of_store_can_be_browsed(tmp_path, stack):
    archive = streampca.open(tmp_path / "s.zarr", create=True)
    archive.index(stack, 3)
    with serving(archive) as client:
        image = client.get("/api/scatter").json()["points"][4]
        found = client.post("/api/match", params={"stored": image["id"]}).json()["matches"][0]
        assert (found["name"], found["distance"]) == (image["name"], 0)
        for url in (f"/api/images/{image['id']}/thumbnail", "/api/model/components/1"):
            assert np.ptp(decoded(client.get(url).content)) > 100


def test_a_page_or_a_patch_that_is_not_there_names_the_cause(client, images):
    stored = client.get("/api/images").json()["images"][0]["id"]
    for options, files, cause in (
        ({"page": 1}, upload(images[0]), "only 1 page."),
        ({"x": 1}, upload(images[0]), "holds whole pictures"),
        ({"page": 0, "stored": stored}, None, "Drop them"),
    ):
        reply = client.post("/api/match", params=options, files=files)
        assert (reply.status_code, cause in reply.json()["detail"]) == (422, True)


def test_the_list_to_discard_is_only_for_the_groups_that_were_seen(client, paths):
    version = surveyed(client, "/api/duplicates")["version"]

    def discard(version, keepers):
        return client.post(
            "/api/duplicates/discard", params={"version": version}, json={"keepers": keepers}
        )

    assert discard(version, []).text == f"{paths[7]}\n"
    assert discard(version, [paths[7]]).text == f"{paths[3]}\n"
    assert discard(version, [paths[3], paths[7]]).text == ""
    for number in range(20):  # Lists do not push out the groups that they are for.
        assert discard(version, [f"gone-{number}"]).text == f"{paths[7]}\n"
    assert discard(version - 1, []).status_code == 409


def test_an_id_keeps_to_its_own_copy_through_a_compaction(tmp_path):
    np.save(source := tmp_path / "a.npy", blobs(3, 1)[[0, 1, 2, 2, 2, 2]])
    (archive := streampca.Archive(tmp_path / "s")).ingest(source)
    before = ids.described(archive.snapshot(), range(2, 6))
    archive.remove([f"{source}#0", f"{source}#1"])
    archive.compact(grace_s=0)
    assert [ids.position_of(archive.snapshot(), one["id"]) for one in before] == [0, 1, 2, 3]


def test_only_a_copy_of_a_stored_keeper_is_discardable(archive, paths):
    keeper, copy, other = paths[3], paths[7], paths[8]
    assert archive.discardable([[keeper, copy, other, "gone.png"]]) == [copy]
    for groups in (
        [[keeper, keeper]],
        [[keeper, copy], [copy, keeper]],
        [["gone.png", keeper, copy]],
        [[keeper.rpartition("/")[0], keeper, copy]],
        [],
    ):
        assert archive.discardable(groups) == []
