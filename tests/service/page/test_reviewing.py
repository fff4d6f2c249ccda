"""Copies, outliers, scores and the scatter."""

from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import streampca
from tests.service.page.using import (
    eventually,
    expect_names,
    expect_pixels,
    expect_query,
    numbers_in,
    view_of,
)
from tests.service.support import blobs, decoded, png, serving, upload


def downloaded(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the list to discard").click()
    return sorted(Path(download.value.path()).read_text().splitlines())


def test_every_copy_can_be_reached_and_another_kept(page, tmp_path):
    (folder := tmp_path / "a folder with quite a long name").mkdir()
    pictures = (
        np.random.default_rng(0).integers(0, 256, (23, 8, 8), np.uint8).repeat(4, 1).repeat(4, 2)
    )
    for number, picture in enumerate(pictures):
        for copy in range(30 if number == 0 else 2):
            (folder / f"{number:02}-{copy:02}.png").write_bytes(png(picture))
    archive = streampca.open(tmp_path / "s.zarr", create=True)
    archive.index(folder, 4)
    groups = [group.names for group in archive.duplicates()]
    assert list(map(len, groups)) == [30] + [2] * 22
    with serving(archive) as client:
        page.goto(str(client.base_url))
        page.get_by_role("button", name="Show more (6 left)").click()
        expect(page.locator("#duplicates .path")).to_have_text([n for g in groups[:20] for n in g])
        n_bytes = Path(groups[0][0]).stat().st_size
        expect(page.locator("#duplicates .row").first).to_contain_text(
            f"kept \u00b7 32\u00d732 pixels \u00b7 {n_bytes} bytes"
        )
        assert downloaded(page) == sorted(name for group in groups for name in group[1:])

        page.get_by_label(f"Keep {groups[0][28]}").check()
        page.get_by_role("button", name="Later groups").click()
        expect(page.locator("#duplicates .path")).to_have_text([n for g in groups[20:] for n in g])
        page.get_by_label(f"Keep {groups[22][1]}").check()
        page.reload()
        expect(page.get_by_label(f"Keep {groups[22][1]}")).to_be_checked()
        page.go_back()
        expect(page.locator("#duplicates h3").first).to_contain_text(f"Keeping {groups[0][28]}")

        Path(
            groups[5][0]
        ).unlink()  # Its copy is now the last one, though the store has not changed.
        kept = {groups[0][28], groups[22][1], groups[5][1], *(group[0] for group in groups[1:22])}
        assert downloaded(page) == sorted({name for group in groups for name in group} - kept)
        expect(page.locator("#discard-note")).to_contain_text("1 of the 51 copies are left off")
        page.goto("about:blank")


def test_a_chosen_keeper_holds_while_its_group_changes(page, tmp_path):
    picture = np.random.default_rng(0).integers(0, 256, (8, 8), np.uint8).repeat(4, 0).repeat(4, 1)
    a, b, c, d = names = [str(tmp_path / f"{letter}.png") for letter in "abcd"]
    for name in names:
        Path(name).write_bytes(png(picture))
    (archive := streampca.Archive(tmp_path / "s.zarr")).ingest(names)
    with serving(streampca.open(archive.store.name)) as client:
        page.goto(str(client.base_url))
        page.get_by_label(f"Keep {c}").check()
        archive.remove(a)
        expect(page.locator("#duplicates .path")).to_have_text([b, c, d])
        assert downloaded(page) == [b, d]
        archive.remove(c)
        expect(page.locator("#duplicates .row b")).to_have_text(["kept", "a copy"])

        held = []
        page.route("**/duplicates/discard*", lambda route: held.append(route))
        page.locator("#discard").click()
        page.get_by_label(f"Keep {d}").check()
        eventually(page, lambda: held, bool)[0].continue_()
        expect(page.locator("#discard-note")).to_contain_text("changed during the check")
        page.goto("about:blank")


def test_outliers_by_each_measure_and_where_they_differ(page, tmp_path):
    images = blobs(90, 1) // 2 + np.repeat([0, 60, 120], 30).astype(np.uint8)[:, None, None]
    images[40, 4:8, 10:14] = 255
    labels = np.repeat(["dark", "middle", "bright"], 30).tolist()
    labels[3] = "bright"
    np.save(source := tmp_path / "a.npy", images)
    archive = streampca.open(tmp_path / "s.zarr", create=True)
    archive.index(source, 13, labels=labels)
    with serving(archive) as client:
        page.goto(str(client.base_url))
        for by, words in (
            ("distance", "Mahalanobis distance"),
            ("overall", "score"),
            ("residual", "RMS error"),
        ):
            page.select_option("#by", by)
            found = archive.outliers(16, by=by)
            expect_names(page, "#outliers", [one.name for one in found])
            expect(first := page.locator("#outliers span").first).to_contain_text(words)
        assert found[0].name == f"{source}#40"
        assert numbers_in(first.inner_text()) == [pytest.approx(found[0].rms, 0.01)]
        asked = {"params": {"residual": True}, "headers": {"Accept": "image/png"}}
        signed = decoded(client.post("/api/reconstruct", files=upload(images[40]), **asked).content)
        assert (signed[4:8, 10:14, 0] > signed[4:8, 10:14, 2].astype(int) + 60).all()  # It is red.
        expect_pixels(page, "#outliers figure img", signed[..., 0])
        page.select_option("#by", "label")
        expect(page.locator("#outliers .pin").first.locator("span")).to_have_text(
            ["likelier: dark", "bright"]
        )
        page.goto("about:blank")


def click_chart(page, x, y):
    """At a point of the first chart's view box, which is 380 wide."""
    chart = page.locator("#scores button").first
    eventually(page, lambda: chart.bounding_box()["height"], lambda height: height > 100)
    scale = chart.bounding_box()["width"] / 380
    chart.click(position={"x": x * scale, "y": y * scale})


def test_a_click_on_a_spike_in_a_time_course_picks_its_frame(page, tmp_path):
    course = 20 * np.sin(np.arange(3000) / 100)
    course[2000] = 120
    frames = 100 + course[:, None, None] + np.random.default_rng(0).normal(size=(3000, 6, 6))
    np.save(source := tmp_path / "movie.npy", frames.astype(np.float32))
    archive = streampca.open(tmp_path / "s.zarr", create=True)
    archive.index(source, 2)
    with serving(archive) as client:
        page.goto(str(client.base_url))
        click_chart(page, 56 + 308 * 2 / 3 + 1.5, 12)  # Some fifteen frames beside it.
        expect_query(page, f"{source}#2000")
        for key in (
            "Enter",
            "ArrowLeft",
            "ArrowLeft",
            "Enter",
        ):  # The first goes back to the chart.
            page.keyboard.press(key)
        expect_query(page, f"{source}#1998")
        page.goto("about:blank")


def test_a_click_on_a_score_map_picks_that_place(page, tmp_path):
    np.save(source := tmp_path / "scan.npy", blobs(80, 1).reshape(8, 10, 20, 24))
    archive = streampca.open(tmp_path / "s.zarr", create=True)
    archive.index(source, 2, axes="nnyx")
    with serving(archive) as client:
        page.goto(str(client.base_url))
        click_chart(page, 56 + 30.8 * 7.5, 6 + 30.8 * 2.5)
        expect_query(page, f"{source}#27")
        score = abs(archive.project(f"{source}#27")[0].code[0])
        assert numbers_in(page.locator("#scores figcaption").first.inner_text())[
            -1
        ] == pytest.approx(score, 0.01)
        for key in ("Escape", "ArrowDown", "Enter"):
            page.keyboard.press(key)
        expect_query(page, f"{source}#37")
        page.goto("about:blank")


def test_drag_the_scatter_and_pick_from_it(page, client):
    page.goto(str(client.base_url))
    expect(page.locator("#scatter-note")).to_contain_text("120 of the 120")
    page.locator("#scatter").drag_to(page.locator("#scatter"), target_position={"x": 9, "y": 200})
    expect(page.locator("#scatter-note")).not_to_contain_text("of the 120")
    pin = page.locator("#pins button").last
    name = pin.evaluate("(pin) => pin.key")
    pin.click()
    expect_query(page, name)


def test_each_of_many_labels_keeps_its_colour_in_any_view(page, tmp_path):
    images = blobs(150, 1)
    archive = streampca.open(tmp_path / "s.zarr", create=True)
    ranks = np.argsort(np.argsort(archive.index(images, 3).model.project(images)[:, 0]))
    archive.ingest(labels=[f"class {rank // 10}" for rank in ranks])
    read = "(all) => all.map((one) => [one.textContent, one.firstChild.style.background])"
    with serving(archive) as client:
        page.goto(str(client.base_url))
        keys = page.locator("#legend button")
        expect(keys).to_have_text([f"class {number}" for number in range(15)])
        colors = dict(keys.evaluate_all(read))
        assert len(set(colors.values())) == 15
        for key in ("+", "ArrowRight", "ArrowRight"):
            page.locator("#scatter").press(key)
        fewer = eventually(
            page, lambda: dict(keys.evaluate_all(read)), lambda now: "class 3" not in now
        )
        assert fewer.items() < colors.items()
        assert fewer
        keys.last.click()
        expect(keys.last).to_have_attribute("aria-pressed", "true")
        assert view_of(page)["mark"] == keys.last.inner_text()
        page.goto("about:blank")
