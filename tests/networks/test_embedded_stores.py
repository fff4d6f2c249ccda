"""A store of embeddings, through every command. A small function stands for the network."""

import contextlib
import json
import os
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from click.testing import CliRunner
from PIL import Image, ImageOps

import streampca
from streampca.errors import InputError, NetworkError
from streampca.ingest import run
from streampca.networks.function import Function
from streampca.networks.pretrained import Pretrained
from streampca_cli.main import cli
from tests import oracles
from tests.networks.small import (
    N_VALUES,
    Counting,
    assert_holds,
    encoded,
    network,
    other_network,
    vectors_of,
    write_photos,
)
from tests.oracles import crops
from tests.service.support import serving

NEW = crops(5, 30, 44, seed=9)


def squared_distances(queries, stored):
    return np.square(queries[:, None].astype(float) - stored).sum(axis=2)


def test_the_model_is_of_the_originals_embeddings_and_the_pixels_are_as_ever(
    archive, photos, tmp_path
):
    assert_holds(archive, vectors_of(photos))
    oracles.assert_contract(archive.model, oracles.spectrum(vectors_of(photos)))
    plain = streampca.Archive(tmp_path / "plain.zarr")
    plain.ingest(photos, size=8)
    np.testing.assert_array_equal(archive.images, plain.images)
    info = archive.info()
    assert (info.embed, info.n_embedding_values, info.shape) == ("network", N_VALUES, (8, 8, 3))
    (segment,) = archive.snapshot().segments
    by_zarr = zarr.open_group(archive.store.name, mode="r")[segment.embeddings.path][:]
    np.testing.assert_array_equal(by_zarr, archive.embeddings)


@pytest.mark.parametrize("given_as", ["pictures", "embeddings"])
def test_matches_and_codes_are_those_of_brute_force(archive, photos, given_as):
    asked, expected = vectors_of(NEW), squared_distances(vectors_of(NEW), vectors_of(photos))
    queries = NEW if given_as == "pictures" else asked
    for found, distances in zip(archive.match(queries, 7), expected, strict=True):
        nearest = np.argsort(distances)[:7]
        assert [one.name for one in found.matches] == [photos[at] for at in nearest]
        np.testing.assert_allclose([m.distance for m in found.matches], distances[nearest], 1e-5)
        assert found.matches[0].rms == pytest.approx(np.sqrt(distances.min() / N_VALUES), 1e-5)
    codes = (asked - archive.model.mean) @ archive.model.components.T
    np.testing.assert_allclose([one.code for one in archive.project(queries)], codes, atol=1e-5)
    labels = [Path(photos[at]).parent.name for at in expected.argmin(axis=1)]
    assert [verdict.label for verdict in archive.classify(queries)] == labels


def test_a_stored_image_is_its_own_match_however_the_network_rounds(tmp_path, photos):
    rng = np.random.default_rng(0)

    def rounding(pictures):
        return network(pictures) + rng.normal(0, 0.003, (len(pictures), N_VALUES))

    pixels = np.array(Image.open(photos[0]))
    pixels[0, 0] ^= 1  # Its embedding differs from the first photo's by far less than the rounding.
    Image.fromarray(pixels).save(twin := str(tmp_path / "twin.png"))
    archive = streampca.Archive(tmp_path / "s.zarr", embed=rounding)
    archive.index([*photos, twin], 6, size=8)
    found = [one.matches[0] for one in archive.match([photos[0], twin] * 10)]
    assert [(one.name, one.distance) for one in found] == [(photos[0], 0), (twin, 0)] * 10


def test_what_is_stored_is_never_embedded_again(tmp_path, photos):
    archive = streampca.Archive(tmp_path / "s.zarr", embed=(counting := Counting()))
    archive.index(tmp_path / "photos", 6, size=8)
    counting.most = counting.n_pictures
    os.utime(photos[0], (1, 1))
    shutil.copy(photos[1], tmp_path / "photos/b/copy.png")
    assert archive.index(tmp_path / "photos").ingested.added == 1
    assert_holds(archive, vectors_of([*photos, photos[1]]))
    os.remove(photos[2])
    unaided = streampca.open(archive.store.name)
    assert [one.matches[0].name for one in unaided.match(photos[:3])] == photos[:3]
    with pytest.raises(NetworkError, match="function Counting, which a store cannot keep"):
        unaided.match(NEW)


