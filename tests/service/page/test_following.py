"""The page while its store, or its service, changes under it."""

import shutil

import numpy as np
from playwright.sync_api import expect

import streampca
from tests.service.page.using import (
    drop,
    expect_all_pictures,
    expect_matches,
    expect_names,
    expect_pixels,
    expect_query,
    view_of,
)
from tests.service.support import blobs, png, serving


def expect_store(page, archive, query):
    """Every section agrees with the store."""
    expect(page.locator("#facts dd").last).to_have_text(str(archive.info().version))
    expect(page.locator("#facts dd").first).to_have_text(str(len(archive)))
    expect_matches(page, archive, query)
    expect(page.locator("#status")).to_contain_text(f"of {len(archive)} images")
    expect_names(
        page, "#duplicates", [name for group in archive.duplicates() for name in group.names]
    )
    expect_names(page, "#outliers", [one.name for one in archive.outliers(16)])
    expect(page.locator("#scatter-note")).to_contain_text(f"of the {len(archive)} images")
    expect(page.locator("#basis input")).to_have_count(archive.model.n_components)
    expect_pixels(page, "#rebuilt", archive.reconstruct(query)[0].pixels)
    expect(page.locator(".old, .failed")).to_have_count(0)
    expect_all_pictures(page)


def test_index_remove_compact_fit_and_rollback_under_an_open_page(
    page, own_archive, paths, tmp_path
):
    archive, query = own_archive, paths[60]
    archive.remove(paths[7])
    with serving(streampca.open(archive.store.name)) as client:
        page.goto(str(client.base_url))
        expect(page.locator("#duplicates-note")).to_have_text("No image is a copy of another.")
        expect(page.locator("#next-step")).to_contain_text(f"streampca update {archive.store.name}")
        archive.index(shutil.copy(query, tmp_path / "copy.png"))
        expect_store(page, archive, query)
        expect(page.locator("#duplicates .path")).to_have_count(2)

        bookmark = page.url
        archive.remove([tmp_path / "copy.png", *paths[:3]])
        archive.compact(grace_s=0)
        expect_store(page, archive, query)
        expect(page.locator("#discard")).to_be_hidden()
        version = archive.info().version
        archive.fit(4)
        expect_store(page, archive, query)
        archive.rollback(version)
        expect_store(page, archive, query)
        page.goto("about:blank")
        page.goto(bookmark)  # The query's id is from before the compaction.
        expect_query(page, query)

        archive.remove(query)
        expect(page.locator("#results > .notice")).to_contain_text("no longer in the store")
        page.get_by_role("button", name="Random").click()
        expect(page.locator("#matches")).to_be_visible()
        page.goto("about:blank")


def test_a_restart_of_the_service(page, archive, paths):
    with serving(archive) as client:
        page.goto(str(client.base_url))
        expect_store(page, archive, paths[60])
    page.select_option("#metric", "correlation")
    page.select_option("#x-axis", "3")
    expect(page.locator("#offline")).to_contain_text("The service does not answer")
    for stale in ("#matches", "#scatter"):
        expect(page.locator(stale)).to_be_hidden()
    with serving(archive, port=client.base_url.port):
        expect(page.locator("#offline")).to_be_hidden()
        expect_matches(page, archive, paths[60], metric="correlation")
        expect(page.locator("#scatter")).to_be_visible()
        assert (view_of(page)["metric"], view_of(page)["across"]) == ("correlation", "3")
        page.goto("about:blank")


def test_another_store_at_the_same_address_and_version(page, tmp_path):
    port = 0
    for k in (3, 6):
        shutil.rmtree(tmp_path / "s.zarr", ignore_errors=True)
        (archive := streampca.Archive(tmp_path / "s.zarr")).index(blobs(30, k), k)
        with serving(archive, port=port) as client:
            if not port:
                page.goto(str(client.base_url))
            port = client.base_url.port
            expect(page.locator("#basis input")).to_have_count(k)
    page.goto("about:blank")


def test_a_chosen_file_outlasts_its_deletion_and_its_row_follows_the_store(
    page, own_archive, tmp_path
):
    (path := tmp_path / "new.png").write_bytes(png(image := blobs(1, 7)[0]))
    with serving(streampca.open(own_archive.store.name), writable=True) as client:
        page.goto(str(client.base_url))
        page.set_input_files("#file", path)
        expect_query(page, "new.png")
        path.unlink()
        page.select_option("#metric", "correlation")
        expect_matches(page, own_archive, image, metric="correlation")
        version, row = own_archive.info().version, page.locator("#files form")
        row.get_by_role("button", name="Add", exact=True).click()
        expect(row).to_contain_text("Added 1 image")
        own_archive.rollback(version)
        expect(row).to_contain_text("no longer in the store")
        expect(row.get_by_role("button", name="Add", exact=True)).to_be_visible()
        page.goto("about:blank")


