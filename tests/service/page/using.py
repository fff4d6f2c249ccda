"""Doing and seeing things on the page."""

import base64
import re
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

_PIXELS = """async (img) => {
  await img.decode();
  const pen = new OffscreenCanvas(img.naturalWidth, img.naturalHeight).getContext("2d");
  pen.drawImage(img, 0, 0);
  const { data } = pen.getImageData(0, 0, pen.canvas.width, pen.canvas.height);
  return [...data.filter((_, i) => i % 4 === 0)];
}"""
_DROP = """(files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, text] of Object.entries(files)) {
    dataTransfer.items.add(new File([Uint8Array.from(atob(text), (c) => c.charCodeAt())], name));
  }
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def drop(page, files):
    page.evaluate(_DROP, {name: base64.b64encode(data).decode() for name, data in files.items()})


def eventually(page, look, is_right):
    """What `look` gives, once it is right."""
    for _ in range(400):
        if is_right(seen := look()):
            return seen
        page.wait_for_timeout(50)
    pytest.fail(f"The page still shows {seen}")


def pixels_of(page, selector):
    """The red channel of a picture, or nothing while it is loading."""
    img = page.locator(f"{selector}[src]").first
    return np.array(img.evaluate(f"(img) => ({_PIXELS})(img).catch(() => [])"))


def expect_pixels(page, selector, expected):
    """Wait until a picture shows `expected`, to within rounding."""
    wanted = expected.ravel().clip(0, 255)

    def is_right(shown):
        return shown.shape == wanted.shape and np.abs(shown - wanted).max() <= 0.51

    eventually(page, lambda: pixels_of(page, selector), is_right)


def expect_names(page, selector, names):
    """Wait until the stored images in an element are these, in this order."""
    pins = page.locator(f"{selector} .pin")
    eventually(
        page, lambda: pins.evaluate_all("(all) => all.map((one) => one.key)"), list(names).__eq__
    )


def expect_matches(page, archive, query, n=12, **options):
    (found,) = archive.match(query, n, **options)
    expect_names(page, "#matches", [match.name for match in found.matches])


def expect_query(page, name):
    expect(page.locator("#query-name")).to_have_attribute("title", name)


def expect_all_pictures(page):
    broken = (
        "() => [...document.querySelectorAll('.pin img')].filter((i) => !i.naturalWidth).length"
    )
    eventually(page, lambda: page.evaluate(broken), (0).__eq__)


def view_of(page):
    return dict(parse_qsl(urlsplit(page.url).fragment))


def numbers_in(text):
    return [float(one.replace(",", "")) for one in re.findall(r"\d[\d,]*\.?\d*(?:e[-+]\d+)?", text)]
