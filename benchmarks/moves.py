"""Indexing files that have moved, against their first ingest.

Usage: moves.py FOLDER [COUNT]. FOLDER's JPEGs are hard-linked beside it, and are left as they are.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import harness


def streampca(*words):
    run = harness.run(harness.STREAMPCA, *words, "--json")
    return run, json.loads(run.output)


def move_each(old, new):
    """A file that is renamed itself gets another stamp, as a copy does, so it has to be read."""
    for file in list(old.rglob("*.jpg")):
        (target := new / file.relative_to(old)).parent.mkdir(parents=True, exist_ok=True)
        file.rename(target)


def main(folder, count=100_000):
    folder = Path(folder).resolve()
    files = sorted(folder.rglob("*.jpg"))[: int(count)]
    harness.describe_machine()
    with tempfile.TemporaryDirectory(dir=folder.parent) as work:
        store, first, second, third = (Path(work, name) for name in ("s.zarr", "a", "b", "c"))
        for file in files:
            (link := first / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            os.link(file, link)
        harness.warm(*files)
        ingest, done = streampca("ingest", store, first, "--size", "64x64")
        assert done["added"] == len(files)
        model = streampca("fit", store, "-k", 10, "--tol", 0.1)[1]["version"]
        harness.header(f"{len(files):,} JPEGs", "seconds", "times the first ingest", "peak MB")

        def row(title, run):
            harness.row(title, run.seconds, run.seconds / ingest.seconds, run.peak_mb)

        def index(title, place, n_moved):
            run, done = streampca("index", store, place)
            assert (done["moved"], done["added"], done["n_images"]) == (n_moved, 0, len(files))
            assert (done["version"], done["passes"]) == (model, 0), "The model changed."
            row(title, run)

        row("the first `ingest`", ingest)
        index("`index`, with nothing changed", first, 0)
        shutil.move(first, second)
        index("`index`, after the folder was renamed", second, len(files))
        move_each(second, third)
        index("`index`, after each file was moved", third, len(files))
        row("`move`", streampca("move", store, third, first)[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