def test_a_change_that_the_stored_pixels_do_not_show_is_embedded(tmp_path, photos):
    archive, other = (streampca.Archive(tmp_path / name, embed=network) for name in "ab")
    for one in (archive, other):
        one.index(photos, 6, color="gray")
    Image.open(photos[3]).convert("L").save(photos[3])
    os.utime(photos[4], (1, 1))
    done = other.index(photos).ingested
    assert (done.replaced, done.unchanged) == (1, 39)
    assert archive.merge(other).replaced == 1
    for one in (archive, other):
        assert_holds(one, vectors_of(photos))


def test_float_pixels_and_embeddings_are_screened_apart(tmp_path):
    images = crops(60, 8, 8).astype(np.float32)
    archive = streampca.Archive(tmp_path / "s.zarr", embed=network)
    archive.ingest(images)
    for space in ("pixels", "full") * 3:
        found = archive.match(images, 1, space=space)
        assert [one.matches[0].distance for one in found] == [0] * 60


def test_another_network_is_refused_everywhere(archive, photos, tmp_path):
    name, version = archive.store.name, archive.info().version
    refusal = "embedded by the function network, and not by the function other_network"
    with pytest.raises(NetworkError, match=refusal):
        streampca.open(name, embed=other_network).match(photos[0])
    with pytest.raises(NetworkError, match=refusal):
        archive.ingest(NEW, embed=other_network)
    other_network.__name__, own = "network", other_network.__name__
    try:
        with pytest.raises(NetworkError, match="now gives other vectors"):
            archive.index(embed=other_network)
    finally:
        other_network.__name__ = own
    for embed, word in ((other_network, "the function other_network"), (None, "none")):
        other = streampca.Archive(tmp_path / f"{word}.zarr")
        other.ingest(NEW, size=8, embed=embed)
        with pytest.raises(InputError, match=f"from the function network against {word}"):
            archive.merge(other)
    with pytest.raises(InputError, match="has no embeddings"):
        streampca.open(other.store.name, embed=network).match(NEW)
    assert archive.info().version == version
    assert archive.match(NEW)  # A refusal leaves the handle its own network.


def test_updates_merges_moves_and_compaction_keep_each_image_its_embedding(
    archive, photos, tmp_path
):
    more = write_photos(tmp_path / "z", 30, seed=1)
    for path in more[:6]:  # Small segments, which are joined.
        archive.index(path)
    other = streampca.Archive(tmp_path / "other.zarr", embed=lambda pictures: network(pictures))
    other.index(more[6:], 6, size=8)
    archive.merge(other)
    archive.remove(photos[3:9])
    archive.ingest(labels={photos[0]: "first"})
    archive.compact(grace_s=0)
    kept = vectors_of(photos[:3] + photos[9:] + more)
    archive.move(tmp_path / "z", tmp_path / "zz")
    assert_holds(archive, kept)
    oracles.assert_contract(archive.model, oracles.spectrum(kept))
    nearest = [one.matches[0].distance for one in archive.match(NEW)]
    np.testing.assert_allclose(nearest, squared_distances(vectors_of(NEW), kept).min(axis=1), 1e-5)


@pytest.mark.parametrize(
    ("field", "n_lost"), [("embeddings", 1), ("embedding_digests", 0), ("images", 1)]
)
def test_damage_is_found_and_costs_only_the_images_that_it_hit(archive, photos, field, n_lost):
    chunk = Path(archive.store.name, getattr(archive.snapshot().segments[0], field).key(0))
    chunk.write_bytes(b"\xa5\x5a" + chunk.read_bytes()[2:])
    assert [problem.path for problem in archive.verify().problems] == [
        str(chunk.relative_to(archive.store.name))
    ]
    assert archive.verify(repair=True).lost == photos[:n_lost]
    assert_holds(archive, vectors_of(photos[n_lost:]))


