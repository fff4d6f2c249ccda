"""An S3 server on loopback, and a proxy in front of it that delays, fails and counts requests."""

import contextlib
import http.client
import json
import logging
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

HOST = "127.0.0.1"
SECRET = "s3cr3t-Zq81xWv"
ROOT = Path(__file__).parents[2]


def _serve():
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    app, lock = create_backend_app("s3"), threading.Lock()

    def one_at_a_time(environ, start_response):
        # moto tests a PUT's condition and then writes, with no lock between. S3 does both at once.
        with lock:
            return list(app(environ, start_response))

    server = make_server(HOST, 0, one_at_a_time, threaded=True)
    server.socket.listen(1024)
    serve(server)


def serve(server):
    """The child's half of `server_process`."""
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_address[1], flush=True)
    sys.stdin.read()  # Until the parent goes, however it goes.


@contextlib.contextmanager
def server_process(module):
    """Runs a module that calls `serve`, and gives its port."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", module], cwd=ROOT, **pipes) as process:
        try:
            yield int(process.stdout.readline())
        finally:
            process.kill()


class Exchange(NamedTuple):
    method: str
    path: str
    began_s: float
    ended_s: float
    n_bytes: int


def round_trips(exchanges):
    """The longest chain of requests, each of which began after the one before had ended."""
    count, free_s = 0, 0.0
    for exchange in sorted(exchanges, key=lambda one: one.ended_s):
        if exchange.began_s >= free_s:
            count, free_s = count + 1, exchange.ended_s
    return count


_ERRORS = {
    "500": (500, "InternalError"),
    "503": (503, "SlowDown"),
    "403": (403, "AccessDenied"),
    "409": (409, "ConditionalRequestConflict"),
    "401": (401, "Unauthorized"),
    "expired": (400, "ExpiredToken"),
    "unknown key": (403, "InvalidAccessKeyId"),
}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def relay(self):
        proxy, began_s = self.server, time.monotonic()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = proxy.fault(self.command, self.path)
        proxy.headers.append(str(self.headers))
        time.sleep(proxy.delay_s)
        if fault in _ERRORS:
            return self._error(*_ERRORS[fault])
        if fault == "silence":
            self.close_connection = True
            return self.rfile.read(1)  # Until the client gives up.
        dropped = ("expect", "if-none-match") if fault == "unconditional" else ("expect",)
        headers = {k: v for k, v in self.headers.items() if k.lower() not in dropped}
        path = self.path
        if fault == "unconditional":
            path = path.replace("ifGenerationMatch", "ignored")
        with contextlib.closing(http.client.HTTPConnection(HOST, proxy.upstream)) as upstream:
            upstream.request(self.command, path, body, headers)
            reply = upstream.getresponse()
            data = reply.read()
        size = len(body) + len(data)
        proxy.log.append(Exchange(self.command, self.path, began_s, time.monotonic(), size))
        self.close_connection = fault in ("lost reply", "cut")
        if fault == "terse" and reply.status == 412:
            return self._error(412, "PreconditionFailed")
        if fault != "lost reply":
            self._reply(reply.status, reply.getheaders(), data, cut=fault == "cut")
        return None

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def _error(self, status, code):
        data = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
        if "/storage/v1/" in self.path:  # Google's API.
            data = json.dumps({"error": {"code": status, "message": code}}).encode()
        self._reply(status, [], b"" if self.command == "HEAD" else data)

    def _reply(self, status, headers, data, cut=False):
        headers = {name.lower(): value for name, value in headers}
        headers = {"content-length": len(data), **headers, "connection": "keep-alive"}
        headers.pop("transfer-encoding", None)
        self.send_response_only(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if cut else data)


class Proxy(ThreadingHTTPServer):
    """`fault(method, path)` names what goes wrong with a request, if anything.

    That is a status in `_ERRORS`, "silence", "lost reply", "cut" (half of the reply),
    "unconditional" (a write's condition is ignored) or "terse" (a 412 as other servers word it).
    `log` holds the relayed requests, and `headers` the headers of all.
    """

    request_queue_size = 1024

    def __init__(self, upstream):
        super().__init__((HOST, 0), _Handler)
        self.upstream = upstream
        self.endpoint = f"http://{HOST}:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def reset(self):
        self.fault, self.delay_s, self.log = lambda method, path: None, 0.0, []
        self.headers = []

    def send(self, method, path, body=None, **headers):
        """A request that must succeed, made straight to the server."""
        with contextlib.closing(http.client.HTTPConnection(HOST, self.upstream)) as upstream:
            upstream.request(method, path, body, headers)
            assert upstream.getresponse().status == 200

    def handle_error(self, *_):
        if not isinstance(sys.exception(), ConnectionError):  # Clients get killed on purpose.
            super().handle_error(*_)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class S3(NamedTuple):
    """An empty bucket."""

    url: str
    options: dict
    proxy: Proxy

    @classmethod
    def make(cls, proxy, bucket):
        proxy.send("PUT", f"/{bucket}")
        options = {"endpoint_url": proxy.endpoint, "key": "dummy", "secret": SECRET}
        return cls(f"s3://{bucket}", options, proxy)


if __name__ == "__main__":
    _serve()
