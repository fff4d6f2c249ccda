import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import streampca
from tests.service.support import MARKUP, blobs, png, serving

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
PIXELS = """async (img) => {
  await img.decode();
  const pen = new OffscreenCanvas(img.naturalWidth, img.naturalHeight).getContext("2d");
  pen.drawImage(img, 0, 0);
  const { data } = pen.getImageData(0, 0, pen.canvas.width, pen.canvas.height);
  return [...data.filter((_, i) => i % 4 === 0)];
}"""
DROP = """(bytes) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], "<b>dropped.png"));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture(scope="module")
def browser():
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("there is no chromium on PATH")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser):
    """It fails its test on a script error, a broken policy, or a request to anywhere else."""
    page, faults = browser.new_page(), []
    own = re.compile(r"(blob:)?http://127\.0\.0\.1:|data:|file:")
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Content Security" in said.text and faults.append(said.text))
    page.on("request", lambda request: own.match(request.url) or faults.append(request.url))
    yield page
    page.close()
    assert not faults


def expect_pixels(page, selector, expected):
    """Wait until a picture shows `expected`, to within rounding."""
    img = page.locator(f"{selector}[src]").first
    for _ in range(200):
        shown = img.evaluate(f"(img) => ({PIXELS})(img).catch(() => [])")
        if len(shown) and np.abs(shown - expected.ravel().clip(0, 255)).max() <= 0.51:
            return
        page.wait_for_timeout(50)
    pytest.fail(f"{selector} does not show the expected pixels")


def expect_first_match(page, name):
    expect(page.locator("#matches button").first).to_have_attribute(
        "title", re.compile(re.escape(name))
    )


def test_drop_an_image_and_follow_a_match(page, client, archive, images, paths):
    page.goto(str(client.base_url))
    expect_first_match(page, paths[60])
    page.evaluate(DROP, list(png(images[20])))
    expect_first_match(page, paths[20])
    expect_pixels(page, "#matches img", images[20])
    expect(page.locator("#query-name")).to_have_text("<b>dropped.png")
    expect(page.locator("#matches button span").first).to_have_text(f"0 \u00b7 {MARKUP}")
    page.locator("#matches button").nth(1).click()
    expect_first_match(page, archive.match(images[20])[0].matches[1].name)
    expect(page.locator("#duplicates button")).to_have_count(2)
    expect(page.locator("#legend")).to_contain_text(MARKUP)
    page.locator("#outliers button").first.click()
    expect_first_match(page, paths[11])
    assert page.locator("img[onerror], .gallery i").count() == 0
    assert page.title() == "blobs.zarr \u00b7 streampca"

    page.set_input_files("#file", {"name": "a.png", "mimeType": "image/png", "buffer": b"notes"})
    expect(page.get_by_role("alert")).to_contain_text("Cannot read the image")
    page.select_option("#count", "24")
    expect(page.locator("#matches button")).to_have_count(24)
    expect_first_match(page, paths[11])


def test_drag_the_scatter_and_pick_from_it(page, client):
    page.goto(str(client.base_url))
    expect(page.locator("#scatter-note")).to_contain_text("120 of the 120")
    page.locator("#scatter").drag_to(page.locator("#scatter"), target_position={"x": 9, "y": 200})
    expect(page.locator("#scatter-note")).not_to_contain_text("of the 120")
    pin = page.locator("#pins button").last
    title = pin.get_attribute("title")
    pin.click()
    expect(page.locator("#query-name")).to_have_attribute("title", title.rpartition(" (")[0])


def test_by_keyboard_on_a_narrow_screen(page, client, archive, images):
    model = archive.model
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto(str(client.base_url))
    expect_pixels(page, "#rebuilt", model.reconstruct(images[60]))
    page.locator("#k").press("Home")
    expect_pixels(page, "#rebuilt", model.mean)
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect_pixels(page, "#rebuilt", model.reconstruct(images[60], 2))

    page.get_by_label("Component 2, in standard deviations").press("End")
    moved = model.mean + 4 * np.sqrt(model.explained_variance[1]) * model.components[1]
    expect_pixels(page, "#mixed", moved)
    page.get_by_role("button", name="Set to the query").press("Enter")
    expect_pixels(page, "#mixed", model.reconstruct(images[60]))

    expect(page.locator("#scatter-note")).to_contain_text("120 of the 120")
    page.locator("#scatter").press("+")
    expect(page.locator("#scatter-note")).not_to_contain_text("of the 120")
    for key in ("Enter", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#pins button").nth(1)).to_be_focused()
    title = page.locator(":focus").get_attribute("title")
    page.keyboard.press("Enter")
    expect(page.locator("#query-name")).to_have_attribute("title", title.rpartition(" (")[0])
    expect(page.locator("#query")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_sign_in_add_to_an_empty_store_and_see_its_model_arrive(page, tmp_path):
    archive = streampca.open(tmp_path / "new.zarr", create=True)
    with serving(archive, token="sesame", writable=True) as client:
        page.goto(str(client.base_url))
        for token, note in (("wrong", "this tab only"), ("sesame", "refused")):
            expect(page.locator("dialog[open]")).to_contain_text(note)
            page.get_by_label("Token", exact=True).fill(token)
            page.keyboard.press("Enter")
        expect(page.locator("#status")).to_contain_text("no images")
        page.evaluate(DROP, list(png(blobs(1, 2)[0])))
        page.get_by_label("Label").fill("first")
        page.keyboard.press("Enter")
        expect(page.locator("#matches button span")).to_have_text(["0 \u00b7 first"])
        expect(page.locator("#components")).to_be_hidden()
        archive.index(blobs(9, 3), 4)
        expect(page.locator("#basis input")).to_have_count(4)
        page.goto("about:blank")


def test_the_report_shows_its_pictures_and_keeps_names_as_text(page, archive, tmp_path):
    archive.report(tmp_path / "report.html")
    page.set_viewport_size({"width": 320, "height": 640})
    page.goto((tmp_path / "report.html").as_uri())
    expect_pixels(page, "img[alt=Mean]", archive.model.mean)
    expect(page.locator(".legend")).to_contain_text(MARKUP)
    assert page.locator("img[onerror], .gallery i").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 320
