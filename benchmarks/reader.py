"""Our reader of a store's arrays against the `zarr` package, on the same cached files.

python benchmarks/reader.py
"""

import harness  # isort: skip

import sys

import data
import numpy as np
import zarr
from match import cached

import streampca
from streampca.store import pixels

N_GATHERED = 200  # About as many images as one match reads.


def main():
    store = cached(data.store(data.crops(100_000, 64)))
    snapshot = streampca.open(store).snapshot()
    arrays = {s: zarr.open_array(store / s.images.path, mode="r") for s in snapshot.segments}
    n_images = snapshot.n_images
    positions = np.sort(np.random.default_rng(0).choice(n_images, N_GATHERED, replace=False))

    def our_stream():
        return sum(int(rows[-1, -1]) for _, rows in pixels.stream(snapshot, 0, n_images))

    def zarr_stream(n_chunks):
        """It decodes the chunks of one slice side by side, so it may gain from longer slices."""
        for array in arrays.values():
            for start in range(0, array.shape[0], n_chunks * array.chunks[0]):
                array[start : start + n_chunks * array.chunks[0]]

    def zarr_gather():
        groups = snapshot.by_segment(positions)
        return np.concatenate([arrays[s].oindex[positions[at] - s.start] for s, at in groups])

    assert np.array_equal(zarr_gather().reshape(N_GATHERED, -1), pixels.take(snapshot, positions))

    def imported(module):
        code = f"import {module}"
        return harness.run(sys.executable, "-c", code, repeats=9).seconds

    harness.header(f"zarr {zarr.__version__}", "ours, ms", "zarr, ms", "ratio")
    for title, ours, theirs in (
        (
            "every image in turn, 1.2 GB",
            harness.seconds(our_stream),
            min(harness.seconds(lambda n=n: zarr_stream(n), 3) for n in (1, 4, 16)),
        ),
        (
            f"{N_GATHERED} scattered images",
            harness.seconds(lambda: pixels.take(snapshot, positions)),
            harness.seconds(zarr_gather),
        ),
        ("a process that imports it", imported("streampca.store.pixels"), imported("zarr")),
    ):
        harness.row(title, 1e3 * ours, 1e3 * theirs, theirs / ours)


if __name__ == "__main__":
    harness.describe_machine()
    main()
