import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pytest
from moto.server import ThreadedMotoServer

import streampca
from streampca.errors import InputError, StreamPCAError
from streampca.io import failures
from streampca.sources import Labels, Listing, folders, read
from tests.sources.helpers import encoded, noise, put, read_rows, take
from tests.sources.test_arrays import RECIPE, STACK, save
from tests.sources.test_containers import pack


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    root = tmp_path_factory.mktemp("remote") / "set"
    for number, name in enumerate(["a-b.png", "a/1 é.png", "a/2.png", "b.png", "c.png"]):
        put(root / name, STACK[number])
    put(root / "labels.csv", b"b.png,bee\n")
    for kind in ("npy", "h5", "npz", "zarr-3", "idx.gz"):
        save(kind, root, STACK[:7])
    for name in ("s.tar", "s.zip"):
        pack(root / name, {"k/1.png": encoded(STACK[9])})
    return root


@pytest.fixture(scope="module")
def s3(tree):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    options = {"endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}"}
    fs = fsspec.filesystem("s3", **options)
    fs.mkdir("pictures")
    fs.put(str(tree), "pictures/set", recursive=True)
    yield options
    server.stop()


class Handler(SimpleHTTPRequestHandler):
    """A plain web server, which ignores ranges. `server.hook` may answer instead."""

    def do_GET(self):
        if not self.server.hook(self):
            super().do_GET()

    def do_HEAD(self):
        if not self.server.hook(self):
            super().do_HEAD()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def web(tree):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tree.parent)) as server:
        server.hook, server.url = lambda _: False, f"http://127.0.0.1:{server.server_port}/set"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_s3_gives_what_the_disk_gives_a_page_at_a_time(tree, s3, monkeypatch):
    monkeypatch.setattr(folders, "PAGE_SIZE", 4)
    local, remote = take(tree), take("s3://pictures/set/", options=s3)
    assert remote.names == [name.replace(str(tree.parent), "s3://pictures") for name in local.names]
    assert (remote.labels, remote.skipped, remote.ignored) == (local.labels, {}, 1)
    assert np.array_equal(remote.pixels, local.pixels)


def test_s3_patterns_rows_labels_and_stamps(s3):
    walked = {part.name: part.stamp for part in Listing("s3://pictures/set", options=s3)}
    parts = list(Listing(["s3://pictures/set/*/*.png", "s3://pictures/set/b.png"], options=s3))
    assert [part.stamp for part in parts] == [walked[part.name] for part in parts]
    assert len({part.stamp for part in parts}) == 3
    for name in ("a.npy", "a.h5#g/x", "a.zarr"):
        assert np.array_equal(read_rows(f"s3://pictures/set/{name}", 2, 6, RECIPE, s3), STACK[2:6])
    assert Labels.load("s3://pictures/set/labels.csv", s3).get(parts[2].name) == "bee"
    with pytest.raises(InputError, match="does not exist"):
        Listing("s3://pictures/gone", options=s3)


def test_a_web_folder(tree, web):
    local, remote = take(tree), take(web.url + "/")
    assert not remote.skipped
    assert sorted(remote.labels) == sorted(local.labels)
    assert sorted(map(bytes, remote.pixels)) == sorted(map(bytes, local.pixels))


def test_no_secret_reaches_a_name_or_a_message(web):
    taken = take([f"{web.url}/{name}?token=hunter2" for name in ("b.png", "a.npy", "a.zarr")])
    assert taken.names[:2] == [f"{web.url}/b.png", f"{web.url}/a.npy#0"]
    assert len(taken.names) == 15
    parts = list(Listing(f"{web.url}/b.png?token=hunter2"))
    web.hook = lambda handler: handler.send_error(403) or True
    (skipped,) = read(parts, RECIPE)
    assert "403" in skipped.reason
    assert "hunter2" not in repr([taken.names, skipped])


def test_small_files_are_fetched_together(web):
    parts = list(Listing([f"{web.url}/{name}.png" for name in ("a-b", "b", "c")]))
    together = threading.Barrier(3, timeout=5)
    web.hook = lambda _: together.wait() < 0
    assert np.array_equal([rows.pixels[0] for rows in read(parts, RECIPE)], STACK[[0, 3, 4]])
    assert not together.broken


