"""Google Cloud Storage on loopback: gcp-storage-emulator, taught what it lacks."""

import io
import json
import logging
import re
from functools import partial
from http.server import HTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from tests.io.s3 import HOST, Proxy, serve


def _serve():
    from gcp_storage_emulator.server import RequestHandler
    from gcp_storage_emulator.storage import Storage

    class Objects(Storage):
        def _write_config_to_file(self):
            """It would serialise every object's record at each write."""

        def _object_path(self, bucket, name):
            """It would keep "a//b" and "a/b" in one file."""
            return f"{bucket}/{quote(name, safe='')}"

    class Handler(RequestHandler):
        def parts(self):
            """The query, the bucket's name and objects, and the name of the object asked for."""
            url = urlsplit(self.path)
            bucket, name = re.match(r"(?:.*?/b/([^/]+)/o/?(.*))?", url.path).groups("")
            objects = self.storage.objects.get(bucket, {})
            return dict(parse_qsl(url.query)), bucket, objects, unquote(name)

        def answer(self, status, document):
            data = json.dumps(document).encode()
            self.send_response(status)
            self.send_header("Content-Length", len(data))
            self.end_headers()
            self.wfile.write(data)

        def refuse(self, status, message):
            self.answer(status, {"error": {"code": status, "message": message}})

        def do_POST(self):
            query, _, objects, _ = self.parts()
            if query.get("uploadType") != "multipart":
                return super().do_POST()
            body = self.rfile.read(int(self.headers["Content-Length"]))
            name = json.loads(re.search(rb"\{.*", body)[0])["name"]
            if query.get("ifGenerationMatch") == "0" and name in objects:
                return self.refuse(412, "At least one of the pre-conditions did not hold.")
            # gcsfs ends the content with a bare LF, and the emulator would take a CR before it too.
            body = b"\r\n--".join(body.rsplit(b"\n--", 1))
            self.rfile = io.BytesIO(body)
            self.headers.replace_header("Content-Length", str(len(body)))
            return super().do_POST()

        def do_GET(self):
            query, bucket, objects, name = self.parts()
            start = re.match(r"bytes=(\d+)", self.headers.get("Range", ""))
            if start and name in objects and int(start[1]) >= int(objects[name]["size"]):
                return self.refuse(416, "Request range not satisfiable")
            if name or not objects:
                return super().do_GET()
            items, prefixes = self.storage.get_file_list(
                bucket, query.get("prefix"), query.get("delimiter")
            )
            names = [*prefixes, *(item["name"] for item in items)]
            names = sorted(name for name in names if name > query.get("pageToken", ""))
            shown = names[: int(query.get("maxResults", 1000))]
            page = {
                "kind": "storage#objects",
                "items": [item for item in items if item["name"] in shown],
                "prefixes": [prefix for prefix in prefixes if prefix in shown],
            }
            return self.answer(200, page | ({"nextPageToken": shown[-1]} if shown != names else {}))

    logging.disable(logging.WARNING)
    # One request at a time, so that a condition is tested and acted on in one step.
    server = HTTPServer((HOST, 0), partial(Handler, Objects(use_memory_fs=True)))
    server.socket.listen(1024)
    serve(server)


class GCS(NamedTuple):
    """An empty bucket."""

    url: str
    options: dict
    proxy: Proxy

    @classmethod
    def make(cls, proxy, bucket):
        body = json.dumps({"name": bucket})
        proxy.send("POST", "/storage/v1/b", body, **{"Content-Type": "application/json"})
        return cls(f"gs://{bucket}", {"endpoint_url": proxy.endpoint, "token": "anon"}, proxy)


if __name__ == "__main__":
    _serve()
