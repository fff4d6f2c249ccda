import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
from hatchling.builders.wheel import WheelBuilder

from tests.oracles import crops

ROOT = Path(__file__).parents[2]


def test_the_wheel_runs_the_main_job_outside_the_checkout(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    zipfile.ZipFile(wheel).extractall(site := tmp_path / "site")
    assert list(site.glob("streampca/service/**/*.html"))
    np.save(tmp_path / "a.npy", crops(20, 8, 8))
    script = (
        "import streampca, streampca_cli.main as cli\n"
        f"assert all(m.__file__.startswith({str(site)!r}) for m in (streampca, cli))\n"
        "cli.main()"
    )

    def run(*words):
        command, variables = [sys.executable, "-c", script, *words], {"PYTHONPATH": str(site)}
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | variables)

    run("index", "s.zarr", "a.npy", "-k", "0.9")
    best = json.loads(run("match", "s.zarr", "a.npy#11", "--json"))["matches"][0]
    assert (best["name"], best["distance"]) == (f"{tmp_path}/a.npy#11", 0)
