"""The limit on BLAS's threads, which is the whole process's."""

import threading

from streampca.runtime import compute


def test_an_abandoned_map_may_be_collected_while_the_limit_is_being_set(monkeypatch):
    abandoned, controller = compute.Compute(workers=2).map(abs, range(9)), compute._blas()
    next(abandoned)

    def collecting():
        abandoned.close()  # As the garbage collector may do at any allocation.
        return controller

    def limit():
        with compute.blas_threads(1):
            pass

    monkeypatch.setattr(compute, "_blas", collecting)
    thread = threading.Thread(target=limit, daemon=True)
    thread.start()
    thread.join(20)
    assert not thread.is_alive()
