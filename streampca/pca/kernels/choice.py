"""The one place that chooses a kernel."""

from streampca.arrays import Array
from streampca.pca.kernels.base import Kernel, Operand, Workload
from streampca.pca.kernels.floats import FLOATS
from streampca.pca.kernels.int8 import Int8Kernel
from streampca.pca.kernels.scaled_int8 import ScaledInt8Kernel

# Fastest first. `DCTKernel` is not here, as it takes only rows that were found in its coordinates.
KERNELS: tuple[Kernel, ...] = (Int8Kernel(), ScaledInt8Kernel(), FLOATS)
_FEW_ROWS = 64  # Beside the probes, so few cost less to multiply than the images' DCT does.


def choose(workload: Workload) -> Kernel:
    return next(kernel for kernel in KERNELS if kernel.suits(workload)).chosen_for(workload)


def for_sample(workload: Workload, n_images: int, operand: Operand) -> Operand:
    """What to multiply a sample by. It stays in reduced coordinates, if it is in them."""
    if operand.kernel.is_reduced:
        return operand
    return Operand(choose(workload._replace(n_images=n_images)), operand.rows)


def for_pass(workload: Workload, operand: Operand) -> tuple[Array, Operand]:
    """The (m, D) rows whose products a full pass will give, and what to multiply by."""
    kernel, rows = choose(workload), operand.kernel.representable(operand.rows)
    if operand.kernel.is_reduced and len(rows) > _FEW_ROWS and kernel is FLOATS:
        return rows, operand
    rows = kernel.representable(rows)
    return rows, Operand(kernel, rows)
