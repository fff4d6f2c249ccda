import json
import re
import subprocess
import sys

import numpy as np
import pytest

from tests.oracles import archive_of, crops

# The kernel's high-water mark starts afresh at exec, unlike getrusage's.
MEASURED = """
import atexit, sys
from streampca_cli.main import main
atexit.register(lambda: print(open("/proc/self/status").read(), file=sys.stderr))
main()
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def run(*words):
    command = [sys.executable, "-c", MEASURED, *map(str, words), "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    return done, int(re.search(r"VmHWM:\s*(\d+)", done.stderr)[1]) * 1024


def test_no_square_matrix_exists_for_large_images(tmp_path):
    store = archive_of(tmp_path, crops(600, 256, 256)).store.name
    done, peak_bytes = run("fit", store, "--memory", "2GB")
    assert json.loads(done.stdout)["n_components"] == 100
    assert json.loads(done.stdout)["estimated_error"] <= 3e-4
    assert peak_bytes < 2e9


@pytest.mark.parametrize("solver", ["auto", "tsqr"])
def test_the_amount_that_a_refusal_names_is_enough_and_is_kept_to(tmp_path, solver):
    archive = archive_of(tmp_path, crops(9000, 64, 64) if solver == "auto" else crops(6000, 18, 18))
    fit = ("fit", archive.store.name, "-k", 60, "--solver", solver)
    refused, _ = run(*fit, "--memory", "100MB")
    assert refused.returncode == 1
    assert archive.info().version == 2
    amount = re.search(r"Pass --memory (\d+)MB", refused.stderr)[1]
    for megabytes in (int(amount), int(amount) + 150):
        plan = json.loads(run(*fit, "--dry-run", "--memory", f"{megabytes}MB")[0].stdout)
        done, peak_bytes = run(*fit, "--memory", f"{megabytes}MB")
        assert done.returncode == 0, done.stderr
        assert peak_bytes <= plan["peak_bytes"] <= megabytes * 1e6


def test_an_array_larger_than_the_budget_is_indexed_and_updated(tmp_path):
    rng, tile = np.random.default_rng(0), crops(3000, 48, 48)
    for name in ("a", "b"):
        np.save(tmp_path / name, tile[rng.integers(3000, size=50_000 if name == "a" else 20_000)])
        done, peak_bytes = run(
            "index", tmp_path / "s", tmp_path / f"{name}.npy", "-k", 20, "--memory", "280MB"
        )
        assert done.returncode == 0, done.stderr
        assert peak_bytes <= 280e6
    done, peak_bytes = run(
        "export", tmp_path / "s", "--codes", tmp_path / "c.npy", "--memory", "280MB"
    )
    assert np.load(tmp_path / "c.npy").shape == (70_000, 20)
    assert peak_bytes <= 280e6
