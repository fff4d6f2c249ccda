"""The page and the report by keyboard, and on a phone."""

import numpy as np
import pytest
from playwright.sync_api import expect

import streampca
from tests.service.page.using import eventually, expect_pixels, expect_query, view_of
from tests.service.support import MARKUP, blobs

# The texts of which some part is cut off by an edge, or lies under a neighbour.
CUT = """() => [...document.querySelectorAll("figure span")].filter((span) => {
  const [own, outer] = [span, span.closest("figure")].map((one) => one.getBoundingClientRect());
  return span.scrollWidth > span.clientWidth + 1 && span.clientWidth || own.right > outer.right + 1;
}).map((span) => span.textContent)"""


def focused_place(page):
    return page.locator(":focus").evaluate("(e) => [e.offsetLeft, e.offsetTop]")


def test_the_sliders_by_keyboard(page, client, archive, images):
    model = archive.model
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


def test_arrows_go_their_own_way_and_one_key_comes_back_from_a_pick(page, client):
    page.goto(str(client.base_url))
    expect(page.locator("#scatter-note")).to_contain_text("120 of the 120")
    page.locator("#scatter").press("Enter")
    page.locator("#pins button").evaluate_all(
        "(all) => all.sort((a, b) => a.offsetTop - b.offsetTop)[Math.floor(all.length / 2)].focus()"
    )
    for key, axis, sign in (("ArrowDown", 1, 1), ("ArrowUp", 1, -1), ("ArrowUp", 1, -1)):
        before = focused_place(page)
        page.keyboard.press(key)
        assert sign * (focused_place(page)[axis] - before[axis]) > 0
    name = page.locator(":focus").evaluate("(pin) => pin.key")
    page.keyboard.press("Enter")
    expect_query(page, name)
    expect(page.locator("#query")).to_be_in_viewport()
    expect(page.locator(":focus")).to_have_text("Back to Scatter")
    page.keyboard.press("Enter")
    assert page.locator("#pins :focus").evaluate("(pin) => pin.key") == name
    expect(page.locator(":focus")).to_be_in_viewport()

    page.locator("#matches button").first.focus()
    left, top = focused_place(page)
    page.keyboard.press("ArrowDown")
    assert focused_place(page)[0] == left
    assert focused_place(page)[1] > top
    name = page.locator(":focus").evaluate("(pin) => pin.key")
    page.keyboard.press("Enter")
    expect_query(page, name)
    expect(page.locator("#matches button").first).to_be_focused()  # It is now the first match.
    page.keyboard.press("Tab")
    expect(page.locator("#matches :focus")).to_have_count(0)


def test_the_scatter_is_dragged_down_and_pinched_on_a_phone(phone, client):
    phone.goto(str(client.base_url))
    expect(phone.locator("#duplicates .row")).to_have_count(2)
    expect(phone.locator("#outliers .pin")).to_have_count(16)
    assert phone.evaluate("document.documentElement.scrollWidth") == 320
    phone.locator("#scatter").evaluate("(area) => area.scrollIntoView({block: 'center'})")
    area, screen = phone.locator("#scatter").bounding_box(), phone.context.new_cdp_session(phone)
    middle = np.array([area["x"] + area["width"] / 2, area["y"] + area["height"] / 2])

    def gesture(starts, stops):
        """The box after fingers move between those offsets from the middle."""
        before = view_of(phone).get("box")
        for step, places in enumerate(np.linspace(starts, stops, 6) + middle):
            points = [{"x": x, "y": y, "id": n} for n, (x, y) in enumerate(places.tolist())]
            kind = "touchMove" if step else "touchStart"
            screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        box = eventually(phone, lambda: view_of(phone).get("box"), lambda now: now != before)
        return np.array(box.split(","), float).reshape(2, 2)

    whole = np.reshape(client.get("/api/scatter").json()["box"], (2, 2))
    size = whole[1] - whole[0]
    dragged = gesture([[0, -50]], [[0, 50]])
    np.testing.assert_allclose((dragged - whole) / size, [[0, 100 / area["height"]]] * 2, atol=0.01)
    pinched = gesture([[-40, 0], [40, 0]], [[-80, 0], [80, 0]])
    np.testing.assert_allclose(pinched[1] - pinched[0], size / 2, rtol=0.02)
    np.testing.assert_allclose((pinched.mean(axis=0) - dragged.mean(axis=0)) / size, 0, atol=0.02)
    assert phone.locator("#scatter").bounding_box() == pytest.approx(area)  # The page stayed put.


def test_the_report_shows_its_pictures_and_keeps_names_as_text(phone, archive, tmp_path):
    archive.report(tmp_path / "report.html")
    phone.goto((tmp_path / "report.html").as_uri())
    expect_pixels(phone, "img[alt=Mean]", archive.model.mean)
    expect(phone.locator(".legend")).to_contain_text(MARKUP)
    assert phone.locator("img[onerror], .gallery i").count() == 0
    assert phone.evaluate("document.documentElement.scrollWidth") == 320


def test_the_reports_figures_keep_their_exponents_on_a_phone(phone, tmp_path):
    archive = streampca.open(tmp_path / "s.zarr", create=True)
    archive.index(blobs(40, 1) * -1.2345e-11, 5)
    archive.report(tmp_path / "report.html")
    phone.goto((tmp_path / "report.html").as_uri())
    expect(phone.get_by_text("RMS error").first).to_contain_text("e-10")
    assert phone.evaluate(CUT) == []
    assert phone.evaluate("document.documentElement.scrollWidth") == 320
