import subprocess
import sys
from pathlib import Path

import pytest

FILES = {
    "test_module.py": "import pytest\npytest.importorskip('absent_module')\n",
    "test_functions.py": """
import pytest
def test_runs(): pass
def test_body(): pytest.skip("no browser")
@pytest.mark.skip(reason="no data")
def test_marked(): pass
""",
}


@pytest.mark.parametrize(
    ("flags", "status", "summary"),
    [
        ("", 0, "1 passed, 3 skipped"),
        ("--fail-on-skip --continue-on-collection-errors", 1, "1 failed, 1 passed, 2 errors"),
        ("--fail-on-skip --numprocesses 1", 1, "1 failed, 1 passed, 2 errors"),
    ],
)
def test_every_kind_of_skip_is_named_and_can_be_made_to_fail(tmp_path, flags, status, summary):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    plugins = ["--disable-plugin-autoload", "-p", "xdist", "-p", "tests.skips"]
    command = [sys.executable, "-m", "pytest", *plugins, "-rs", *flags.split(), tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == status
    for words in (summary, "absent_module", "no browser", "no data"):
        assert words in done.stdout
