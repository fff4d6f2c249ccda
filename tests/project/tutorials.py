"""Follows a tutorial as a reader would, with the commands that its Markdown shows.

    python -m tests.project.tutorials [photos] [movie] [cluster]

That rewrites the tutorials' printed output and pictures. It needs Chromium and the `embed` extra.

Every `sh` and `python` block runs, in one shell and an empty folder. The `text` block after it is
what it prints. A picture `TUTORIAL/NAME` is the file NAME that the commands have left by then.
A comment on the line before a block or a picture changes that:

    <!-- not run -->                      it installs something, or needs another machine
    <!-- needs PyTorch -->                only `make test-embed` runs it
    <!-- serves -->                       it is stopped once the page that it names has loaded
    <!-- screenshot: FILE SELECTOR -->    the picture is that element of an HTML file
"""

import contextlib
import math
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from PIL import Image

FOLDER = Path(__file__).parents[2] / "docs" / "tutorials"
NAMES = sorted(page.stem for page in FOLDER.glob("*.md"))
HOST = "127.0.0.1"
SHOWN_FOLDER = "/home/you/tutorial"
TIMEOUT_S = 120
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
OPENCV, FASHION = "/usr/share/doc/opencv-doc/examples/data", "/usr/share/datasets/fashion-mnist"

_STEP = re.compile(
    r"^(?:<!-- (?P<mark>[^\n]*) -->\n)?"
    r"(?:```(?P<language>sh|python)\n(?P<code>.*?)^```\n(?:\n```text\n(?P<output>.*?)^```\n)?"
    r"|!\[[^]]*\]\((?P<picture>\w+/[^)]+)\))",
    re.MULTILINE | re.DOTALL,
)
_MARK = re.compile(r"|not run|needs PyTorch|serves|screenshot: \S+ .+")
_PORT = re.compile(rf"(?:(?<={re.escape(HOST)}:)|(?<=--port ))[1-9]\d+")
_DURATION = re.compile(r"\b[\d.]+ ?m?s\b")
_NUMBER = re.compile(r"(\d+(?:,\d{3})*(?:\.\d+)?)")


class Printed(NamedTuple):
    """What a block printed, and what the page shows at `span`, which is (-1, -1) if nothing."""

    code: str
    shown: str
    actual: str
    span: tuple[int, int]

    def is_current(self):
        return is_same_text(self.shown, self.actual)


class Drawn(NamedTuple):
    """A picture in the repository, and the one that the commands drew."""

    shown: Path
    actual: Path

    def is_current(self):
        return self.shown.exists() and is_same_picture(self.shown, self.actual)


def is_same_text(shown, actual):
    """Equal but for spacing, durations, and what another processor's rounding may change."""
    shown, actual = (
        _NUMBER.split(" ".join(_DURATION.sub("TIME", text).split())) for text in (shown, actual)
    )
    return shown[::2] == actual[::2] and all(map(_is_same_number, shown[1::2], actual[1::2]))


def _is_same_number(shown, actual):
    a, b = (float(text.replace(",", "")) for text in (shown, actual))
    if "." in shown:
        last_digit = 10.0 ** -len(shown.partition(".")[2])
        # The 0.01 is for distances between embeddings, with and without bfloat16.
        return math.isclose(a, b, rel_tol=0.01, abs_tol=max(1.5 * last_digit, 0.01))
    return a == b


def is_same_picture(shown, actual):
    """No square of 16 pixels differs by 32 levels. Fonts' edges pass, and another tile does not."""
    with Image.open(shown) as a, Image.open(actual) as b:
        if not np.allclose(a.size, b.size, rtol=0.01):
            return False
        grid = math.ceil(a.width / 16), math.ceil(a.height / 16)
        means = [np.float32(one.convert("RGB").resize(grid, Image.BOX)) for one in (a, b)]
    difference = abs(means[0] - means[1])
    return difference.max() < 32 and difference.mean() < 2


