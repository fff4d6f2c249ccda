import threading
import time

import dask.threaded
import numpy as np
import pytest

from streampca.runtime.compute import Compute, Job
from streampca.store import pieces, pixels
from tests.oracles import archive_of, crops


def reduced(n_jobs, chunk=lambda shared, number: shared + str(number)):
    jobs = [Job(number, 1) for number in range(n_jobs)]
    return Compute(workers=3).reduce("", chunk, jobs, "({} {})".format, lambda: "#")


def test_results_combine_in_one_fixed_tree():
    assert reduced(7) == "(((#0 #1) (#2 #3)) ((#4 #5) #6))"


@pytest.mark.parametrize(("n_images", "n_graphs"), [(600, 0), (9000, 2)])
def test_work_of_several_tasks_is_a_dask_graph_and_one_task_is_not(
    tmp_path, monkeypatch, n_images, n_graphs
):
    titles, get = set(), dask.threaded.get

    def spy(tasks, *arguments, **options):
        titles.update(
            task[0].args[0].func.__name__
            for task in tasks.values()
            if hasattr(task[0], "args") and len(task) == 2
        )
        return get(tasks, *arguments, **options)

    images = crops(n_images, 32, 32)
    archive = archive_of(tmp_path, images[::2])
    archive.ingest(images[1::2])  # A segment is encoded by one task.
    monkeypatch.setattr(dask.threaded, "get", spy)
    archive.fit(5)
    assert len(titles) == n_graphs  # The solver's passes, and the encoding.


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
    snapshot, readers, real = archive_of(tmp_path, images).snapshot(), [], pieces.read_chunks

    def slow(storage, wanted):
        readers.append(threading.current_thread())
        time.sleep(0.03)
        return real(storage, wanted)

    monkeypatch.setattr(pieces, "read_chunks", slow)
    rows = np.concatenate([rows for _, rows in pixels.stream(snapshot, 5, 3990)])
    np.testing.assert_array_equal(rows, images[5:3990].reshape(3985, -1))
    assert readers[0] is threading.current_thread()
    assert readers[0] not in readers[1:]
