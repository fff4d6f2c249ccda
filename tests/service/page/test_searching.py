import io
from urllib.parse import urlencode

import numpy as np
import tifffile
from playwright.sync_api import expect

import streampca
from tests.networks.small import network
from tests.service.page.using import (
    drop,
    eventually,
    expect_matches,
    expect_names,
    expect_pixels,
    expect_query,
    pixels_of,
    view_of,
)
from tests.service.support import MARKUP, blobs, png, serving


def test_drop_an_image_and_follow_a_match(page, client, archive, images, paths):
    page.goto(str(client.base_url))
    expect_matches(page, archive, paths[60])
    drop(page, {"<b>dropped.png": png(images[20])})
    expect_matches(page, archive, paths[20])
    expect_pixels(page, "#matches img", images[20])
    expect(page.locator("#query-name")).to_have_text("<b>dropped.png")
    expect(page.locator("#matches button").first.locator("span")).to_have_text(["RMS 0", MARKUP])
    expect(page.locator("#files input, #files button:not(.pin)")).to_have_count(2)
    expect(page.get_by_role("button", name="Add", exact=True)).to_have_count(0)  # It is read-only.
    page.locator("#matches button").nth(1).click()
    expect_query(page, archive.match(images[20])[0].matches[1].name)
    expect(page.locator("#legend")).to_contain_text(MARKUP)
    page.locator("#outliers button").first.click()
    expect_query(page, paths[11])
    expect(page.locator("#duplicates .path")).to_have_text([paths[3], paths[7]])
    assert page.locator("img[onerror], .gallery i, .row i, b b").count() == 0
    assert page.title() == "blobs.zarr \u00b7 streampca"

    page.set_input_files("#file", {"name": "a.png", "mimeType": "image/png", "buffer": b"notes"})
    expect(page.locator("#files form").first).to_contain_text("Refused. Cannot read the image")
    page.select_option("#count", "24")
    expect_matches(page, archive, paths[11], 24)


def test_the_view_lives_in_the_url(page, client, archive, images, paths):
    page.goto(str(client.base_url))
    expect_query(page, paths[60])
    drop(page, {"q.png": png(query := blobs(1, 9)[0])})
    expect_matches(page, archive, query)
    page.select_option("#metric", "cosine")
    page.select_option("#space", "subspace")
    page.get_by_text("Filters", exact=True).click()
    page.locator("#label").fill("plain")
    page.keyboard.press("Enter")
    page.select_option("#y-axis", "3")
    page.select_option("#by", "distance")
    expect(page.locator("#outliers")).to_contain_text("Mahalanobis distance")
    page.get_by_role("button", name="Zoom in").click()
    eventually(page, lambda: view_of(page), lambda view: "box" in view)
    expect(page.locator("#scatter-note")).not_to_contain_text("of the 120")
    note = page.locator("#scatter-note").inner_text()

    page.reload()
    expect_matches(page, archive, query, metric="cosine", space="subspace", label="plain")
    expect(page.locator("#matches span").first).to_contain_text("cosine distance")
    expect(page.locator("#scatter-note")).to_have_text(note)
    for control, value in (
        ("metric", "cosine"),
        ("space", "subspace"),
        ("label", "plain"),
        ("y-axis", "3"),
        ("by", "distance"),
    ):
        expect(page.locator(f"#{control}")).to_have_value(value)

    for _ in range(4):
        page.go_back()
    expect_matches(page, archive, query, metric="cosine")
    expect(page.locator("#space")).to_have_value("full")
    expect(page.locator("#label")).to_have_value("")
    page.go_back()
    page.go_back()
    expect_matches(page, archive, paths[60])

    stored, folder = view_of(page)["image"], paths[0].rpartition("/")[0]
    bookmark = urlencode({"image": stored, "others": 1, "within": 80, "under": folder, "n": 3})
    page.goto("about:blank")
    page.goto(f"{client.base_url}/#{bookmark}")
    expect_matches(page, archive, paths[60], 3, others=True, within=80, under=folder)
    expect(page.locator("#count")).to_have_value("3")
    page.goto(f"{client.base_url}/#file=lost")
    expect(page.locator("#results > .notice")).to_contain_text("no longer has")


