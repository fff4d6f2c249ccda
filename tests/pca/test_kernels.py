"""The contract that every kernel keeps, against float64."""

import pickle
import threading

import numkong
import numpy as np
import pytest

from streampca.pca.datasets import ArrayData
from streampca.pca.kernels import choice
from streampca.pca.kernels.base import Operand, Workload
from streampca.pca.kernels.dct import truncated_dct
from streampca.pca.kernels.floats import FLOATS
from streampca.pca.kernels.int8 import Int8Kernel
from streampca.pca.kernels.scaled_int8 import ScaledInt8Kernel
from streampca.pca.linalg.blocks import make_centering
from streampca.pca.linalg.estimate import N_PROBES, probes
from streampca.pca.solver.passes import Passes
from streampca.pca.solver.plan import N_WORST_ROWS, Plan
from streampca.runtime.compute import Compute
from tests.oracles import crops, rows_of

N_IMAGES, SHAPE, N_VALUES, WIDTH = 300, (32, 28, 3), 2688, 40
DCT = truncated_dct(SHAPE, WIDTH, "float32")
pytestmark = pytest.mark.usefixtures("with_int8")


class Weighted(ArrayData):
    """Image i weighs 1 + i % 3."""

    def stream(self):
        ((_, rows),) = super().stream()
        yield 1.0 + np.arange(len(rows)) % 3, rows

    def part(self, start, stop):
        return self


class Pickling(Compute):
    """As on a cluster: a task gets a copy of its function, and its arrays by `broadcast`."""

    def reduce(self, title, chunk, jobs, combine, shared):
        sent = pickle.dumps(chunk)
        assert len(sent) < 1000
        return super().reduce(title, pickle.loads(sent), jobs, combine, shared)


# The kernel for weighted bytes takes only deferred rows, and is tested with those.
OF_ARRAYS = [kernel for kernel in choice.KERNELS if not isinstance(kernel, ScaledInt8Kernel)]


@pytest.fixture(params=[*OF_ARRAYS, DCT], ids=lambda kernel: type(kernel).__name__)
def kernel(request):
    return request.param


@pytest.fixture(scope="module")
def images():
    return crops(N_IMAGES, *SHAPE[:2])


@pytest.fixture(scope="module")
def centering(images):
    return make_centering(rows_of(images).mean(axis=0), 50, "uint8", "float32")


def basis_for(kernel, data, centering):
    """The images' leading directions, in the kernel's coordinates."""
    return np.linalg.svd(kernel.images(data, centering)[::4], full_matrices=False)[2][:WIDTH]


def multiply(kernel, data, centering, basis, *, probe):
    passes = Passes(centering, Plan(WIDTH, 1, 1, 128, 1), Pickling(), Workload("uint8", N_VALUES))
    return passes.multiply("", data, Operand(kernel, basis), probe=probe)


def assert_rows_close(found, exact, share):
    assert (np.linalg.norm(found - exact, axis=-1) <= share * np.linalg.norm(exact, axis=-1)).all()


@pytest.mark.parametrize("probe", [True, False], ids=["pass", "sample"])
@pytest.mark.parametrize("dataset", [ArrayData, Weighted])
def test_a_pass_gives_the_moments(kernel, images, centering, dataset, probe):
    data = dataset(images)
    basis = basis_for(kernel, data, centering)
    found = multiply(kernel, data, centering, basis, probe=probe)

    ((weights, _),) = data.stream()
    centred, rows = rows_of(images) - centering.origin, rows_of(kernel.representable(basis.copy()))
    codes = centred @ np.concatenate([rows, probes(N_VALUES)[: N_PROBES * probe]]).T
    is_reduced = kernel.is_reduced and not probe
    if is_reduced:
        centred = centred @ kernel.representable(np.eye(basis.shape[1])).T
    # Half a step of 1/127 bounds the error of a quantized code; here it averages out to less.
    is_rough = kernel.quantizes and dataset is ArrayData
    assert_rows_close(found.products, codes.T * weights @ centred, 0.02 if is_rough else 2e-5)
    assert found.weight == weights.sum()
    squares = np.vecdot(centred, centred)
    allowed = 1e-6 * is_reduced * (weights @ np.sqrt(squares))  # Sums of 8-bit pixels are exact.
    assert np.linalg.norm(found.sums - weights @ centred) <= allowed
    assert found.squares == pytest.approx(weights @ squares, rel=1e-6 * is_reduced, abs=0)
    if probe:
        left = weights * (squares - np.square(codes[:, :WIDTH]).sum(axis=1))
        worst = np.sort(np.argsort(-left)[:N_WORST_ROWS])
        assert_rows_close(found.worst_rows, (centred * np.sqrt(weights)[:, None])[worst], 1e-6)


