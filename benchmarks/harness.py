"""Timing contestants side by side.

Import this before NumPy: it frees BLAS to pick its kernel, and lets Python keep compiled modules.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE"):
    os.environ.pop(_name, None)

STREAMPCA = str(Path(sys.executable).with_name("streampca"))


class Run(NamedTuple):
    seconds: float
    peak_mb: float
    output: str


def run(*command, repeats=1, before=None):
    """The median of `repeats` runs of a whole process. `before` runs untimed ahead of each."""
    runs = []
    for _ in range(repeats):
        if before:
            before()
        runs.append(_run_once([str(word) for word in command]))
    return sorted(runs)[(len(runs) - 1) // 2]


def warm(*paths):
    """Bring files into the page cache, so that no contestant is timed on the disk."""
    for path in paths:
        with open(path, "rb") as file:
            while file.read(1 << 24):
                pass


def _run_once(command):
    # GNU time gives the process's own peak; ours would count this process's memory at the fork.
    with tempfile.NamedTemporaryFile("r") as usage, tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        timed = ["/usr/bin/time", "-f", "%M", "-o", usage.name, *command]
        with psutil.Popen(timed, stdout=output, stderr=subprocess.PIPE, text=True) as process:
            family_bytes = 0
            while True:
                try:
                    errors = process.communicate(timeout=0.25)[1]
                    break
                except subprocess.TimeoutExpired:
                    family_bytes = max(family_bytes, _resident_bytes(process))
        seconds = time.perf_counter() - start
        if process.returncode:
            raise RuntimeError(f"{' '.join(command)} ended with {process.returncode}: {errors}")
        output.seek(0)
        return Run(seconds, max(int(usage.read()) * 1024, family_bytes) / 1e6, output.read())


def _resident_bytes(process):
    try:
        return sum(child.memory_info().rss for child in process.children(recursive=True))
    except psutil.NoSuchProcess:
        return 0


def seconds(call, repeats=5):
    """The median time of a warm call."""
    call()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def describe_machine():
    import numpy  # noqa: F401  Loads the BLAS that threadpoolctl reports.
    from threadpoolctl import threadpool_info

    blas = next(info for info in threadpool_info() if info["user_api"] == "blas")
    kernel = f"{blas['internal_api']} {blas['version']}, kernel {blas.get('architecture')}"
    print(f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 1e9:.0f} GB, {kernel}\n")


def header(*titles):
    """Start a Markdown table."""
    print()
    row(*titles)
    print("|" + "---|" * len(titles))


def row(*cells):
    shown = (f"{cell:.3g}" if isinstance(cell, float) and cell < 1000 else cell for cell in cells)
    text = (f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in shown)
    print("| " + " | ".join(text) + " |", flush=True)
