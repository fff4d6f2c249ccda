"""`match` on a million embeddings against FAISS's flat index, within memory and beyond it.

python benchmarks/embedding_search.py [bound] [warm] [capped] [cold] [gaussian] [clustered]

The vectors are drawn with the mean and covariance of real DINOv2 embeddings. Making those needs
the `embed` extra, once. They are stored twice: as flat rows, which the command line can ask about,
and as the embeddings of tiny pictures.
"""

import harness  # isort: skip

import json
import sys
import tempfile
import time

import data
import numpy as np
from match import N_NEAREST, cached
from peers import import_faiss
from PIL import Image

import streampca

N_IMAGES, N_QUERIES, N_COMPONENTS = 1_000_000, 1000, 100
KINDS = ("gaussian", "clustered")
CAP = "300MB"  # A fifth of the vectors.
_BATCH_ROWS = 50_000


def pictures():
    """1,500 pictures: crops of wallpapers and of OpenCV's photographs, and Fashion-MNIST."""
    rng = np.random.default_rng(0)
    for paths, count in ((data.photographs(), 700), (sorted(data.VIDEOS.glob("*.jpg")), 600)):
        for path, share in zip(paths, np.array_split(range(count), len(paths)), strict=True):
            with Image.open(path) as photo:
                photo.thumbnail((1280, 1280))
                whole = photo.convert("RGB")
            for _ in share:
                side = int(min(whole.size) * 2 ** rng.uniform(-2.5, 0))
                left, top = (int(rng.integers(0, length - side + 1)) for length in whole.size)
                yield whole.crop((left, top, left + side, top + side))
    for image in data.fashion()[0][:200]:
        yield Image.fromarray(image).convert("RGB")


def embed(images):
    """(n, 384): DINOv2-small's pooled output for each picture, at unit length."""
    with tempfile.TemporaryDirectory() as scratch:
        archive = streampca.Archive(f"{scratch}/s.zarr", embed="dinov2")
        archive.ingest(list(images))
        return archive.embeddings.compute()


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def real_embeddings():
    if not (path := data.FOLDER / "dinov2-small-1500.npy").exists():
        data.FOLDER.mkdir(parents=True, exist_ok=True)
        np.save(path, embed(pictures()))
    return np.load(path)


def draws(kind, n_rows, seed):
    """The path of a `.npy` of unit rows with the real embeddings' mean and covariance.

    "gaussian" has no clusters, which is the hard case. In "clustered", each row is near one of
    the real embeddings, and a quarter of the variance is within the clusters.
    """

    def batches():
        rng, real = np.random.default_rng(seed), real_embeddings()
        mean = real.mean(axis=0)
        _, spreads, axes = np.linalg.svd((real - mean) / len(real) ** 0.5, full_matrices=False)
        within = {"gaussian": 1.0, "clustered": 0.25}[kind]
        for first in range(0, n_rows, _BATCH_ROWS):
            count = min(_BATCH_ROWS, n_rows - first)
            noise = rng.standard_normal((count, len(mean)), np.float32) * spreads @ axes
            centres = real[rng.integers(0, len(real), count)] - mean
            yield unit(mean + (1 - within) ** 0.5 * centres + within**0.5 * noise)

    return data._kept(f"dinov2-{kind}-{n_rows}-{seed}", (n_rows, 384), "float32", batches())


def inputs(kind):
    """The stored rows, the queries, and the path of the fitted store."""
    source = draws(kind, N_IMAGES, seed=0)
    store = cached(data.store(source, N_COMPONENTS))
    return np.load(source, mmap_mode="r"), np.load(draws(kind, N_QUERIES, seed=1)), store


def embedded_store(kind):
    """The path of a store whose network looks each picture's number up among the rows."""
    rows = np.load(source := draws(kind, N_IMAGES, seed=0), mmap_mode="r")

    def look_up(pictures):
        return rows[[int.from_bytes(p.tobytes()[:3], "little") % N_IMAGES for p in pictures]]

    if not (path := source.with_suffix(".embedded.zarr")).exists():
        numbers = np.arange(N_IMAGES, dtype="<u4").view(np.uint8).reshape(-1, 1, 1, 4)[..., :3]
        pictures = np.tile(numbers, (1, 4, 4, 1))
        streampca.Archive(path).index(pictures, N_COMPONENTS, embed=look_up)
    return cached(path)


def brute_force(kind):
    """The nearest rows' positions and distances in float64, for every query."""
    if not (path := data.FOLDER / f"dinov2-{kind}-{N_IMAGES}-nearest.npz").exists():
        rows, queries, _ = inputs(kind)
        queries, shortlists = queries.astype(float), []
        for first in range(0, len(rows), _BATCH_ROWS):
            batch = rows[first : first + _BATCH_ROWS].astype(float)
            table = np.vecdot(batch, batch) - 2 * queries @ batch.T
            shortlists.append(first + np.argpartition(table, 2 * N_NEAREST)[:, : 2 * N_NEAREST])
        listed = np.sort(np.hstack(shortlists))
        exact = np.stack(
            [np.square(rows[at] - q).sum(axis=1) for at, q in zip(listed, queries, strict=True)]
        )
        order = np.argsort(exact, kind="stable")[:, :N_NEAREST]
        np.savez(path, *(np.take_along_axis(one, order, axis=1) for one in (listed, exact)))
    with np.load(path) as file:
        return tuple(file.values())