def test_sign_in_add_to_an_empty_store_and_see_its_model_arrive(page, tmp_path):
    archive = streampca.open(tmp_path / "it's new.zarr", create=True)
    with serving(archive, token="sesame", writable=True) as client:
        page.goto(str(client.base_url))
        for token, note in (("wrong", "this tab only"), ("sesame", "refused")):
            expect(page.locator("dialog[open]")).to_contain_text(note)
            page.get_by_label("Token", exact=True).fill(token)
            page.keyboard.press("Enter")
        quoted = f"'{tmp_path}/it'\\''s new.zarr'"
        expect(page.locator("#next-step")).to_contain_text(
            f"streampca index {quoted} FOLDER, or drop files"
        )
        drop(page, {"a.png": png(blobs(1, 2)[0])})
        page.get_by_label("Label of a.png").fill("first")
        page.keyboard.press("Enter")
        expect(page.locator("#matches button span")).to_have_text(["RMS 0", "first"])
        expect(page.locator("#next-step")).to_contain_text(f"streampca fit {quoted}")
        expect(page.locator("#components")).to_be_hidden()
        archive.index(blobs(9, 3), 4)
        expect(page.locator("#basis input")).to_have_count(4)
        expect(page.locator("#next-step")).to_be_hidden()
        page.goto("about:blank")


def test_adding_shows_what_will_be_added_and_what_was(page, own_archive):
    files = {f"{n}.png": png(image) for n, image in enumerate(blobs(3, 7))}

    def labels():
        uploads = (one for one in own_archive.catalogue() if one.name.startswith("upload/"))
        return {one.name.rpartition("/")[2]: one.label for one in uploads}

    with serving(own_archive, writable=True) as client:
        page.goto(str(client.base_url))
        drop(page, {"bad.png": b"notes"} | files)
        rows = page.locator("#files form")
        expect(rows.locator("span")).to_contain_text(["Refused", *["Not added yet"] * 3])
        expect_query(page, "0.png")
        page.get_by_label("Label for all of them").fill("cat")
        page.get_by_label("Label of 2.png").fill("dog")
        assert not labels()
        page.get_by_role("button", name="Add these 3 files").click()
        page.get_by_role("button", name="Random").click()  # The replies belong to their files.
        added = [
            f"Added 1 image, with the label \u201c{label}\u201d." for label in ("cat", "cat", "dog")
        ]
        expect(rows.locator("span")).to_contain_text(["Refused", *added])
        assert labels() == {"0.png": "cat", "1.png": "cat", "2.png": "dog"}

        drop(
            page,
            {"2.png": files["2.png"], "3.png": png(blobs(1, 8)[0]), "4.png": png(blobs(1, 9)[0])},
        )
        expect(rows.first).to_contain_text("has this file already, with the label \u201cdog\u201d")
        page.get_by_label("Label for all of them").fill("bird")
        page.get_by_role("button", name="Add these 2 files").click()
        expect(rows.nth(2)).to_contain_text("Added 1 image")
        assert [labels()[f"{n}.png"] for n in (2, 3, 4)] == ["dog", "bird", "bird"]
        rows.first.get_by_role("textbox").fill("wolf")
        rows.first.get_by_role("button", name="Change the label").click()
        expect(rows.first).to_contain_text("Its label is now \u201cwolf\u201d")
        assert labels()["2.png"] == "wolf"
        page.goto("about:blank")


def test_on_a_million_images_surveys_wait_and_are_marked_out_of_date(page, tmp_path):
    rng = np.random.default_rng(0)
    images = (
        rng.integers(0, 2, (1_000_000, 3), np.uint8)
        * 100
        @ (np.arange(48).reshape(16, 3).T % 5 == 0)
    )
    images = (images + rng.integers(0, 40, images.shape, np.uint8)).reshape(-1, 4, 4)
    images[777_777] = 255 * (np.arange(16).reshape(4, 4) % 3 == 0)
    np.save(source := tmp_path / "million.npy", images)
    archive = streampca.open(tmp_path / "million.zarr", create=True)
    archive.index(source, 4)
    with serving(streampca.open(archive.store.name)) as client:
        surveys = []
        page.on(
            "request",
            lambda r: (
                any(w in r.url for w in ("api/outliers", "api/duplicates", "api/scores"))
                and surveys.append(r.url)
            ),
        )
        page.goto(f"{client.base_url}/#by=residual")
        expect_matches(page, archive, images[500_000])
        expect(page.locator("#scatter-note")).to_contain_text("2,000 of the 1,000,000")
        assert not surveys
        page.get_by_role("button", name="Find outliers").click()
        expect_names(
            page, "#outliers", worst := [one.name for one in archive.outliers(16, by="residual")]
        )
        assert worst[0] == f"{source}#777777"

        n_asked = len(surveys)
        archive.remove([worst[0], f"{source}#5"])
        archive.compact(grace_s=0)
        expect(page.locator("#outliers-section > .notice")).to_contain_text("Out of date")
        expect(page.locator("#status")).to_contain_text("of 999,998 images")
        expect(page.locator("#scatter-note")).to_contain_text("of the 999,998")
        page.locator("#outliers .pin").nth(1).click()  # Its id is from before the compaction.
        expect_query(page, worst[1])
        assert len(surveys) == n_asked
        page.locator("#find-outliers").click()
        expect_names(page, "#outliers", [one.name for one in archive.outliers(16, by="residual")])
        expect(page.locator(".old")).to_have_count(0)
        expect_all_pictures(page)
        page.goto("about:blank")
