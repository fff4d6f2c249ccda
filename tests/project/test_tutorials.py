"""The tutorials' own commands give the output and the pictures that the pages show."""

import pytest
from PIL import Image

from tests.project import tutorials


@pytest.mark.parametrize("name", tutorials.NAMES)
def test_a_tutorial_shows_what_its_commands_give(name, tmp_path):
    tutorials.check(name, tmp_path)


@pytest.mark.parametrize("name", tutorials.NAMES)
def test_the_pictures_are_small_and_all_shown(name):
    text = (tutorials.FOLDER / f"{name}.md").read_text()
    for picture in (tutorials.FOLDER / name).iterdir():
        assert f"]({name}/{picture.name})" in text
        assert picture.stat().st_size < 150_000, picture


@pytest.mark.parametrize(
    ("actual", "is_same"),
    [
        ("Added  60,000 in 12 s: 61.1.", True),
        ("Added 59,999 in 0.5 s: 61.05.", False),
        ("Added 60,000 in 0.5 s: 63.05.", False),
        ("Stored 60,000 in 0.5 s: 61.05.", False),
        ("", False),
    ],
)
def test_output_may_differ_only_in_times_and_rounding(actual, is_same):
    assert tutorials.is_same_text("Added 60,000 in 0.5 s: 61.05.", actual) == is_same


def test_a_sheet_with_another_match_is_out_of_date(tmp_path):
    shown = tutorials.FOLDER / "cluster" / "hits.png"
    with Image.open(shown) as sheet:
        sheet.save(tmp_path / "same.jpg", quality=80)
        step = sheet.width // 5
        sheet.paste(sheet.crop((step, 0, 2 * step, step)), (4 * step, 0))  # A similar boot.
        sheet.save(tmp_path / "other.png")
    assert tutorials.is_same_picture(shown, tmp_path / "same.jpg")
    assert not tutorials.is_same_picture(shown, tmp_path / "other.png")


def test_a_command_that_fails_stops_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.setattr(tutorials, "FOLDER", tmp_path)
    (tmp_path / "broken.md").write_text("```sh\nstreampca info absent.zarr\ntrue\n```\n")
    with pytest.raises(AssertionError, match="This failed"):
        tutorials.check("broken", tmp_path)