def n_right(kind, answers):
    """How many of the first queries have brute force's matches, in its order."""
    positions, distances = (one[: len(answers)] for one in brute_force(kind))
    found = np.array(answers)
    is_right = (found[..., 0] == positions) & np.isclose(found[..., 1], distances, 1e-12, 0)
    return f"{is_right.all(axis=1).sum():,} of {len(answers):,}"


def bound(kind):
    """How many rows the codes cannot rule out, even once the 10th distance is known."""
    rows, queries, store = inputs(kind)
    model, limits = streampca.open(store).model, brute_force(kind)[1][:, -1]

    def points(vectors):
        codes = model.project(vectors).astype(np.float32)
        left = np.square(vectors - model.mean).sum(axis=1) - np.vecdot(codes, codes)
        return np.column_stack([codes, np.sqrt(left)]).astype(np.float32)

    asked, counts = points(queries), 0
    for first in range(0, len(rows), _BATCH_ROWS):
        stored = points(rows[first : first + _BATCH_ROWS])
        bounds = np.vecdot(stored, stored)[:, None] - 2 * stored @ asked.T
        counts += (bounds <= limits - np.vecdot(asked, asked)).sum(axis=0)
    harness.header(kind, "variance in the codes, %", "rows let through: mean, %", "median", "most")
    shares = (100 * float(f(counts)) / len(rows) for f in (np.mean, np.median, np.max))
    harness.row(f"k = {N_COMPONENTS}", 100 * float(model.explained_variance_ratio.sum()), *shares)


def timed(search, queries, n_single):
    """Seconds for one query, as the mean over many, and for all together. Then the answers."""
    one = harness.seconds(lambda: [search(query[None]) for query in queries[:n_single]], 1)
    start = time.perf_counter()
    answers = search(queries)
    return one / n_single, time.perf_counter() - start, answers


def report_times(kind, store, memory):
    """Runs in a process of its own, so that the peak of memory is the search's."""
    archive, queries = streampca.open(store, memory=memory), np.load(draws(kind, N_QUERIES, seed=1))
    *times, results = timed(lambda q: archive.match(q, N_NEAREST), queries, 10 if memory else 50)
    print(json.dumps([*times, [[(m.position, m.distance) for m in r.matches] for r in results]]))


def our_row(kind, memory=None):
    script = f"import sys; sys.path.insert(0, {sys.path[0]!r}); import embedding_search as e"
    call = f"e.report_times({kind!r}, {str(embedded_store(kind))!r}, {memory!r})"
    run = harness.run(sys.executable, "-c", f"{script}; {call}")
    one, batch, answers = json.loads(run.output)
    title = f"streampca, {memory or 'default'} memory"
    harness.row(title, 1e3 * one, 1e3 * batch, run.peak_mb, n_right(kind, answers))


def times_header(title):
    titles = ("one query, ms", f"{N_QUERIES:,} queries, ms", "peak MB", "equal to brute force")
    harness.header(title, *titles)


def warm(kind):
    (rows, queries, _), faiss = inputs(kind), import_faiss()
    times_header(kind)
    our_row(kind)
    for make in (faiss.IndexFlatL2, faiss.IndexFlatIP):
        index = make(rows.shape[1])
        index.add(rows)
        one, batch, _ = timed(lambda q, index=index: index.search(q, N_NEAREST), queries, 10)
        harness.row(f"FAISS {make.__name__}", 1e3 * one, 1e3 * batch, "", "")


def capped(kind):
    times_header(kind)
    our_row(kind, CAP)


def cold(kind):
    """Whole processes. The time of one query is the median over seven."""
    _, queries, store = inputs(kind)

    def match(some, memory):
        with tempfile.NamedTemporaryFile(suffix=".npy") as file:
            np.save(file.name, some)
            options = ["-n", N_NEAREST, "--json", *(["--memory", memory] if memory else [])]
            return harness.run(harness.STREAMPCA, "match", store, file.name, *options)

    times_header(f"{kind}, from a cold start")
    for memory in (None, CAP):
        runs, batch = [match(query[None], memory) for query in queries[:7]], match(queries, memory)
        answers = [
            [(int(m["name"].split("#")[-1]), m["distance"]) for m in json.loads(line)["matches"]]
            for line in batch.output.splitlines()
        ]
        times = (1e3 * np.median([run.seconds for run in runs]), 1e3 * batch.seconds)
        peak_mb = max(run.peak_mb for run in [*runs, batch])
        harness.row(f"{memory or 'default'} memory", *times, peak_mb, n_right(kind, answers))


if __name__ == "__main__":
    harness.describe_machine()
    parts = {part.__name__: part for part in (bound, warm, capped, cold)}
    for name in [word for word in sys.argv[1:] if word not in KINDS] or parts:
        for kind in [word for word in sys.argv[1:] if word in KINDS] or KINDS:
            parts[name](kind)
