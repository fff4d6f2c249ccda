"""Fit, update and match in this checkout against another, such as that of an earlier commit.

python benchmarks/against.py OTHER_CHECKOUT [ROUNDS]
The two take turns, each in a fresh process that uses only the documented names.
"""

import harness  # isort: skip

import json
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import data
import numpy as np

FITS = {
    "100,000 x 12,288": (100_000, 64),
    "50,000 x 3,072": (50_000, 32),
    "20,000 x 9,408 float32": (20_000, 56),
    "2,000 x 196,608": (2000, 256),
}


def timed(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - start


def source_of(title):
    return data.crops(*FITS[title], **({"seed": 2, "dtype": "float32"} if "float" in title else {}))


def measure(checkout, folder):
    """The seconds of each job, with the package in `checkout`."""
    sys.path[:0] = [checkout, f"{checkout}/cli"]
    import streampca

    assert streampca.__file__.startswith(checkout)
    found = {"import Dask": timed(__import__, "dask.threaded")}
    for title in reversed(FITS):
        store = Path(folder, "store.zarr")
        shutil.rmtree(store, ignore_errors=True)
        streampca.open(store, create=True).ingest(source_of(title))  # Formats may differ.
        harness.warm(*store.rglob("c.*"))
        archive = streampca.open(store)
        found[f"fit {title}"] = timed(archive.fit, 100)
    queries = np.load(data.crops(1000, 64, seed=1))
    found["match 1,000"] = harness.seconds(lambda: archive.match(queries, 10), 3)
    found["match 200 singly"] = harness.seconds(
        lambda: [archive.match(q, 10) for q in queries[::5]], 3
    )
    new = np.random.default_rng(0).permutation(np.load(data.crops(5000, 64, seed=5)))
    found["update by 1,000"] = statistics.median(timed(archive.index, b) for b in np.split(new, 5))
    np.save(query := Path(folder, "query.npy"), queries[:1])
    program = f"import sys; sys.path[:0] = {sys.path[:2]}; import streampca_cli.main as m; m.main()"
    for words in (("match", store, query), ("--help",)):
        run = harness.run(sys.executable, "-c", program, *words, repeats=5)
        found[f"{words[0]}, a whole process"] = run.seconds
    return found


def compare(other, n_rounds):
    for title in FITS:
        source_of(title)
    runs = {str(Path(__file__).resolve().parents[1]): [], str(Path(other).resolve()): []}
    for number in range(n_rounds):
        for checkout in list(runs)[:: -1 if number % 2 else 1]:
            with tempfile.TemporaryDirectory(dir=data.FOLDER) as folder:
                run = harness.run(sys.executable, __file__, "--measure", checkout, folder)
            runs[checkout].append(json.loads(run.output))
    harness.header("median seconds", "this", "the other", "this / the other", "of the fastest runs")
    for job in next(iter(runs.values()))[0]:
        ours, theirs = ([run[job] for run in own] for own in runs.values())
        medians = statistics.median(ours), statistics.median(theirs)
        harness.row(job, *medians, medians[0] / medians[1], min(ours) / min(theirs))


if __name__ == "__main__":
    if sys.argv[1] == "--measure":
        print(json.dumps(measure(*sys.argv[2:])))
    else:
        harness.describe_machine()
        compare(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 7)