def test_a_download_that_fails_spoils_none_beside_it(web):
    parts = list(Listing([f"{web.url}/{name}" for name in ("a-b.png", "b.png", "s.zip", "c.png")]))
    web.hook = lambda handler: handler.path.endswith("/b.png") and not handler.send_error(404)
    first, skipped, *others = read(parts, RECIPE)
    assert (skipped.name, skipped.reason) == (f"{web.url}/b.png", "the file is missing")
    assert np.array_equal([rows.pixels[0] for rows in (first, *others)], STACK[[0, 9, 4]])


def test_a_hiccup_is_retried_and_an_outage_stops_the_job(web, monkeypatch):
    monkeypatch.setattr(failures, "_DELAYS_S", (0, 0))
    parts = list(Listing(f"{web.url}/b.png"))
    statuses = [503, 500]
    web.hook = lambda handler: statuses and not handler.send_error(statuses.pop())
    assert np.array_equal(next(read(parts, RECIPE)).pixels[0], STACK[3])
    statuses += [503] * 3
    with pytest.raises(InputError, match="Cannot reach"):
        list(read(parts, RECIPE))


def test_a_web_server_that_fails_is_not_taken_for_a_missing_file(web, monkeypatch):
    monkeypatch.setattr(failures, "_DELAYS_S", (0, 0))
    for status, cause in {
        404: "does not exist",
        403: "403",
        401: "401",
        503: "Cannot reach",
    }.items():
        web.hook = lambda handler, status=status: handler.send_error(status) or True
        with pytest.raises(InputError, match=cause):
            Listing(f"{web.url}/b.png")


def test_a_web_server_stops_the_job_only_by_refusing_credentials_that_were_given(web):
    parts = list(Listing(f"{web.url}/b.png"))
    web.hook = lambda handler: handler.send_error(401) or True
    assert "401" in next(read(parts, RECIPE)).reason
    with pytest.raises(StreamPCAError, match=r"credentials.*401"):
        list(read(parts, RECIPE, {"headers": {"Authorization": "Bearer old"}}))


def test_an_s3_store_answers_queries_from_the_web(s3, web):
    archive = streampca.Archive("s3://pictures/queried", storage_options=s3)
    archive.index("s3://pictures/set/a.npy", 2)
    for name, row in (("b.png", 3), ("a.zarr", 0)):
        best = archive.match(f"{web.url}/{name}", 1)[0].matches[0]
        assert (best.name, best.distance) == (f"s3://pictures/set/a.npy#{row}", 0)


def test_each_server_sees_only_its_own_secret(s3, gcs, web):
    seen = []
    web.hook = lambda handler: seen.append(handler.headers["X-Pass"])
    options = s3 | {"key": "dummy", "secret": "dummy", "token": "for-s3", "gs": gcs.options}
    options["headers"] = {"X-Pass": "for-web"}
    archive = streampca.Archive(f"{gcs.url}/store", storage_options=options, workers=1)
    sources = ["s3://pictures/set/a.zarr", f"{web.url}/a.zarr", f"{web.url}/b.png"]
    assert archive.ingest(sources).added == 15
    assert set(seen) == {"for-web"}
    assert gcs.proxy.headers
    assert not any("for-" in headers for headers in gcs.proxy.headers)


def test_a_secret_that_names_no_host_is_sent_to_neither_of_two(web, tmp_path):
    seen, secret = [], {"headers": {"X-Pass": "private"}}
    web.hook = lambda handler: seen.append(handler.headers["X-Pass"])
    sources = [f"{web.url}/b.png", f"{web.url}/c.png".replace("127.0.0.1", "localhost")]
    streampca.Archive(tmp_path / "s").ingest(STACK)
    for options in (secret, {"http": secret}):
        archive = streampca.Archive(tmp_path / "s", storage_options=options)
        for call in (archive.ingest, archive.duplicates):
            with pytest.raises(StreamPCAError, match="headers would go to both"):
                call(sources)
        with pytest.raises(StreamPCAError, match="headers would go to both"):
            archive.ingest(sources[0], labels=sources[1].replace("c.png", "labels.csv"))
    assert not seen


def test_any_fsspec_file_system():
    fs = fsspec.filesystem("memory")
    fs.pipe_file("/sources-test/k/a.png", encoded(noise(4, 4)))
    try:
        taken = take("memory://sources-test")
    finally:
        fs.rm("/sources-test", recursive=True)
    assert (taken.names, taken.labels) == (["memory://sources-test/k/a.png"], ["k"])
