"""A warm `match` with each filter against one without, in Python and over HTTP.

The store is 100,000 crops of photographs. Scattered labels are dealt at random. Gathered ones each
cover a run of photographs, so most queries are unlike every image that the filter keeps.

    python benchmarks/match_filters.py [--queries 40]
"""

import harness  # isort: skip

import argparse
import http.client
import json
import statistics
import tempfile
from urllib.parse import urlencode

import data
import numpy as np
from service import png, post, serving, timed

import streampca
from streampca.service.ids import described

N_IMAGES, SIDE, K, N_MATCHES, N_ROUNDS = 100_000, 32, 100, 10, 7


def labels(is_scattered):
    """Each label is the percentage of the images that have it."""
    ordered = np.repeat(["89", "10", "1", "89"], np.array([45, 10, 1, 44]) * N_IMAGES // 100)
    return (np.random.default_rng(0).permutation(ordered) if is_scattered else ordered).tolist()


def medians(ask, n_queries, filters):
    """Milliseconds for each filter. They take turns at each query, and two rounds warm up.

    A filter's place in the turn changes, as the first one to read an image warms it for the rest.
    """
    times, rng = {name: [] for name in filters}, np.random.default_rng(0)
    for _, number in np.ndindex(N_ROUNDS, n_queries):
        for name in rng.permutation(list(filters)):
            times[name].append(timed(ask, number, filters[name])[0])
    return {name: statistics.median(ms[2 * n_queries :]) for name, ms in times.items()}


def compare(kind, filters, archive, queries, connection, files=None, ids=None):
    """Over HTTP, the queries are uploaded `files` or the `ids` of stored images."""

    def in_python(number, options):
        archive.match(queries[number], N_MATCHES, **options)

    def over_http(number, options):
        route = "match?" + urlencode({"n": N_MATCHES, **options})
        if files:
            status, reply = post(connection, files[number], route)
        else:
            connection.request("POST", f"/api/{route}&stored={ids[number]}")
            status, reply = (response := connection.getresponse()).status, json.load(response)
        assert status == 200, reply

    both = [medians(ask, len(queries), {"none": {}} | filters) for ask in (in_python, over_http)]
    for name in both[0]:
        harness.row(
            kind, name, *(cell for ms in both for cell in (ms[name], ms[name] / ms["none"]))
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queries", type=int, default=40)
    step = 1000 // parser.parse_args().queries
    harness.describe_machine()
    source, queries = data.crops(N_IMAGES, SIDE), np.load(data.crops(1000, SIDE, seed=1))[::step]
    files = [png(query) for query in queries]
    harness.header("case", "filter", "Python, ms", "ratio", "HTTP, ms", "ratio")
    with tempfile.TemporaryDirectory() as folder:
        archive = streampca.open(store := f"{folder}/s.zarr", create=True)
        archive.index(source, K, labels=labels(is_scattered=True))
        by_label = {f"--label, {p}%": {"label": p} for p in ("89", "10", "1")}
        fifth = statistics.median(one.matches[-1].rms for one in archive.match(queries, 5))
        more = {"--within": {"within": fifth}, "--under, 100%": {"under": source.resolve().parent}}
        positions = np.arange(len(queries)) * (N_IMAGES // len(queries))
        names = [image.name for image in archive.snapshot().describe(positions)]
        ids = [image["id"] for image in described(archive.snapshot(), positions)]
        with serving(store) as (port, _):
            client = http.client.HTTPConnection("127.0.0.1", port)
            compare("scattered labels", by_label | more, archive, queries, client, files)
            compare(
                "stored queries", {"--others": {"others": True}}, archive, names, client, ids=ids
            )
            archive.ingest(source, labels=labels(is_scattered=False))
            client.close()  # It may have idled for too long. The next request opens another.
            compare("gathered labels", by_label, archive, queries, client, files)


if __name__ == "__main__":
    main()