def test_copies_locating_and_the_pixel_space_need_no_network(archive, photos, tmp_path):
    shutil.copy(photos[5], copy := str(tmp_path / "photos/b/copy.png"))
    archive.index(tmp_path / "photos")
    plain = streampca.Archive(tmp_path / "plain.zarr")
    plain.index([*photos, copy], 6, size=8)
    unaided = streampca.open(archive.store.name)
    for ask in (
        lambda a: a.match(NEW, space="pixels"),
        lambda a: a.duplicates(),
        lambda a: a.duplicates(threshold=1),
        lambda a: a.duplicates([photos[5], NEW]),
        lambda a: a.locate(NEW[:1]),
    ):
        assert (
            [one.to_json() for one in ask(unaided)] == [one.to_json() for one in ask(plain)] != []
        )
    unaided.duplicates(discard=tmp_path / "own.txt")
    assert (tmp_path / "own.txt").read_text().split() in ([copy], [photos[5]])


def test_evaluation_outliers_and_pictures(archive, photos, tmp_path):
    odd = np.indices((36, 48, 3))[1].astype(np.uint8) % 2 * 255  # At 8x8 it is plain grey.
    Image.fromarray(odd).save(path := str(tmp_path / "photos/b/odd.png"))
    archive.index(tmp_path / "photos")
    assert archive.outliers(3, by="distance", sheet=tmp_path / "odd.png")[0].name == path
    assert archive.outliers(3)[0].name == path
    archive.outliers(by="label")
    whole, *_ = archive.evaluate(photos)
    assert (whole.space, whole.accuracy, whole.n_in_archive) == ("full", 1, 40)
    assert archive.classify(photos[0], method="subspace", k=15)[0].label == "a"
    archive.match(photos[0], sheet=tmp_path / "hits.png")
    archive.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Component 1" in page
    assert "Reconstructions" not in page
    assert "by the function network" in archive._repr_html_()


def test_exports(archive, photos, tmp_path):
    model, codes = archive.model, archive.model.project(vectors_of(photos))
    files = {name: tmp_path / f"{name}.npy" for name in ("components", "codes")}
    archive.export(tmp_path / "m.npz", **files)
    np.testing.assert_array_equal(np.load(files["components"]), model.components)
    np.testing.assert_allclose(np.load(files["codes"]), codes, atol=1e-5)
    loaded = streampca.load_model(tmp_path / "m.npz", embed=network)
    np.testing.assert_allclose(loaded.project(photos), codes, atol=1e-5)
    np.testing.assert_allclose(loaded.project(vectors_of(photos)[3]), codes[3], atol=1e-5)
    with pytest.raises(NetworkError, match="not by the function other_network"):
        streampca.load_model(tmp_path / "m.npz", embed=other_network).project(photos)
    data = archive.to_xarray()
    assert data.images.shape == (40, 8, 8, 3)
    rebuilt = (data.embeddings - data["mean"]).dot(data.components, dim="feature")
    np.testing.assert_allclose(rebuilt, data.codes, atol=1e-5)


def test_a_model_file_holds_only_the_last_name_of_a_networks_folder(tmp_path, photos, monkeypatch):
    class InFolder(Function):
        @property
        def embedding(self):
            return replace(super().embedding, model=str(folder), digest="0" * 64)

    def shared(name, *_):
        assert name == str(folder)  # Any other would be looked for on the hub.
        return InFolder(network)

    (folder := tmp_path / "private" / "net").mkdir(parents=True)
    monkeypatch.setattr(Pretrained, "shared", shared)
    archive = streampca.open(tmp_path / "s.zarr", create=True)
    archive.index(tmp_path / "photos", 2, embed=folder)
    archive.export(path := tmp_path / "model.npz")
    assert "private" not in np.load(path)["metadata"].item()
    query = next(archive.catalogue()).name
    with pytest.raises(NetworkError, match=r"by net .* --embed FOLDER"):
        streampca.load_model(path).project(query)
    codes = streampca.load_model(path, embed=folder).project(query)
    np.testing.assert_allclose(codes[0], archive.project(query)[0].code, atol=1e-5)


