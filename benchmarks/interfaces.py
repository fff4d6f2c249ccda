"""Every command through the CLI, Python and HTTP, on small and large stores of two kinds.

python benchmarks/interfaces.py [photos] [movie]
The CLI is a whole process. Through Python and HTTP, a question about one image is warm, and all
else is timed on its first call.
"""

import harness  # isort: skip

import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import data
import httpx
import numpy as np
import service
from PIL import Image

import streampca

SIZES = {"photos": (700, 25_000), "movie": (400, 12_000)}
TITLES = {"photos": "JPEG files of 150x150, in folders", "movie": "16-bit frames of 104x104"}


class Step(NamedTuple):
    title: str
    command: str
    arguments: tuple = ()
    options: dict = {}  # noqa: RUF012
    route: str = ""  # Such as "POST match".
    is_warm: bool = False


def jpegs(n_images, seed):
    """Crops, in a folder for each photograph."""
    if not (folder := data.FOLDER / f"interfaces-{n_images}-{seed}").exists():
        partial = folder.with_suffix(".partial")
        for label, crops in enumerate(data.crop_batches(n_images, 150, seed=seed)):
            (own := partial / f"photo-{label}").mkdir(parents=True, exist_ok=True)
            for number, crop in enumerate(crops):
                Image.fromarray(crop).save(own / f"{number}.jpg")
        partial.rename(folder)
    return folder


def question(command, image, title=None, **options):
    return Step(title or f"`{command}`", command, (image,), options, f"POST {command}", True)


def photo_steps(n_images, folder):
    source, more, others = jpegs(n_images, 20), jpegs(200, 21), jpegs(300, 22)
    query, stored = min(more.glob("*/*")), min(source.glob("*/*"))
    Image.fromarray(np.load(data.crops(49, 400, seed=11))[20]).save(scene := folder / "scene.png")
    streampca.Archive(other := folder / "other.zarr").index(others, size=56)
    return [
        Step("`ingest`", "ingest", (source,), {"size": 56}),
        Step("`fit`", "fit"),
        Step("`index`, nothing new", "index", (source,)),
        Step("`info`", "info", route="GET info", is_warm=True),
        question("match", query),
        question("match", query, "`match --label`", label="photo-7"),
        question("project", query),
        question("classify", query),
        question("locate", scene, "`locate`, 400x400"),
        Step("`evaluate`, 200 images", "evaluate", (more,)),
        Step("`outliers`", "outliers", route="GET outliers"),
        Step("`outliers --by label`", "outliers", (), {"by": "label"}, "GET outliers"),
        Step("`duplicates`", "duplicates", route="GET duplicates"),
        Step("`duplicates IMAGE`", "duplicates", (query,)),
        Step("`export --codes` to CSV", "export", (), {"codes": folder / "codes.csv"}),
        Step("`report`", "report", (), {"output": folder / "report.html"}),
        Step("`ingest`, 1 more", "ingest", (query,), route="POST images"),
        Step("`index`, 200 more", "index", (more,)),
        Step("`remove`", "remove", (stored,)),
        Step("`update`, 1 removed", "update"),
        Step("`merge`, 300 more", "merge", (other,)),
        Step("`move`", "move", (source, folder / "elsewhere")),
        Step("`history`", "history"),
        Step("`rollback`", "rollback", (None,)),
        Step("`verify`", "verify"),
        Step("`compact`", "compact"),
    ]


def movie_steps(n_frames, folder):
    source = data.movie(n_frames, 104, photons=300)
    Image.fromarray(np.load(source, mmap_mode="r")[77]).save(query := folder / "frame.png")
    fitting = {"k": "auto", "transform": "anscombe"}
    return [
        Step("`ingest`", "ingest", (source,)),
        Step("`fit -k auto --transform anscombe`", "fit", (), fitting),
        question("match", query),
        question("project", query),
        question("reconstruct", query, output=folder / "rebuilt"),
        Step("`reconstruct` all, to `.npy`", "reconstruct", (), {"output": folder / "all.npy"}),
        Step("`export --components`", "export", (), {"components": folder / "components.tif"}),
        Step("`export --codes` to NetCDF", "export", (), {"codes": folder / "codes.nc"}),
        Step("`export` the model", "export", (), {"output": folder / "model.npz"}),
        Step("`outliers`", "outliers", route="GET outliers"),
        Step("`report`", "report", (), {"output": folder / "report.html"}),
        Step("`verify`", "verify"),
    ]


def timed(call, step):
    if step.is_warm:
        return harness.seconds(call)
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def arguments_for(step, store):
    """A rollback goes one version back."""
    return (
        (streampca.open(store).info().version - 1,) if step.arguments == (None,) else step.arguments
    )


def by_cli(store, step):
    words = [w for k, v in step.options.items() for w in ("-k" if k == "k" else f"--{k}", v)]
    command = (harness.STREAMPCA, step.command, store, *arguments_for(step, store), *words)
    return harness.run(*command, repeats=3 if step.is_warm else 1).seconds


def by_python(archive, step):
    arguments = arguments_for(step, archive.store.name)
    return timed(lambda: getattr(archive, step.command)(*arguments, **step.options), step)


def by_http(client, step):
    method, name = step.route.split()
    files = {"image": step.arguments[0].read_bytes()} if step.arguments else None
    options = {key: value for key, value in step.options.items() if key != "output"}

    def call():
        while (
            reply := client.request(method, name, params=options, files=files)
        ).status_code == 202:
            pass
        reply.raise_for_status()

    return timed(call, step)


def measure(steps, folder):
    """Milliseconds for each step: through the CLI, Python and HTTP."""
    archive, stores = streampca.Archive(folder / "python.zarr"), ("cli.zarr", "http.zarr")
    for_cli, for_http = (folder / name for name in stores)
    times = []
    for step in steps:
        times.append([1000 * by_cli(for_cli, step), 1000 * by_python(archive, step), ""])
        if step.command == "fit":
            shutil.copytree(for_cli, for_http)
    with (
        service.serving(for_http, "--writable") as (port, _),
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}/api", timeout=600, trust_env=False
        ) as client,
    ):
        for step, row in zip(steps, times, strict=True):
            row[2] = 1000 * by_http(client, step) if step.route else ""
    return times


def table(kind):
    columns = []
    for size in SIZES[kind]:
        with tempfile.TemporaryDirectory() as scratch:
            steps = {"photos": photo_steps, "movie": movie_steps}[kind](size, Path(scratch))
            columns.append(measure(steps, Path(scratch)))
    ways = [way for size in SIZES[kind] for way in (f"{size:,}: CLI", "Python", "HTTP")]
    harness.header(TITLES[kind], *ways)
    for step, small, large in zip(steps, *columns, strict=True):
        harness.row(step.title, *small, *large)


if __name__ == "__main__":
    harness.describe_machine()
    for kind in sys.argv[1:] or SIZES:
        table(kind)
    floor = harness.run(sys.executable, "-c", "import numpy", repeats=9).seconds
    usage = harness.run(harness.STREAMPCA, "--help", repeats=9).seconds
    print(f"\n--help takes {1000 * usage:.0f} ms, {usage / floor:.2f} times `import numpy`.")
