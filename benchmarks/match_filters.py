"""A warm `match` with each filter against one without, in Python and over HTTP.

The store is 100,000 crops of photographs. Scattered labels are dealt at random. Gathered ones each
cover a run of photographs, so most queries are unlike every image that the filter keeps.

    python benchmarks/match_filters.py [--queries 40]
"""

import harness  # isort: skip

import argparse
import http.client
import statistics
import tempfile
from urllib.parse import urlencode

import data
import numpy as np
from service import png, post, serving, timed

import streampca

N_IMAGES, SIDE, K, N_MATCHES, N_ROUNDS = 100_000, 32, 100, 10, 5


def labels(is_scattered):
    """Each label is the percentage of the images that have it."""
    ordered = np.repeat(["89", "10", "1", "89"], np.array([45, 10, 1, 44]) * N_IMAGES // 100)
    return (np.random.default_rng(0).permutation(ordered) if is_scattered else ordered).tolist()


def medians(ask, n_queries, filters):
    """Milliseconds for each filter. They take turns, and the first two rounds warm up."""
    times = {name: [] for name in filters}
    for _ in range(N_ROUNDS):
        for name, options in filters.items():
            times[name] += [timed(ask, i, options)[0] for i in range(n_queries)]
    return {name: statistics.median(ms[2 * n_queries :]) for name, ms in times.items()}


def compare(kind, archive, store, queries):
    files = [png(query) for query in queries]
    fifth = statistics.median(one.matches[-1].rms for one in archive.match(queries, 5))
    filters = {"none": {}} | {f"--label, {p}%": {"label": p} for p in ("89", "10", "1")}
    filters["--within"] = {"within": fifth}

    def in_python(number, options):
        archive.match(queries[number], N_MATCHES, **options)

    def over_http(number, options):
        route = "match?" + urlencode({"n": N_MATCHES, **options})
        status, reply = post(connection, files[number], route)
        assert status == 200, reply

    ours = medians(in_python, len(queries), filters)
    with serving(store) as (port, _):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        served = medians(over_http, len(queries), filters)
    for name in filters:
        cells = (cell for ms in (ours, served) for cell in (ms[name], ms[name] / ms["none"]))
        harness.row(kind, name, *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=40)
    step = 1000 // parser.parse_args().queries
    harness.describe_machine()
    source, queries = data.crops(N_IMAGES, SIDE), np.load(data.crops(1000, SIDE, seed=1))[::step]
    harness.header("labels", "filter", "Python, ms", "ratio", "HTTP, ms", "ratio")
    with tempfile.TemporaryDirectory() as folder:
        archive = streampca.open(store := f"{folder}/s.zarr", create=True)
        for kind in ("scattered", "gathered"):
            archive.index(source, K, labels=labels(kind == "scattered"))
            compare(kind, archive, store, queries)


if __name__ == "__main__":
    main()