def test_an_encoder_projects_and_measures(kernel, images, centering):
    x = rows_of(images)
    centering = centering._replace(origin=x.mean(axis=0).astype(np.float32))
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(N_VALUES, 12)))[0].T.astype("f4")
    encode = pickle.loads(pickle.dumps(kernel.encoder(centering, basis)))
    blocks = list(encode(np.array_split(images.reshape(N_IMAGES, -1), 7), 128))
    codes, left, norms = (
        np.concatenate(each)
        for each in zip(*((p.codes, p.residuals, n) for p, n in blocks), strict=True)
    )
    centred = x - centering.origin
    exact, squares = centred @ basis.T, np.vecdot(centred, centred)
    assert (np.square(codes - exact).max(axis=1) < 1e-10 * squares).all()
    assert (np.abs(left - np.square(centred - exact @ basis).sum(axis=1)) < 1e-5 * squares).all()
    np.testing.assert_allclose(norms, np.c_[x.mean(axis=1), x.std(axis=1)] * N_VALUES**0.5, 1e-12)


@pytest.mark.parametrize(
    "change",
    [
        {"stored": "uint16"},
        {"n_values": 1023},
        {"n_images": 4095},
        {"tol": 9e-5},
        {"dtype": "float64"},
        {"scale": 2.0},
    ],
    ids=str,
)
def test_8_bits_are_chosen_only_where_they_suit(change):
    workload = Workload("uint8", 1024, 4096, 1e-4)
    assert isinstance(choice.choose(workload), Int8Kernel)
    assert choice.choose(workload._replace(**change)) is FLOATS


@pytest.mark.parametrize(
    ("stored", "n_rows", "chosen"),
    [("float32", 65, type(DCT)), ("float32", 64, type(FLOATS)), ("uint8", 65, Int8Kernel)],
)
def test_a_full_pass_keeps_the_dct_only_where_it_saves_work(stored, n_rows, chosen):
    coefficients = np.eye(n_rows, len(DCT.down) * DCT.across.shape[1], dtype=np.float32)
    rows, operand = choice.for_pass(Workload(stored, N_VALUES), Operand(DCT, coefficients))
    assert type(operand.kernel) is chosen
    np.testing.assert_allclose(operand.kernel.representable(operand.rows.copy()), rows, rtol=1e-6)


def test_spare_threads_share_an_8_bit_task_and_change_no_bits(images, centering, monkeypatch):
    monkeypatch.setattr("streampca.runtime.compute.n_cores", lambda: 4)
    names, real = set(), numkong.dots_packed

    def recorded(*arguments):
        names.add(threading.current_thread().name)
        return real(*arguments)

    monkeypatch.setattr(numkong, "dots_packed", recorded)
    data, found = ArrayData(images), []
    operand = Operand(Int8Kernel(), basis_for(FLOATS, data, centering))
    for workers in (1, 3):
        plan, compute = Plan(WIDTH, 1, 1, 512, 1), Compute(workers=workers)
        passes = Passes(centering, plan, compute, Workload("uint8", N_VALUES))
        found.append(passes.multiply("", data, operand, probe=True))
        assert (len(names) > 1) == (workers > 1)
    np.testing.assert_equal(*found)