def test_a_refused_choice_never_leaves_the_results_of_another(page, client, archive, paths):
    page.goto(f"{client.base_url}/#label=nobody&across=99")
    expect(page.locator("#results > .notice")).to_contain_text("has the label 'nobody'")
    expect(page.locator("#matches")).to_be_hidden()
    expect(page.locator("#x-axis")).to_have_value("8")
    page.locator("#label").fill("")
    page.keyboard.press("Enter")
    expect_matches(page, archive, paths[60])
    expect(page.locator("#matches")).to_be_visible()


def test_a_page_of_a_stack_can_be_chosen(page, client, archive, images):
    tifffile.imwrite(stack := io.BytesIO(), images[[5, 50, 100, 20, 21]], photometric="minisblack")
    page.goto(str(client.base_url))
    drop(page, {"stack.tif": stack.getvalue()})
    expect(page.locator("#page-choice")).to_contain_text("of 5")
    expect_matches(page, archive, images[5])
    page.locator("#page").fill("3")
    page.keyboard.press("Enter")
    expect_matches(page, archive, images[100])
    expect_pixels(page, "#query", images[100])
    expect_pixels(page, "#rebuilt", archive.model.reconstruct(images[100]))
    page.locator("#page").fill("9")
    page.keyboard.press("Enter")
    expect(page.locator("#results > .notice")).to_contain_text("has only 5 pages")
    expect(page.locator("#page")).to_be_visible()


def test_a_store_of_patches_takes_a_photograph(page, tmp_path):
    photo = np.kron(
        np.random.default_rng(0).integers(0, 256, (240, 320), np.uint8), np.ones((4, 4), np.uint8)
    )
    archive = streampca.open(tmp_path / "patches.zarr", create=True)
    archive.index(photo[None, :64, :64], 5, patches=8, stride=2)  # The photo has 300,000 such.
    with serving(archive) as client:
        page.goto(str(client.base_url))
        drop(page, {"photo.png": png(photo)})
        expect_pixels(page, "#query", photo[476:484, 636:644])
        page.locator("#scene").click(position={"x": 100, "y": 50})  # It is shown at half its size.
        view = eventually(page, lambda: view_of(page), lambda view: view["left"] != "636")
        left, top = int(view["left"]), int(view["top"])
        np.testing.assert_allclose((left, top), (196, 96), atol=2)
        expect_pixels(page, "#query", patch := photo[top : top + 8, left : left + 8])
        expect_matches(page, archive, patch)
        page.goto("about:blank")


def test_deep_data_has_one_range_on_which_brightness_shows(page, tmp_path):
    levels = np.random.default_rng(0).uniform(1e6, 9e6, (60, 1, 1))
    frames = (levels + 1000.0 * blobs(60, 3)).astype(np.uint32)
    archive = streampca.open(tmp_path / "deep.zarr", create=True)
    archive.index(frames, 3)
    with serving(archive) as client:
        page.goto(str(client.base_url))
        low, high = client.get("/api/info").json()["display_range"]
        expect(page.locator("#facts")).to_contain_text(f"{low:,.0f} to {high:,.0f}")
        expect_pixels(page, "#mixed", 255 * (archive.model.mean - low) / (high - low))
        before = pixels_of(page, "#mixed").mean()
        for _ in range(10):
            page.get_by_label("Component 1, in standard deviations").press("ArrowRight")
        eventually(
            page,
            lambda: pixels_of(page, "#mixed"),
            lambda shown: len(shown) and abs(shown.mean() - before) > 60,
        )
        page.goto("about:blank")
        archive.index(frames[:5] // 2 + 10**7)
        assert client.get("/api/info").json()["display_range"] == [low, high]


def test_a_store_of_embeddings_shows_its_components_by_their_images(page, tmp_path, paths):
    archive = streampca.Archive(tmp_path / "embedded.zarr", embed=network)
    scores = archive.index(paths, 2).model.project(archive.embeddings.compute())
    names = [image.name for image in archive.catalogue()]
    with serving(archive) as client:
        page.goto(str(client.base_url))
        drop(page, {"q.png": png(query := blobs(1, 9)[0])})
        expect_matches(page, archive, query)
        order = np.delete(scores[:, 0].argsort(kind="stable"), np.s_[6:-6])
        expect_names(page, "#ends .ends:nth-of-type(1)", [names[at] for at in order])
        expect(page.locator("#outliers .pin")).to_have_count(16)
        for absent in ("#rebuilt", "#k", "#basis", ".failed"):
            expect(page.locator(absent)).to_be_hidden()
        page.goto("about:blank")
