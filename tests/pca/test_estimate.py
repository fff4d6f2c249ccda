"""The error estimate against a float64 oracle. `benchmarks/accuracy.py hard` runs a wider set."""

import pytest

from tests.pca.hard import Case, judge

CASES = [
    # The components leave so little that float32 can neither reach it nor measure it.
    Case("low_rank 1e-06", "tall", "float32", 20, 3e-4, 814411),
    Case("low_rank 1e-07", "wide", "float32", 10, 3e-4, 933520),
    Case("low_rank 1e-05", "few", "float32", 20, 3e-4, 121493),
    Case("low_rank 1e-05", "tall", "float64", 10, 1e-6, 969111),
    Case("low_rank 0.0001", "few", "float32", 20, 3e-4, 1028377),
    Case("low_rank 1e-05", "wide", "uint16", 20, 1e-6, 682055),
    # The sketch's rounding looks like a residual of the weak components.
    Case("power_law 2", "few", "float32", 20, 1e-6, 977335),
    Case("steep 1e-05", "tall", "uint8", 50, 3e-4, 358397),
    # Strong directions that the start barely touches: fewer than k, as many, and more.
    Case("hot_pixels -3", "tall", "float32", 10, 3e-4, 59219),
    Case("hot_pixels -3", "wide", "float32", 20, 1e-2, 354265),
    Case("hot_pixels 0", "large", "uint16", 50, 3e-4, 1029521),
    Case("hot_pixels 5", "tall", "float64", 20, 1e-6, 96562),
    Case("rare_class 3", "tall", "float32", 5, 1e-2, 752218),
    # After several passes the variances need measuring.
    Case("saturated 1e-05", "wide", "float32", 20, 1e-6, 631493),
    Case("plateau 200", "wide", "float32", 5, 1e-6, 411557),
    # A flat spectrum needs every row in every pass.
    Case("noise", "large", "float32", 50, 3e-4, 480331),
    Case("feature_scales 1e+16", "few", "float64", 20, 3e-4, 189003),
    Case("textures 40", "wide", "uint8", 20, 3e-4, 0),
    Case("faint_texture", "wide", "uint16", 10, 3e-4, 0),
    Case("grain grass", "tall", "uint8", 20, 3e-4, 0),
    Case("gap 0.7", "few", "uint8", 10, 3e-4, 0),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: " ".join(map(str, case[:5])))
def test_the_tolerance_is_met_and_the_estimate_is_near_the_truth(case):
    verdict = judge(case)
    assert verdict.faults == [], verdict
