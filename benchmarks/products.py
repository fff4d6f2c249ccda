"""How near a pass is to the processor's limit, and what 8-bit products gain.

python benchmarks/products.py [passes] [fits] [narrow] [spare]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import harness  # isort: skip

import data
import fit
import numkong
import numpy as np
import oracle
from threadpoolctl import threadpool_limits

import streampca
from streampca.arrays import aligned
from streampca.pca.datasets import ArrayData
from streampca.pca.kernels.base import Operand
from streampca.pca.kernels.choice import choose
from streampca.pca.kernels.floats import FLOATS
from streampca.pca.linalg.estimate import N_PROBES
from streampca.pca.options import FitOptions
from streampca.pca.solver import ScatterOperator
from streampca.pca.solver.start import start
from streampca.pca.solver.state import SolverState
from streampca.runtime.compute import Compute
from streampca.runtime.machine import n_cores
from streampca.store.datasets import StoredRange

MAIN = "from streampca_cli.main import main; main()"
USE_INT8 = "from streampca.pca.linalg import integers; integers.has_instructions = lambda: {}"
ONLY_AVX2 = """
import os; os.environ["OPENBLAS_CORETYPE"] = "Haswell"
import numkong
for name, present in numkong.get_capabilities().items():
    if present and name not in ("serial", "haswell"):
        numkong.disable_capability(name)
"""


def passes():
    """With reading and checksums. Only the two plain products count as work."""
    square = np.random.default_rng(0).standard_normal((4096, 4096), np.float32)
    limit = 2 * 4096**3 / harness.seconds(partial(np.matmul, square, square.T.copy())) / 1e9
    harness.header("all cores, k = 100", "seconds", "GFLOP/s", "share of the limit")
    harness.row("4096 x 4096 float32 product", "", limit, "")
    for name in ("main", "float32"):
        archive = streampca.open(data.store(fit.source_of(fit.CASES[name][0])))
        images = StoredRange(archive.snapshot(), 0, archive.info().n_images)
        state = SolverState(
            ScatterOperator(added=images), FitOptions(), archive.compute, None, "float32"
        )
        coefficients, dct, _ = start(state)
        rows, chosen = dct.representable(coefficients), choose(state.passes.workload)
        useful = 4 * images.n_images * rows.shape[1] * (len(rows) + N_PROBES) / 1e9
        ways = {"float32": Operand(FLOATS, rows), "float32, DCT basis": Operand(dct, coefficients)}
        if chosen.quantizes:
            ways["8 bits"] = Operand(chosen, rows)
        for title, operand in ways.items():
            seconds = harness.seconds(
                partial(state.passes.multiply, "", images, operand, probe=True), 3
            )
            rate = useful / seconds
            harness.row(f"{images.dtype} pixels in {title}", seconds, rate, f"{rate / limit:.0%}")


def fits():
    """Whole processes, in turns. The median of five runs, or of three with AVX2 alone."""
    harness.header("a fit, k = 100", "products", "seconds", "speed", "excess", "variance error")
    for name, processor in (("main", ""), ("small", ""), ("wide", ""), ("main", ONLY_AVX2)):
        source, found = fit.source_of(fit.CASES[name][0]), {"float32": [], "8 bits": []}
        for _ in range(3 if processor else 5):
            for title in found:
                setup = USE_INT8.format(title == "8 bits")
                program = (sys.executable, "-c", "\n".join([processor, setup, MAIN]))
                with tempfile.TemporaryDirectory(dir=data.FOLDER) as scratch:
                    found[title].append(fit.ours(source, 100, Path(scratch), program=program))
        images, exact = np.load(source, mmap_mode="r"), oracle.cached_truth(source)
        times = {
            title: np.median([one[0].seconds for one in runs]) for title, runs in found.items()
        }
        for title, seconds in times.items():
            excess, variance = oracle.errors(images, exact, *found[title][0][1:])
            figures = (seconds, times["float32"] / seconds, f"{excess:.1e}", f"{variance:.2%}")
            harness.row(name + ", AVX2 alone" * bool(processor), title, *figures)


def narrow():
    """One product that fits the cache, with no conversion or transposing counted."""
    # Not a multiple of 4 rows, which the 8-bit kernel avoids too.
    left, right = aligned((256, 2048), np.float32), np.ones((177, 2048), np.float32)
    left[...] = 1
    ways = {"float32": partial(np.matmul, left, right.T)}
    for dtype in ("bfloat16", "int8"):
        packed = numkong.dots_pack(numkong.astype(right, dtype))
        ways[dtype] = partial(numkong.dots_packed, numkong.astype(left, dtype), packed)
    with threadpool_limits(1):
        times = {title: harness.seconds(way, 200) for title, way in ways.items()}
    harness.header("one core, one product", "milliseconds", "speed against float32")
    for title, seconds in times.items():
        harness.row(title, 1000 * seconds, times["float32"] / seconds)


def spare():
    """An 8-bit pass that is one task, on more and more workers."""
    images = ArrayData(np.load(data.crops(5000, 64, seed=5)))
    rows = np.random.default_rng(0).standard_normal((160, 64 * 64 * 3), np.float32)
    harness.header("workers for one task, 5,000 x 12,288", "seconds", "speed", "the same bits")
    first = None
    for workers in range(1, n_cores() + 1):
        scatter, compute = ScatterOperator(added=images), Compute(workers=workers)
        passes = SolverState(scatter, FitOptions(), compute, None, "float32").passes
        passes = passes._replace(plan=passes.plan._replace(max_tasks=1))
        operand = Operand(choose(passes.workload), rows)
        multiply = partial(passes.multiply, "", images, operand, probe=True)
        seconds, products = harness.seconds(multiply, 9), multiply().products
        first = first or (seconds, products)
        harness.row(workers, seconds, first[0] / seconds, np.array_equal(products, first[1]))


if __name__ == "__main__":
    harness.describe_machine()
    for part in sys.argv[1:] or ("passes", "fits", "narrow", "spare"):
        globals()[part]()
