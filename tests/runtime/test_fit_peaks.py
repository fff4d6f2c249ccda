import json

import numpy as np
import pytest

from tests.oracles import archive_of, crops
from tests.runtime.peaks import linux_only, run

pytestmark = linux_only


def test_a_model_that_the_budget_cannot_hold_is_fitted_updated_and_used(tmp_path):
    """With its sketch, the model takes 230 MB. The interpreter is allowed another 130."""
    rng, cap = np.random.default_rng(0), ("--memory", "320MB")
    frames = rng.integers(0, 40, (41, 1024, 1024), np.uint8)
    frames += np.kron(crops(41, 256, 256)[..., 0] // 2, np.ones((4, 4), np.uint8))
    store = archive_of(tmp_path, frames[:40]).store.name
    np.save(more := tmp_path / "more.npy", frames[40:])
    plan = json.loads(run("fit", store, "-k", 36, "--dry-run", *cap).stdout)
    done = run("fit", store, "-k", 36, *cap)
    assert json.loads(done.stdout)["estimated_error"] <= 3e-4
    assert done.peak_bytes <= plan["peak_bytes"] <= 320e6
    for command, *words in (["index"], ["match"], ["reconstruct", "-o", tmp_path / "out"]):
        done = run(command, store, more, *words, *cap)
        assert done.status == 0, done.stderr
        assert done.peak_bytes <= 320e6


@pytest.mark.parametrize("solver", ["auto", "tsqr"])
def test_the_amount_that_a_refusal_names_is_enough_and_is_kept_to(tmp_path, solver):
    archive = archive_of(tmp_path, crops(9000, 64, 64) if solver == "auto" else crops(6000, 18, 18))
    fit = ("fit", archive.store.name, "-k", 60, "--solver", solver)
    refused = run(*fit, "--memory", "100MB")
    assert refused.status == 1
    assert archive.info().version == 2
    for megabytes in (refused.asked_mb, refused.asked_mb + 150):
        plan = json.loads(run(*fit, "--dry-run", "--memory", f"{megabytes}MB").stdout)
        done = run(*fit, "--memory", f"{megabytes}MB")
        assert done.status == 0, done.stderr
        assert done.peak_bytes <= plan["peak_bytes"] <= megabytes * 1e6


def test_an_array_larger_than_the_budget_is_indexed_and_updated(tmp_path):
    rng, tile = np.random.default_rng(0), crops(3000, 48, 48)
    for name in ("a", "b"):
        np.save(tmp_path / name, tile[rng.integers(3000, size=50_000 if name == "a" else 20_000)])
        done = run("index", tmp_path / "s", tmp_path / f"{name}.npy", "-k", 20, "--memory", "280MB")
        assert done.status == 0, done.stderr
        assert done.peak_bytes <= 280e6
    done = run("export", tmp_path / "s", "--codes", tmp_path / "c.npy", "--memory", "280MB")
    assert np.load(tmp_path / "c.npy").shape == (70_000, 20)
    assert done.peak_bytes <= 280e6
