import csv
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import streampca
from streampca.service import context, lanes, writer
from tests.service.support import MARKUP, blobs, decoded, png, serving, upload, wait_until

NEW = blobs(24, 5)


def nearest(client, pixels):
    return client.post("/api/match?n=1", files=upload(pixels)).json()["matches"][0]


def test_a_read_only_service_refuses_posts(client, archive):
    reply = client.post("/api/images", files=upload(NEW[0]))
    assert (reply.status_code, len(archive)) == (403, 120)
    assert "--writable" in reply.json()["detail"]


def test_a_post_is_durable_labelled_and_matched_at_once(own_archive):
    with serving(own_archive, writable=True) as client:
        reply = client.post("/api/images", params={"label": MARKUP}, files=upload(NEW[0])).json()
        (found,) = streampca.open(own_archive.store.name).match(NEW[0], 1)[0].matches
        assert (reply["added"], reply["names"]) == (1, [found.name])
        assert (found.label, found.distance) == (MARKUP, 0)
        assert nearest(client, NEW[0])["name"] == found.name


def test_a_posted_formula_stays_text_in_csv(own_archive, tmp_path):
    with serving(own_archive, writable=True) as client:
        client.post("/api/images", params={"label": "@SUM(A1)"}, files=upload(NEW[0]))
    own_archive.export(codes=tmp_path / "codes.csv", names=tmp_path / "names.csv")
    for name in ("codes.csv", "names.csv"):
        rows = csv.DictReader((tmp_path / name).read_text().splitlines())
        assert {row["label"] for row in rows} == {MARKUP, "'=1+1", "plain", "'@SUM(A1)"}


def test_a_post_never_replaces_another_image(own_archive, paths):
    with serving(own_archive, writable=True) as client:
        replies = [
            client.post("/api/images", files=upload(NEW[i], paths[0])).json() for i in (0, 1, 0)
        ]
    assert [(r["added"], r["unchanged"], r["replaced"]) for r in replies] == [
        (1, 0, 0),
        (1, 0, 0),
        (0, 1, 0),
    ]
    assert replies[0]["names"] == replies[2]["names"] != replies[1]["names"]
    assert len(own_archive) == 122
    assert re.fullmatch(r"upload/[0-9a-f]{20}/_i_000\.png", replies[0]["names"][0])
    assert own_archive.remove(replies[0]["names"]) == 1


def test_one_unreadable_file_refuses_the_whole_post(own_archive):
    files = [("image", ("a.png", png(NEW[0]))), ("image", ("b.png", png(NEW[1])[:60]))]
    with serving(own_archive, writable=True) as client:
        reply = client.post("/api/images", files=files)
    assert (reply.status_code, len(own_archive)) == (422, 120)
    assert "b.png" in reply.json()["detail"]


def test_posts_share_updates(own_archive, monkeypatch):
    monkeypatch.setattr(writer, "BATCH_S", 0.5)
    with serving(own_archive, writable=True) as client, ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda pixels: client.post("/api/images", files=upload(pixels)), NEW)
        assert [reply.json()["added"] for reply in replies] == [1] * len(NEW)
        wait_until(lambda: not own_archive.info().n_pending)
    assert own_archive.model.n_images == 144
    assert sum(version.command == "update" for version in own_archive.history()) < len(NEW) / 2


def test_a_restart_folds_in_what_was_left(own_archive, monkeypatch):
    monkeypatch.setattr(writer, "BATCH_S", 0.01)
    own_archive.ingest(NEW)
    with serving(own_archive, writable=True):
        wait_until(lambda: own_archive.model.n_images == 144)


def test_an_empty_store_says_so_and_takes_its_first_image(tmp_path):
    with serving(streampca.open(tmp_path / "s.zarr", create=True), writable=True) as client:
        assert client.get("/api/info").json()["n_images"] == 0
        assert client.post("/api/match", files=upload(NEW[0])).status_code == 409
        client.post("/api/images", files=upload(NEW[0]))
        assert nearest(client, NEW[0])["distance"] == 0
        assert client.post("/api/project", files=upload(NEW[0])).status_code == 409


