import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("there is no chromium on PATH")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


def _watched(page):
    """It fails its test on a script error, a broken policy, or a request to anywhere else."""
    faults, own = [], re.compile(r"(blob:)?http://127\.0\.0\.1:|data:|file:")
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
    page.on("request", lambda request: own.match(request.url) or faults.append(request.url))
    yield page
    page.close()
    assert not faults


@pytest.fixture
def page(browser):
    yield from _watched(browser.new_page())


@pytest.fixture
def phone(browser):
    size = {"width": 320, "height": 640}
    yield from _watched(browser.new_page(viewport=size, has_touch=True, is_mobile=True))
