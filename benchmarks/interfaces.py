"""Every command through the CLI, Python and HTTP, on a small and a large store.

python benchmarks/interfaces.py
The CLI is a whole process. Python and HTTP queries are warm.
"""

import http.client
import shutil
import sys
import tempfile
import time
from pathlib import Path

import harness  # isort: skip

import data
import numpy as np
import service
from PIL import Image

import streampca

SIDE = 40
ROUTES = ("match", "project", "reconstruct", "classify", "locate")


def steps(source, folder):
    """(command, its argument, its options), in an order that works on one store."""
    more = data.crops(200, SIDE, seed=11)
    Image.fromarray(np.load(more)[77]).save(query := folder / "query.png")
    Image.fromarray(np.load(data.crops(49, 400, seed=11))[20]).save(scene := folder / "scene.png")
    return [
        ("ingest", source, {}),
        ("fit", None, {}),
        ("info", None, {}),
        ("match", query, {}),
        ("project", query, {}),
        ("reconstruct", query, {"output": folder / "rebuilt"}),
        ("classify", query, {}),
        ("locate", scene, {}),
        ("evaluate", more, {}),
        ("outliers", None, {}),
        ("duplicates", None, {}),
        ("export", None, {"codes": folder / "codes.npy"}),
        ("report", None, {"output": folder / "report.html"}),
        ("index", more, {}),
        ("rollback", 4, {}),
        ("remove", f"{source}#5", {}),
        ("update", None, {}),
        ("merge", data.store(data.crops(300, SIDE, seed=12), 100), {}),
        ("history", None, {}),
        ("verify", None, {}),
        ("compact", None, {}),
    ]


def by_cli(store, name, argument, options):
    words = [word for key, value in options.items() for word in (f"--{key}", value)]
    command = (harness.STREAMPCA, name, store, *([] if argument is None else [argument]), *words)
    return harness.run(*command, repeats=3 if name in ROUTES else 1).seconds


def by_python(archive, name, argument, options):
    def call():
        return getattr(archive, name)(*([] if argument is None else [argument]), **options)

    if name in (*ROUTES, "info"):
        return harness.seconds(call)
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def by_http(port, name, argument):
    connection = http.client.HTTPConnection("127.0.0.1", port)

    def call():
        if name == "info":
            connection.request("GET", "/api/info")
            assert b"n_images" in connection.getresponse().read()
        else:
            assert service.post(connection, argument.read_bytes(), name)[0] == 200

    return harness.seconds(call)


def measure(n_images, folder):
    """Milliseconds by command: (CLI, Python, HTTP)."""
    todo = steps(data.crops(n_images, SIDE, seed=10), folder)
    archive = streampca.open(folder / "python.zarr", create=True)
    times = {
        step[0]: [1000 * by_cli(folder / "cli.zarr", *step), 1000 * by_python(archive, *step), ""]
        for step in todo
    }
    with service.serving(folder / "cli.zarr") as (port, _):
        for name, argument, _ in todo:
            if name in (*ROUTES, "info"):
                times[name][2] = 1000 * by_http(port, name, argument)
    for name in ("cli.zarr", "python.zarr"):
        shutil.rmtree(folder / name)
    return times


if __name__ == "__main__":
    harness.describe_machine()
    with tempfile.TemporaryDirectory() as scratch:
        small, large = (measure(n_images, Path(scratch)) for n_images in (1000, 70_000))
    ways = [f"{size} {way}" for size in ("1,000:", "70,000:") for way in ("CLI", "Python", "HTTP")]
    harness.header(f"milliseconds, crops of {SIDE}x{SIDE}x3", *ways)
    for command, figures in small.items():
        harness.row(command, *figures, *large[command])
    floor = harness.run(sys.executable, "-c", "import numpy", repeats=9).seconds
    usage = harness.run(harness.STREAMPCA, "--help", repeats=9).seconds
    print(f"\n--help takes {1000 * usage:.0f} ms, {usage / floor:.2f} times `import numpy`.")