def test_what_has_no_meaning_says_so(archive, photos, tmp_path):
    for arguments in ((), (photos[0],), (None, tmp_path / "all.npy"), (None, tmp_path / "folder")):
        with pytest.raises(InputError, match="no picture can be made"):
            archive.reconstruct(*arguments)
    for option in ({"transform": "log"}, {"standardize": True}, {"mask": np.ones((8, 8))}):
        with pytest.raises(InputError, match="prepares pixels"):
            archive.fit(**option)
        with pytest.raises(InputError, match="prepares pixels"):
            streampca.Archive(tmp_path / "new.zarr").index(photos, embed=network, **option)
    with pytest.raises(InputError, match="flat rows"):
        streampca.Archive(tmp_path / "new.zarr").ingest(np.eye(50), embed=network)
    assert sorted(os.listdir(tmp_path)) == ["photos", "s.zarr"]
    assert archive.fit("auto", center=False, transform="none").mean.max() == 0


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda pictures: np.ones(len(pictures)), "one row of numbers for each"),
        (lambda pictures: np.ones((1, 3)), "one row of numbers for each"),
        (lambda pictures: [["a"]] * len(pictures), "not an array of numbers"),
        (lambda pictures: np.full((len(pictures), 3), np.nan), "NaN"),
        (lambda pictures: np.ones((len(pictures), pictures[0].width)), "as many for any picture"),
    ],
)
def test_a_function_that_gives_no_vectors_stores_nothing(tmp_path, function, cause):
    archive = streampca.Archive(tmp_path / "s.zarr")
    with pytest.raises(NetworkError, match=cause):
        archive.ingest(NEW, embed=function)
    assert not archive.store.exists() or not len(archive)


def test_the_network_sees_each_kind_of_source_upright_and_whole(tmp_path):
    photo, folder = crops(1, 150, 200)[0], tmp_path / "in"
    folder.mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    (folder / "0.jpg").write_bytes(encoded(photo, "JPEG", exif=exif))  # It is drafted for 8x8.
    (folder / "1.jpg").write_bytes(encoded(photo[:12, :12], "JPEG"))
    (folder / "2.png").write_bytes(encoded(photo[..., 0]))
    (folder / "3.png").write_bytes(encoded(photo[:8, :8]))
    pictures = [ImageOps.exif_transpose(Image.open(path)) for path in sorted(folder.iterdir())]
    tifffile.imwrite(folder / "4.tif", NEW, photometric="rgb")
    np.save(folder / "5.npy", NEW[:2])
    with tarfile.open(folder / "6.tar", "w") as tar:
        tar.add(folder / "0.jpg", "x.jpg")
    archive, plain = (streampca.Archive(tmp_path / name) for name in ("s.zarr", "plain.zarr"))
    archive.ingest(folder, size=8, embed=network)
    expected = vectors_of([*map(np.asarray, pictures), *NEW, *NEW[:2], np.asarray(pictures[0])])
    assert_holds(archive, expected)
    plain.ingest(folder, size=8)
    np.testing.assert_array_equal(archive.images, plain.images)
    assert archive.match(f"{folder}/4.tif#3")[0].matches[0].name == f"{folder}/4.tif#3"


def test_patches_links_deep_values_and_gaps(tmp_path):
    patches = streampca.Archive(tmp_path / "patches.zarr", embed=network)
    patches.ingest(NEW[:1], patches=(22, 30))
    assert_holds(patches, vectors_of([NEW[0, :, :22], NEW[0, :, 22:]]))
    np.save(tmp_path / "stack.npy", NEW)
    linked = streampca.Archive(tmp_path / "linked.zarr", embed=network)
    linked.index(tmp_path / "stack.npy", 2, link=True)
    assert_holds(linked, vectors_of(NEW))
    levels = np.where(NEW[..., 0] > np.median(NEW[..., 0]), 255, 0).astype(np.uint8)
    kelvin = 270 + levels.astype(np.float32) / 10
    kelvin[4, 0, 0] = np.nan
    deep = streampca.Archive(tmp_path / "deep.zarr", embed=network)
    (skipped,) = deep.ingest(kelvin).skipped
    assert "missing pixels, which a network cannot take" in skipped.reason
    shown = [one if one.min() < one.max() else np.full_like(one, 128) for one in levels[:4]]
    assert_holds(deep, vectors_of(shown))