def test_an_id_outlasts_a_compaction_and_never_comes_to_mean_other_pixels(
    own_archive, images, paths
):
    with serving(own_archive) as client:
        removed, moved = (nearest(client, images[i])["id"] for i in (20, 60))
        own_archive.remove(paths[20])
        assert client.get(f"/api/images/{removed}/thumbnail").status_code == 404
        assert paths[20] not in {p["name"] for p in client.get("/api/scatter").json()["points"]}
        own_archive.compact(grace_s=0)
        assert client.get(f"/api/images/{removed}/thumbnail").status_code == 404
        assert nearest(client, images[60])["id"] != moved
        shown = client.get(f"/api/images/{moved}/thumbnail")
        np.testing.assert_array_equal(decoded(shown.content), images[60])


def test_each_reply_is_right_for_its_own_commit(own_archive, images):
    query, done = blobs(1, 6)[0], threading.Event()
    other = streampca.open(own_archive.store.name)

    def ask(client):
        replies = []
        while not done.is_set():
            replies.append(client.post("/api/match?n=200", files=upload(query)).json())
        return [*replies, client.post("/api/match?n=200", files=upload(query)).json()]

    with serving(own_archive) as client, ThreadPoolExecutor(2) as pool:
        asking = [pool.submit(ask, client) for _ in range(2)]
        try:
            for batch in np.split(NEW, 3):
                other.index(batch)
            other.compact(grace_s=0)
        finally:
            done.set()
        replies = [reply for future in asking for reply in future.result()]
    squares = np.square(np.concatenate([images, NEW]) - query.astype(float)).sum(axis=(1, 2))
    counts = {version.version: version.summary["n_images"] for version in other.history()}
    assert counts[replies[-1]["version"]] == 144
    for reply in replies:
        expected = sorted(squares[: counts[reply["version"]]])
        assert [match["distance"] for match in reply["matches"]] == expected


def test_earlier_commits_leave_the_cache(own_archive, monkeypatch):
    monkeypatch.setattr(context, "_LEAST_CACHE_BYTES", 0)
    other, bases = streampca.open(own_archive.store.name), []
    with serving(own_archive) as client:
        for pixels in NEW[:6]:
            other.index(pixels[None])
            assert client.post("/api/project", files=upload(pixels)).status_code == 200
            bases.append(other.snapshot().commit.model.basis.path)
    held = [own_archive.store.cache.get(path) is not None for path in bases]
    assert (held[0], held[-1]) == (False, True)


def test_a_long_survey_answers_202_and_then_follows_the_store(own_archive, images, monkeypatch):
    released, find = threading.Event(), streampca.Archive.duplicates

    def held(*arguments, **options):
        released.wait(30)
        return find(*arguments, **options)

    monkeypatch.setattr(streampca.Archive, "duplicates", held)
    monkeypatch.setattr(lanes, "PATIENCE_S", 0)
    with serving(own_archive) as client:

        def n_groups():
            return client.get("/api/duplicates").json().get("n_groups")

        assert client.get("/api/duplicates").status_code == 202
        released.set()
        wait_until(lambda: n_groups() == 1)
        own_archive.ingest(images[50:51])
        wait_until(lambda: n_groups() == 2)


def test_codes_are_not_answered_from_once_a_linked_array_has_changed(tmp_path, images):
    np.save(path := tmp_path / "linked.npy", images)
    archive = streampca.open(tmp_path / "s.zarr", create=True)
    archive.index(path, 4, link=True)
    np.save(path, images[:0:-1])
    with serving(archive) as client:
        refused = [client.get(f"/api/{route}") for route in ("scatter", "outliers", "duplicates")]
        refused.append(client.post("/api/match?space=subspace", files=upload(NEW[0])))
        assert [(r.status_code, "linked array" in r.text) for r in refused] == [(503, True)] * 4
        assert client.post("/api/project", files=upload(NEW[0])).status_code == 200


def test_a_store_that_is_gone_is_503(own_archive):
    with serving(own_archive) as client:
        shutil.rmtree(own_archive.store.name)
        health = client.get("/health")
        assert (health.status_code, client.get("/api/info").status_code) == (503, 503)
        assert own_archive.store.name not in health.text
