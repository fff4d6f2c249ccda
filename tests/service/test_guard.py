import asyncio
import http.client
import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx
import numpy as np
import pytest

from streampca.errors import InputError, MissingExtraError
from streampca.service import Limits, bodies, create_app, listening
from streampca.service.lanes import Lane
from streampca.service.limits import RefusedError
from tests.service.support import blobs, serving, upload

QUERY = blobs(1, 9)[0]
BEARER = {"Authorization": "Bearer sesame"}
MULTIPART = {"Content-Type": "multipart/form-data; boundary=b"}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000"}, 200),
        ({"Host": "[::1]:9000"}, 200),
        ({"Host": "LOCALHOST:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "127.0.0.1.other.example"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Host": "other.example", "Origin": "http://other.example"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9001"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_host_and_origin(client, headers, status):
    read = client.get("/api/info", headers=headers)
    asked = client.post("/api/match", files=upload(QUERY), headers=headers)
    assert (read.status_code, asked.status_code) == (status, status)
    assert "access-control-allow-origin" not in read.headers


def test_a_link_from_another_site_opens_the_page_but_cannot_frame_it(client):
    reply = client.get("/", headers={"Sec-Fetch-Site": "cross-site"})
    assert reply.status_code == 200
    assert "frame-ancestors 'none'" in reply.headers["content-security-policy"]
    assert [client.get(url).status_code for url in ("/docs", "/redoc")] == [404, 404]


def test_the_token_guards_every_route_of_the_api(archive, monkeypatch):
    monkeypatch.setenv("STREAMPCA_TOKEN", "sesame")
    with serving(archive, allow_hosts=["images.example"]) as client:
        schema = client.get("/openapi.json", headers=BEARER).json()
        assert schema["security"] == [{"token": []}]
        for path, methods in schema["paths"].items():
            for method in methods:
                reply = client.request(method, path, headers={"Authorization": "Bearer sesam"})
                assert reply.status_code == (200 if path == "/health" else 401)
        hosts = ("images.example:8000", "192.0.2.1", "other.example")
        replies = [client.get("/api/info", headers=BEARER | {"Host": host}) for host in hosts]
        assert [reply.status_code for reply in replies] == [200, 200, 403]


def test_other_hosts_need_a_token(archive):
    with pytest.raises(InputError, match="needs a token"):
        archive.serve("0.0.0.0", 0)
    with pytest.raises(InputError, match="needs a token"):
        create_app(archive, allow_hosts=["images.example"])


def test_an_app_that_its_server_exposes_still_needs_a_token(archive):
    async def status(base_url):  # In process: the transport only tells the app this address.
        transport = httpx.ASGITransport(create_app(archive))
        async with httpx.AsyncClient(transport=transport, base_url=base_url) as client:
            return (await client.get("/api/info", headers={"Host": "localhost"})).status_code

    assert asyncio.run(status("http://127.0.0.1:8000")) == 200
    assert asyncio.run(status("http://192.0.2.1:8000")) == 403


def test_a_path_in_a_request_is_never_opened(client, paths):
    for request in (
        {"files": {"image": (None, paths[0])}},
        {"files": {"image": (paths[0], paths[0].encode())}},
        {"files": {"image": (paths[0], b"")}},
        {"params": {"stored": paths[0]}},
        {"params": {"image": paths[0]}},
    ):
        assert client.post("/api/match", **request).status_code == 422


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("/api/match?n=1001", "1000"),
        ("/api/match?n=0", "query.n"),
        ("/api/match?metric=near", "cosine"),
        ("/api/reconstruct?k=11", "10 components"),
        ("/api/classify?reject=nan", "reject"),
        ("/api/locate?scales=3:1", "0.5:2"),
    ],
)
def test_bad_options_name_their_cause(client, url, cause):
    reply = client.post(url, files=upload(QUERY))
    assert reply.status_code == 422
    assert cause in reply.json()["detail"]


def begun(client, n_bytes):
    """A connection whose request has sent its headers and no body."""
    connection = http.client.HTTPConnection("127.0.0.1", client.base_url.port, timeout=30)
    headers = MULTIPART | {"Content-Length": str(n_bytes), "Expect": "100-continue"}
    connection.request("POST", "/api/match", None, headers)
    return connection


