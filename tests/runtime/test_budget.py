import threading

import numpy as np
import pytest

import streampca
from streampca.errors import BudgetError
from streampca.runtime import budget, compute, machine
from streampca.runtime.compute import Compute, Job
from streampca.service.turns import Turns

MB = budget.MB


@pytest.mark.parametrize(("cap_mb", "workers"), [(200, 1), (249, 1), (250, 2), (9000, 32)])
def test_workers_are_given_up_before_a_job_is_refused(cap_mb, workers):
    reserved = []
    resources = Compute(cap_mb * MB, 32, reserve=reserved.append)
    allowed, room_bytes = resources.allow("It", lambda n: (20 + 50 * n) * MB)
    assert (allowed.workers, room_bytes) == (workers, (cap_mb - 130) * MB)
    assert reserved == [(20 + 50 * workers) * MB]


def test_a_refusal_names_the_need_of_one_worker():
    with pytest.raises(BudgetError, match="Pass --memory 200MB"):
        Compute(199 * MB, 32).allow("It", lambda n: (20 + 50 * n) * MB)


def test_blas_never_gets_more_threads_than_cores(monkeypatch):
    asked, limit = [], compute.blas_threads
    monkeypatch.setattr(compute, "blas_threads", lambda n: asked.append(n) or limit(n))
    many = Compute(workers=1000)
    assert many.reduce("", lambda _, x: x, [Job(7, 1)], max, int) == 7
    assert asked == [many.local_threads] == [machine.n_cores()]


@pytest.fixture
def confined(tmp_path, monkeypatch):
    """Gives a machine of 64 cores these control groups and variables, and reads its limits."""
    machine.n_cores()  # Were it first asked here, every later test would run on 64 threads.

    def limits(groups="", files=(), **variables):
        (tmp_path / "own").write_text(groups)
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(machine, "_OWN_GROUPS", str(tmp_path / "own"))
        monkeypatch.setattr(machine, "_HIERARCHY", str(tmp_path))
        monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
        monkeypatch.setattr("os.cpu_count", lambda: 64)
        monkeypatch.setattr("os.environ", variables)
        for name in ("n_cores", "memory_limit_bytes"):  # Not the answers that are cached.
            monkeypatch.setattr(machine, name, getattr(machine, name).__wrapped__)
        return machine.n_cores(), budget.default_bytes() // MB

    return limits


@pytest.mark.parametrize(
    ("groups", "files", "variables", "expected"),
    [
        ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, {}, (64, 1000)),
        ("0::/\n", {"cpu.max": "150000 100000", "memory.max": 400 * MB}, {}, (2, 300)),
        (
            "0::/slurm/job_7/step_0\n",
            {"slurm/job_7/memory.max": 800 * MB, "slurm/job_7/step_0/memory.max": "max"},
            {"SLURM_CPUS_ON_NODE": "8", "SLURM_CPUS_PER_TASK": "4"},
            (4, 600),
        ),
        (
            "4:memory:/docker/ab\n3:cpu,cpuacct:/docker/ab\n",
            {
                "memory/memory.limit_in_bytes": 400 * MB,
                "cpu/cpu.cfs_quota_us": 300000,
                "cpu/cpu.cfs_period_us": 100000,
            },
            {},
            (3, 300),
        ),
        ("1:cpu:/\n", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 1}, {}, (64, 1000)),
        ("", {}, {"SLURM_CPUS_ON_NODE": "2", "SLURM_MEM_PER_CPU": "256"}, (2, 402)),
        ("", {}, {"SLURM_MEM_PER_NODE": "0"}, (64, 1000)),
    ],
)
def test_the_defaults_keep_to_a_container_or_a_slurm_job(
    confined, groups, files, variables, expected
):
    assert confined(groups, files, **variables) == expected


def test_a_large_job_does_not_raise_the_cap_past_the_containers(confined):
    confined("0::/\n", {"memory.max": 2000 * MB})
    assert Compute().allow("It", lambda _: 1200 * MB).room_bytes == 1370 * MB
    with pytest.raises(BudgetError, match="the budget is 1500MB"):
        Compute().allow("It", lambda _: 1400 * MB)


def test_a_job_waits_until_its_memory_is_free():
    free, order = [], []
    turns = Turns(100, free.append)

    def second():
        with turns.turn() as reserve:
            reserve(500)  # More than there is, so it runs alone.
            order.append("second")

    with turns.turn() as reserve:
        reserve(30)
        (thread := threading.Thread(target=second)).start()
        thread.join(0.1)
        order.append("first")
    thread.join()
    assert (order, free) == (["first", "second"], [70, 100, 0, 100])


def test_index_refuses_a_fit_or_an_update_before_it_copies_anything(tmp_path):
    wide = np.random.default_rng(0).integers(0, 256, (150, 256, 512), np.uint8)
    tight = streampca.Archive(tmp_path / "s", memory="190MB")
    with pytest.raises(BudgetError, match="Keeping"):
        tight.index(wide, 100)
    assert not (tmp_path / "s").exists()
    assert tight.index(wide[:4], 100).model.n_components == 3  # So few images do fit.
    assert tight.index(wide[:4]).ingested.unchanged == 4
    streampca.Archive(tmp_path / "s").index(wide[4:140])
    with pytest.raises(BudgetError, match="Keeping"):
        tight.index(wide[140:])
    assert len(tight) == 140
