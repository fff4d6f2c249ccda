"""The examples that denoise a scan and take the background out of a video."""

import runpy
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
VIDEO = Path("/usr/share/doc/opencv-doc/examples/data/vtest.avi")
pytestmark = pytest.mark.usefixtures("no_fsync")


def run(monkeypatch, name, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
    return runpy.run_path(str(EXAMPLES / name))


def test_a_sparse_scan_is_denoised(monkeypatch):
    found = run(monkeypatch, "scan.py", 32)
    denoised, mask = found["denoised"], found["mask"]
    assert (denoised.shape, found["scores"].shape) == ((32, 32, 48, 48), (32, 32, 3))
    assert (np.isnan(denoised) == ~mask).all()
    assert found["counts"][..., mask].mean() < 1
    assert min(found["correlations"]) > 0.95
    assert found["noise"] / found["error"] >= 25
    assert abs(found["mean_ratio"] - 1) <= 0.02


def test_the_residual_shows_the_walkers_and_not_the_street(monkeypatch, tmp_path):
    if not VIDEO.exists():
        pytest.skip(f"Debian's opencv-doc was not found at {VIDEO}")
    found = run(monkeypatch, "walkers.py", tmp_path, "64x48")
    for case in ("steady light, -k 0", "clouds, -k 1"):
        assert found["walkers_kept"][case] > 0.8
        assert found["street_left"][case] < 0.1
    assert found["street_left"]["clouds, -k 0"] > 0.2