def test_an_interrupted_ingest_keeps_its_work_and_counts_each_image_once(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "COMMIT_EVERY_S", 0)
    photos, steps = write_photos(tmp_path / "photos", 80), []
    options = {"workers": 1, "progress": lambda *_: contextlib.nullcontext(steps.append)}
    archive = streampca.Archive(tmp_path / "s.zarr", **options)
    with pytest.raises(KeyboardInterrupt):
        archive.ingest(photos, size=8, embed=Counting(44))
    n_kept, steps[:] = len(archive), []
    assert 30 <= n_kept < 80
    assert archive.ingest(photos, embed=(counting := Counting())).added == 80 - n_kept
    assert counting.n_pictures - 4 == sum(steps) == 80 - n_kept  # Four are the probes.
    assert_holds(archive, vectors_of(photos))


def test_on_a_cluster_and_an_object_store(cluster, s3, photos):
    options = {"scheduler": cluster.scheduler_address, "storage_options": s3.options}
    with streampca.Archive(f"{s3.url}/s.zarr", **options) as archive:
        archive.ingest(photos[:20], size=8)
        archive.index(k=4, embed=network)
        archive.index(photos[20:])
        assert_holds(archive, vectors_of(photos))
        expected = squared_distances(vectors_of(NEW), vectors_of(photos)).argmin(axis=1)
        assert [one.matches[0].name for one in archive.match(NEW)] == [photos[i] for i in expected]


def test_the_service(archive, photos):
    upload = {"image": ("new.png", encoded(NEW[0]))}
    nearest = squared_distances(vectors_of(NEW[:1]), vectors_of(photos))[0]
    with serving(archive, writable=True) as client:
        (first, *_) = client.post("/api/match", files=upload).json()["matches"]
        assert first["name"] == photos[nearest.argmin()]
        assert first["distance"] == pytest.approx(nearest.min(), 1e-5)
        stored = {"stored": first["id"]}
        for more in ({}, {"space": "pixels"}):
            (own, *_) = client.post("/api/match", params=stored | more).json()["matches"]
            assert (own["id"], own["distance"]) == (first["id"], 0)
        others = client.post("/api/match", params=stored | {"others": True}).json()["matches"]
        assert first["id"] not in [one["id"] for one in others]
        code = client.post("/api/project", files=upload).json()["code"]
        np.testing.assert_allclose(code, archive.model.project(vectors_of(NEW[:1]))[0], atol=1e-5)
        scores = archive.model.project(vectors_of(photos))[:, 0]
        ends = client.get("/api/model/ends").json()["components"][0]
        names = [one["name"] for one in ends["lowest"] + ends["highest"]]
        assert names == [photos[at] for at in np.delete(scores.argsort(), np.s_[6:-6])]
        for path in ("scatter", "model", "model/curve", f"images/{first['id']}/thumbnail"):
            assert client.get(f"/api/{path}").status_code == 200
        for reply in (
            client.get("/api/model/mean"),
            client.get("/api/model/components/1"),
            client.post("/api/synthesize", json={"code": [1]}),
            client.post("/api/reconstruct", files=upload),
        ):
            assert reply.status_code == 422
            assert "no picture can be made" in reply.json()["detail"]
        (name,) = client.post("/api/images", files=upload).json()["names"]
        (own, *_) = client.post("/api/match", files=upload).json()["matches"]
        assert (own["name"], own["distance"]) == (name, 0)


def test_the_command_line(archive, photos, tmp_path):
    def run(*words):
        return CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)

    found = json.loads(run("match", archive.store.name, photos[3], "--json").stdout)
    assert found["matches"][0]["name"] == photos[3]
    assert "embedded in 24 values by the function network" in run("info", archive.store.name).stdout
    refused = run("index", tmp_path / "new.zarr", photos[0], "--embed", tmp_path / "nothing")
    assert "There is no model at" in refused.stderr
    refused = run("index", tmp_path / "new.zarr", photos[0], "--embed", tmp_path / "photos")
    assert "has no config.json" in refused.stderr
    assert not (tmp_path / "new.zarr").exists()
