import threading
import time

import numpy as np
import pytest

from streampca.runtime import reduction
from streampca.runtime.compute import Compute
from streampca.runtime.reduction import Job
from streampca.store import pixels
from tests.oracles import archive_of


def reduced(n_jobs, chunk=lambda shared, number: shared + str(number)):
    jobs = [Job(number, 1) for number in range(n_jobs)]
    return Compute(workers=3).reduce("", chunk, jobs, "({} {})".format, lambda: "#")


def test_results_combine_in_one_tree_with_or_without_dask(monkeypatch):
    assert reduced(7) == "(((#0 #1) (#2 #3)) ((#4 #5) #6))"
    direct = [reduced(n_jobs) for n_jobs in range(1, reduction.FEW_JOBS + 1)]
    monkeypatch.setattr(reduction, "FEW_JOBS", 0)
    assert [reduced(n_jobs) for n_jobs in range(1, len(direct) + 1)] == direct


@pytest.mark.parametrize("n_jobs", [16, 40])
def test_a_failing_task_stops_the_rest(n_jobs):
    begun = []

    def fail(_, number):
        begun.append(number)
        raise KeyError(number)

    with pytest.raises(KeyError):
        reduced(n_jobs, fail)
    assert len(begun) < n_jobs


def test_a_slow_disk_is_read_ahead(tmp_path, monkeypatch):
    images = np.random.default_rng(0).integers(0, 256, (4000, 64, 64), np.uint8)
    snapshot, readers, real = archive_of(tmp_path, images).snapshot(), [], pixels.read_chunks

    def slow(storage, wanted):
        readers.append(threading.current_thread())
        time.sleep(0.03)
        return real(storage, wanted)

    monkeypatch.setattr(pixels, "read_chunks", slow)
    rows = np.concatenate([rows for _, rows in pixels.stream(snapshot, 5, 3990)])
    np.testing.assert_array_equal(rows, images[5:3990].reshape(3985, -1))
    assert readers[0] is threading.current_thread()
    assert readers[0] not in readers[1:]
