"""The cores and the memory that this process may use, which can be far less than the machine has.

A container's limits, and usually a SLURM job's, are those of a Linux control group. Where SLURM
enforces nothing, its environment variables still say what the job was granted.
"""

import contextlib
import functools
import math
import os
import sys
from collections.abc import Iterator

_OWN_GROUPS = "/proc/self/cgroup"
_HIERARCHY = "/sys/fs/cgroup"


@functools.cache
def n_cores() -> int:
    counts = [os.cpu_count() or 1]
    if sys.platform == "linux":
        counts = [len(os.sched_getaffinity(0))]
    # A quota is so many microseconds of processor time in each period.
    quotas = (*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"))
    counts += [math.ceil(quota_us / period_us) for quota_us, period_us in quotas]
    return min(filter(None, [*counts, _slurm("CPUS_PER_TASK"), _slurm("CPUS_ON_NODE")]))


@functools.cache
def memory_limit_bytes() -> float:
    """The size at which the process would be killed, or infinity if nothing sets one."""
    groups = (*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes"))
    granted_mib = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE")
    return min([granted_mib * 2**20 or math.inf, *(n_bytes for (n_bytes,) in groups)])


def free_bytes() -> int:
    """The memory that the process could take without being swapped out or killed."""
    import psutil

    return int(min(psutil.virtual_memory().available, memory_limit_bytes()))


def resident_bytes() -> int:
    import psutil

    return int(psutil.Process().memory_info().rss)


def release_freed_memory() -> None:
    """Have glibc give back what it keeps for each thread's reuse, as another thread needs it."""
    if sys.platform == "linux":
        import ctypes

        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # musl keeps nothing.
            trim(0)


def _slurm(name: str) -> int:
    """The number in one of SLURM's variables, or 0."""
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() else 0


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for each control group of the process that sets a limit there."""
    for folder in _groups(controller):
        with contextlib.suppress(OSError):
            words = [word for name in names for word in _text(f"{folder}/{name}").split()]
            if all(word.isdecimal() for word in words):  # No limit is written "max" or "-1".
                yield list(map(int, words))


def _groups(controller: str) -> Iterator[str]:
    """The folders of the process's control group and of those above it, whose limits bind it too.

    Version 1 has a hierarchy for each controller. Version 2 has one, whose controller is "".
    """
    with contextlib.suppress(OSError):
        for line in _text(_OWN_GROUPS).splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                steps = path.rstrip("/").split("/")
                for depth in range(len(steps)):
                    yield f"{_HIERARCHY}/{controller}{'/'.join(steps[: depth + 1])}"


def _text(path: str) -> str:
    with open(path) as file:
        return file.read()
