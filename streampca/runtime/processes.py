"""Worker processes that end with their parent."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from streampca.errors import StreamPCAError


@contextmanager
def process_pool(workers: int) -> Iterator[Any]:
    import loky

    pool = loky.ProcessPoolExecutor(
        workers, initializer=_follow, initargs=(os.getpid(),), env={"OPENBLAS_NUM_THREADS": "1"}
    )
    try:
        yield pool
    except loky.BrokenProcessPool as error:
        raise StreamPCAError(
            "A decoding process died, perhaps for lack of memory. What was committed is safe; "
            "run the command again with fewer --workers."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and exit when it is killed."""

    def wait() -> None:
        if sys.platform == "win32":  # There a process keeps its parent's id for good.
            import psutil

            with suppress(psutil.NoSuchProcess):
                psutil.Process(parent).wait()
        else:
            while os.getppid() == parent:
                time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()
