import os
import subprocess
import sys
from pathlib import Path

import streampca

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(example, *arguments, **environment):
    command = [sys.executable, EXAMPLES / example, *arguments]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_the_laptop_example():
    lines = run("laptop.py")
    assert lines[0].startswith("<Model of 100 images")
    assert (lines[1].split()[0], Path(lines[1]).name) == ("0", "000.png")
    assert lines[4].startswith("<Model of 99 images")
    assert lines[5] == "Indexed again: 1 added."


def test_the_cluster_example(cluster, s3):
    arguments = cluster.scheduler_address, f"{s3.url}/store.zarr"
    lines = run("cluster_s3.py", *arguments, AWS_ENDPOINT_URL=s3.proxy.endpoint)
    assert lines[0] == "<Model of 2,000 images: 16 components, 100.0% of the variance>"
    assert (lines[1].split()[0], lines[1][-2:]) == ("0", "#0")
    assert len(streampca.open(arguments[1], storage_options=s3.options)) == 2000
