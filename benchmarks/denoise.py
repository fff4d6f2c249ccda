"""From a uint16 TIFF movie to its denoised float32 TIFF, against HyperSpy and scikit-learn.

    python benchmarks/denoise.py [--frames 16384] [--peers PYTHON] [--only NAME...]

Each contestant is whole processes, and keeps 10 components. The error is the mean squared
difference from the planted movie, over the noise's. The number after a peer's name is its power
iterations. `--peers` is an interpreter that has the peers.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import harness  # isort: skip

import data
import numpy as np
import tifffile

K, SIDE = 10, 256

SKLEARN = """
import sys, tifffile
from sklearn.decomposition import PCA
source, output, k, n_iter = *sys.argv[1:3], *map(int, sys.argv[3:])
movie = tifffile.imread(source).astype("float32")
shape = movie.shape
pca = PCA(k, svd_solver="randomized", iterated_power=n_iter, copy=False, random_state=0)
codes = pca.fit_transform(movie.reshape(len(movie), -1))
del movie
tifffile.imwrite(output, pca.inverse_transform(codes).reshape(shape))
"""
# HyperSpy takes out no mean by default, so it gets one more component for that.
HYPERSPY = """
import sys, hyperspy.api as hs
source, output, k, n_iter = *sys.argv[1:3], *map(int, sys.argv[3:])
movie = hs.load(source, lazy={lazy})
movie.change_dtype("float32")
movie.decomposition(output_dimension=k + 1, svd_solver="randomized", {more})
movie.get_decomposition_model(k + 1).save(output)
"""
PEERS = {
    "sklearn": SKLEARN,
    "hyperspy": HYPERSPY.format(
        lazy=False, more="n_iter=n_iter, power_iteration_normalizer='LU', copy=False"
    ),
    "hyperspy-lazy": HYPERSPY.format(lazy=True, more=""),  # It has no power iterations.
}
CONTESTANTS = [
    "streampca",
    "streampca:--link",
    "sklearn:1",
    "sklearn:2",
    "hyperspy:2",
    "hyperspy-lazy:0",
]


def planted(n_frames):
    """Cells of falling brightness that flicker on a background: (N, K + 1) and (K + 1, D)."""
    rng, (y, x) = np.random.default_rng(0), np.ogrid[:SIDE, :SIDE]
    centres = rng.uniform(20, SIDE - 20, (K, 2))
    cells = [np.exp(-((y - a) ** 2 + (x - b) ** 2) / 200).ravel() for a, b in centres]
    courses = rng.exponential(np.geomspace(100, 15, K), (n_frames, K))
    courses = np.column_stack([courses, np.full(n_frames, 100)])
    return courses.astype("f4"), np.array([*cells, np.ones(SIDE**2)], "f4")


def write_movie(path, courses, cells):
    def frames():
        rng = np.random.default_rng(1)
        for course in courses:  # At 100 counts, shot noise is as good as normal.
            mean = course @ cells
            noisy = mean + np.sqrt(mean) * rng.standard_normal(len(mean), np.float32)
            yield np.rint(noisy).astype(np.uint16).reshape(SIDE, SIDE)

    shape = (len(courses), SIDE, SIDE)
    tifffile.imwrite(path, frames(), shape=shape, dtype="u2", imagej=True, metadata={"axes": "TYX"})


def error(path, courses, cells):
    sample = slice(None, None, max(1, len(courses) // 256))
    truth, found = courses[sample] @ cells, tifffile.memmap(path, mode="r")[sample]
    return float(np.square(found.reshape(truth.shape) - truth, dtype="f8").mean() / truth.mean())


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--frames", type=int, default=16384)
    parser.add_argument("--peers", default=sys.executable)
    parser.add_argument("--only", nargs="+", default=CONTESTANTS)
    parser.add_argument("--timeout", type=int, default=600, help="seconds for each peer")
    options = parser.parse_args()
    harness.describe_machine()
    source, truth = data.FOLDER / f"cells-{options.frames}.tif", planted(options.frames)
    if not source.exists():
        data.FOLDER.mkdir(parents=True, exist_ok=True)
        write_movie(staged := source.with_suffix(".part"), *truth)
        staged.rename(source)
    with tempfile.TemporaryDirectory(dir=data.FOLDER) as folder:
        output, store = Path(folder, "out.tif"), Path(folder, "s.zarr")
        print(f"{options.frames:,} frames of {SIDE}x{SIDE}, {source.stat().st_size / 1e9:.2f} GB")
        harness.header("contestant", "seconds", "steps", "peak MB", "error / noise")
        for name in options.only:
            kind, *setting = name.split(":")
            if kind == "streampca":
                index = "index", store, source, "-k", K, *setting
                steps = index, ("reconstruct", store, "-o", output)
                commands = [(harness.STREAMPCA, *step, "--memory", "512MB") for step in steps]
            else:
                peer = options.peers, "-c", PEERS[kind], source, output, K, *setting
                commands = [("timeout", options.timeout, *peer)]
            harness.warm(source)
            try:
                runs = [harness.run(*command) for command in commands]
            except RuntimeError as failure:
                is_late = "ended with 124" in str(failure)
                cause = str(failure).strip().splitlines()[-1]
                harness.row(name, f"over {options.timeout}" if is_late else cause, "", "", "")
            else:
                times, peak = [run.seconds for run in runs], max(run.peak_mb for run in runs)
                steps = " + ".join(f"{seconds:.1f}" for seconds in times)
                harness.row(name, sum(times), steps, peak, f"{error(output, *truth):.4g}")
            output.unlink(missing_ok=True)
            shutil.rmtree(store, ignore_errors=True)


if __name__ == "__main__":
    main()