def test_limits_of_bytes_and_pixels(archive):
    with serving(archive, limits=Limits(upload_bytes=5000, n_pixels=10_000)) as client:
        connection = begun(client, 5001)
        reply = connection.getresponse()
        assert (reply.status, b"5,000 bytes" in reply.read()) == (413, True)
        connection.close()
        head = b'--b\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
        unsized = client.post("/api/match", content=iter([head, bytes(6000)]), headers=MULTIPART)
        assert unsized.status_code == 413
        for url in ("/api/match", "/api/locate"):
            fits, over = (np.zeros((100, width), np.uint8) for width in (100, 101))
            assert client.post(url, files=upload(fits)).status_code == 200
            assert client.post(url, files=upload(over)).status_code == 413


def test_trickling_uploads_give_way_and_stalled_ones_end(archive, monkeypatch):
    with serving(archive) as client:
        held = [begun(client, 100) for _ in range(Limits().n_requests)]
        for connection in held:  # The server asks for the body once it has admitted the request.
            assert connection.sock.recv(1000).startswith(b"HTTP/1.1 100")
        monkeypatch.setattr(bodies, "SLOW_BYTES_PER_S", 0)  # As if they were all fast.
        refused = client.get("/api/info")
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        assert client.get("/health").status_code == 200
        monkeypatch.undo()
        time.sleep(0.1)  # Until their head start has worn off.
        assert client.post("/api/match", files=upload(QUERY)).status_code == 200
        assert b"slowest upload" in held[0].getresponse().read()
        monkeypatch.setattr(bodies, "STALL_S", 0.05)
        for connection in held[1:]:
            connection.send(b"-")
        assert {connection.getresponse().status for connection in held[1:]} == {408}
        for connection in held:
            connection.close()


def test_a_full_lane_refuses_and_then_recovers():
    lane, go = Lane("scenes", 1, 2), threading.Event()

    async def run():
        held = [asyncio.ensure_future(lane.run(go.wait)) for _ in range(2)]
        await asyncio.sleep(0)
        try:
            with pytest.raises(RefusedError, match="2 scenes"):
                await lane.run(int)
        finally:
            go.set()
        await asyncio.gather(*held)
        return await lane.run(lambda: "done")

    assert asyncio.run(run()) == "done"
    lane.close()


def test_a_taken_port_and_a_missing_extra_are_named(client, archive, monkeypatch):
    with pytest.raises(InputError, match=f"port {client.base_url.port}: Address already in use"):
        archive.serve(port=client.base_url.port)
    monkeypatch.setitem(sys.modules, "fastapi", None)
    with pytest.raises(MissingExtraError, match=r"streampca\[serve\]"):
        create_app(archive)


def test_the_command_serves_keeps_its_token_quiet_and_stops(archive):
    command = [Path(sys.executable).with_name("streampca"), "serve", archive.store.name]
    with subprocess.Popen(
        [*command, "--port", "0", "--json", "--max-upload", "2MB"],
        env=os.environ | {"STREAMPCA_TOKEN": "sesame"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            info = httpx.get(f"{url}api/info", headers=BEARER, trust_env=False, timeout=30).json()
        finally:
            process.send_signal(signal.SIGINT)
        printed = "".join(process.communicate(timeout=30))
    assert (info["n_images"], info["limits"]["upload_bytes"]) == (120, 2_000_000)
    assert (process.returncode, url in printed, "sesame" in printed) == (0, True, False)


def test_one_allowed_host_may_be_given_as_a_string(archive, monkeypatch):
    apps = []
    monkeypatch.setattr(listening, "run", lambda app, *_: apps.append(app))
    archive.serve(port=0, token="sesame", allow_hosts="images.example")

    async def status(host):  # In process: the transport only tells the app this name.
        transport = httpx.ASGITransport(apps[0])
        async with httpx.AsyncClient(transport=transport, base_url=f"http://{host}") as client:
            return (await client.get("/api/info", headers=BEARER)).status_code

    assert [asyncio.run(status(host)) for host in ("images.example", "e")] == [200, 403]
