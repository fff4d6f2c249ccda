"""How near a pass is to the processor's limit, and what 8-bit or bfloat16 products would gain.

python benchmarks/products.py
"""

import harness  # isort: skip

import data
import numkong
import numpy as np
from PIL import Image
from threadpoolctl import threadpool_limits

import streampca
from streampca.datasets import StoredRange
from streampca.linalg.coarse import coarse_space
from streampca.linalg.estimate import N_PROBES
from streampca.solver import Scatter, Target
from streampca.solver.setting import Setting

N_ROWS, N_VALUES, WIDTH = 512, 12_288, 160
RNG = np.random.default_rng(0)


def full_pass():
    square = RNG.standard_normal((4096, 4096), np.float32)
    limit = 2 * 4096**3 / harness.seconds(lambda: square @ square.T.copy()) / 1e9
    archive = streampca.open(data.store(data.crops(100_000, 64)))
    images = StoredRange(archive.snapshot(), 0, 100_000)
    passes = Setting(Scatter(added=images), Target(), archive.compute, None, "float32").passes
    coarse = coarse_space(images.shape, WIDTH, "float32")
    useful = 2 * 100_000 * N_VALUES * 2 * (WIDTH + N_PROBES) / 1e9
    harness.header(
        "all cores", "seconds", "GFLOP/s of the two plain products", "share of the limit"
    )
    harness.row("4096 x 4096 float32 product", "", limit, "")
    for title, space in (("plain pass", None), ("pass with a coarse basis", coarse)):
        rows = RNG.standard_normal((WIDTH, space.n_values if space else N_VALUES), np.float32)
        seconds = harness.seconds(lambda: passes.multiply("", images, rows, space, probe=True), 1)  # noqa: B023
        harness.row(title, seconds, useful / seconds, f"{useful / seconds / limit:.0%}")


def narrow_types():
    """Both products of one block. Rounding the basis and the codes is not even counted."""
    block = RNG.integers(0, 256, (N_ROWS, N_VALUES), np.uint8)
    basis = RNG.integers(0, 256, (WIDTH + N_PROBES, N_VALUES), np.uint8)
    codes = RNG.integers(0, 256, (WIDTH + N_PROBES, N_ROWS), np.uint8)
    coarse = coarse_space((64, 64, 3), WIDTH, "float32")
    floats = [a.astype(np.float32) for a in (basis, codes, basis[:WIDTH, : coarse.n_values])]

    def transposed():
        return np.asarray(Image.fromarray(block).transpose(Image.Transpose.TRANSPOSE))

    def plain():
        rows = block.astype(np.float32)
        return rows @ floats[0].T, floats[1] @ rows

    def in_use():
        rows = block.astype(np.float32)
        return coarse.shrink(rows) @ floats[2].T, floats[1] @ rows

    def narrow(dtype):
        def cast(array):
            return array if dtype == "uint8" else numkong.astype(array, dtype)

        first, second = (numkong.dots_pack(cast(array), dtype=dtype) for array in (basis, codes))
        return lambda: (
            numkong.dots_packed(cast(block), first),
            numkong.dots_packed(cast(transposed()), second),
        )

    ways = {
        "float32, coarse basis": in_use,
        "float32": plain,
        "uint8": narrow("uint8"),
        "bfloat16": narrow("bfloat16"),
    }
    with threadpool_limits(1):
        times = {title: harness.seconds(way, 15) for title, way in ways.items()}
    harness.header("one core, one block", "milliseconds", "speed against float32")
    for title, seconds in times.items():
        harness.row(title, 1000 * seconds, times["float32"] / seconds)


if __name__ == "__main__":
    harness.describe_machine()
    full_pass()
    narrow_types()
