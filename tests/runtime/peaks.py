"""Running a command in a process of its own, and measuring its peak resident size."""

import contextlib
import re
import subprocess
import sys
import threading
from typing import NamedTuple

import psutil
import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# The kernel's high-water mark starts afresh at exec, unlike getrusage's.
_MEASURED = """
import atexit, sys
from streampca_cli.main import main
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
main()
"""


class Measured(NamedTuple):
    status: int
    stdout: str
    stderr: str
    peak_bytes: int

    @property
    def asked_mb(self):
        """The largest amount that its refusals name."""
        return max(map(int, re.findall(r"Pass --memory (\d+)MB", self.stderr)))


def high_water_bytes(status):
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


def start(*words):
    command = [sys.executable, "-c", _MEASURED, *map(str, words), "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def run(*words):
    """The peak is the process's own, or the greatest sum with its children that was seen."""
    sums, done = [0], threading.Event()
    with start(*words) as process:

        def watch():
            while not done.wait(0.03):
                with contextlib.suppress(psutil.Error):
                    parent = psutil.Process(process.pid)
                    sums.append(sum(p.memory_info().rss for p in [parent, *parent.children()]))

        threading.Thread(target=watch).start()
        try:
            stdout, stderr = process.communicate()
        finally:
            done.set()
    peak_bytes = max(*sums, high_water_bytes(stderr))
    return Measured(process.returncode, stdout, stderr.partition("Name:\t")[0], peak_bytes)