class Shell:
    """One bash, so that variables and background jobs last from block to block."""

    def __init__(self, scratch):
        self.scratch, self.folder, self.ports = scratch, scratch / "you" / "tutorial", {}
        self.folder.mkdir(parents=True)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        # No account of the reader's own may take part.
        env = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "FSSPEC_"))}
        self.process = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail"],
            cwd=self.folder,
            env=env | {"PATH": path, "AWS_EC2_METADATA_DISABLED": "true", "no_proxy": HOST},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()

    def run(self, code):
        """What the code prints. Each port that it names is changed for a free one."""
        code = _PORT.sub(lambda found: self.ports.setdefault(found[0], _free_port()), code)
        script, log = self.scratch / "block.sh", self.scratch / "block.log"
        script.write_text(code)
        print(f"source '{script}' </dev/null >'{log}' 2>&1; echo", file=self.process.stdin)
        self.process.stdin.flush()
        assert self.process.stdout.readline(), f"This failed:\n{code}\n{log.read_text()}"
        if re.search(r"&$", code, re.MULTILINE):
            for port in _PORT.findall(code):
                _wait_for(int(port))
        return self._as_shown(log.read_text())

    def serve(self, code):
        log = self.scratch / "server.log"
        self.run(f"{code.strip()} >'{log}' 2>&1 &\n")
        (port,) = _PORT.findall(code)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{HOST}:{self.ports[port]}/", timeout=TIMEOUT_S) as reply:
            assert reply.headers.get_content_type() == "text/html"
        printed = self._as_shown(log.read_text())
        self.run("kill $!")
        return printed

    def _as_shown(self, text):
        shown_ports = {free: shown for shown, free in self.ports.items()}
        text = _PORT.sub(lambda found: shown_ports.get(found[0], found[0]), text)
        return text.replace(str(self.folder), SHOWN_FOLDER)


def _free_port():
    with socket.create_server((HOST, 0)) as server:
        return str(server.getsockname()[1])


def _wait_for(port):
    deadline = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline:
        with contextlib.suppress(ConnectionError), socket.create_connection((HOST, port)):
            return
        time.sleep(0.05)
    raise AssertionError(f"No server started at {HOST}:{port}.")


def _screenshot(file, selector, picture):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = browser.new_page(viewport={"width": 1200, "height": 900}, bypass_csp=True)
        page.goto(file.as_uri())
        # The report asks for the system's font, which would move the layout from one to the next.
        page.add_style_tag(content='* { font-family: "DejaVu Sans" !important }')
        page.locator(selector).screenshot(path=picture)
    in_256_colors = Image.open(picture).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
    in_256_colors.save(picture, optimize=True)


def follow(name, scratch, *, pretrained=False):
    """Runs a tutorial under `scratch`. Gives a record for each of its outputs and pictures."""
    results = []
    with contextlib.closing(Shell(scratch.resolve())) as shell:
        for step in _STEP.finditer((FOLDER / f"{name}.md").read_text()):
            mark, code = step["mark"] or "", step["code"]
            assert _MARK.fullmatch(mark), mark
            if mark == "not run" or (mark == "needs PyTorch" and not pretrained):
                continue
            if step["picture"]:
                shown = FOLDER / step["picture"]
                if mark.startswith("screenshot"):
                    _, file, selector = mark.split(" ", 2)
                    _screenshot(shell.folder / file, selector, shell.folder / shown.name)
                results.append(Drawn(shown, shell.folder / shown.name))
                continue
            script = f"python - <<'END'\n{code}END\n" if step["language"] == "python" else code
            actual = shell.serve(script) if mark == "serves" else shell.run(script)
            results.append(Printed(code, step["output"] or "", actual, step.span("output")))
    return results


def _skip_unless_equipped(name):
    text = (FOLDER / f"{name}.md").read_text()
    for folder in OPENCV, FASHION:
        if folder in text and not Path(folder).is_dir():
            pytest.skip(f"Debian's sample data was not found at {folder}")
    if "<!-- screenshot" in text and not shutil.which("chromium"):
        pytest.skip("there is no chromium on PATH")


def check(name, scratch, *, pretrained=False):
    """Fails with all that the page shows wrongly."""
    _skip_unless_equipped(name)
    results = follow(name, scratch, pretrained=pretrained)
    faults = [
        f"{one.code}--- printed\n{one.actual}--- but the page shows\n{one.shown}"
        if isinstance(one, Printed)
        else f"{one.shown} is not what the commands drew, {one.actual}\n"
        for one in results
        if not one.is_current()
    ]
    remedy = f"If that is right, run `python -m {__name__} {name}` and reread the page's prose."
    assert not faults, "\n".join([*faults, remedy])


def rewrite(name):
    """Replaces what is out of date, and leaves the rest as it is."""
    page = FOLDER / f"{name}.md"
    text = page.read_text()
    with tempfile.TemporaryDirectory() as scratch:
        for one in reversed(follow(name, Path(scratch), pretrained=True)):
            if one.is_current():
                continue
            if isinstance(one, Drawn):
                one.shown.parent.mkdir(exist_ok=True)
                shutil.copyfile(one.actual, one.shown)
                print(f"Drew {one.shown}.")
                continue
            start, end = one.span
            assert start >= 0, f"Add a text block after\n{one.code}which prints\n{one.actual}"
            text = text[:start] + one.actual + text[end:]
            print(f"Rewrote the output of {one.code.splitlines()[0]}")
    page.write_text(text)


if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        rewrite(name)
