import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from streampca import Archive
from streampca.sources.preprocess import geometry
from streampca_cli.main import cli
from tests.sources.helpers import noise, put

pytestmark = pytest.mark.usefixtures("no_fsync")


@pytest.mark.parametrize("options", [[], ["--size", "5x4", "--color", "gray"]])
def test_white_shapes_on_transparency_are_said_to_be_blank(tmp_path, options):
    for number, level in enumerate([255, 255, 0]):
        glyph = np.full((12, 16, 4), level, np.uint8)
        glyph[..., 3] = 255 * (noise(12, 16, seed=number) > 128)
        glyph[4:8, :, 3] = 0
        put(tmp_path / "glyphs" / f"{number}.png", glyph)
    words = ["ingest", str(tmp_path / "store"), str(tmp_path / "glyphs"), *options]
    assert "2 blank (all white; transparency" in CliRunner().invoke(cli, words).output


def counts(tmp_path, *options):
    """The JSON's counts of what was lost, and the summary of the same ingest."""
    words = [str(tmp_path / "in"), *options]
    form = CliRunner().invoke(cli, ["ingest", str(tmp_path / "a"), *words, "--json"]).stdout
    keys = ("converted", "resized", "resized_to", "flattened", "animations", "trimmed")
    summary = CliRunner().invoke(cli, ["ingest", str(tmp_path / "b"), *words]).output
    return {key: value for key in keys if (value := json.loads(form)[key])}, summary


def test_resized_images_are_counted_with_their_size_and_the_cure(tmp_path):
    put(tmp_path / "in/same.png", noise(4, 5))
    put(tmp_path / "in/a.png", noise(12, 16))
    put(tmp_path / "in/b.jpg", noise(120, 160), form="JPEG")
    put(tmp_path / "in/c.tif", noise(12, 16), form="TIFF")
    found, summary = counts(tmp_path, "--size", "5x4")
    assert found == {"resized": 3, "resized_to": "5x4"}
    assert "3 resized to 5x4 (--size native" in summary


def test_later_frames_transparency_and_other_colour_spaces_are_counted(tmp_path):
    frames = [Image.fromarray(noise(6, 8, 3, seed=seed)) for seed in range(2)]
    for form in ("GIF", "PNG", "WEBP"):
        more = {"save_all": True, "append_images": frames[1:]}
        put(tmp_path / f"in/moving.{form}", frames[0], form=form, **more)
        put(tmp_path / f"in/still.{form}", frames[0], form=form)
    for form in ("PNG", "TIFF"):
        put(tmp_path / f"in/clear.{form}", noise(6, 8, 4), form=form)
        put(tmp_path / f"in/opaque.{form}", frames[0].convert("RGBA"), form=form)
    put(tmp_path / "in/print.jpg", frames[0].convert("CMYK"), form="JPEG")
    found, summary = counts(tmp_path)
    assert found == {"animations": 3, "flattened": 2, "converted": 1}
    assert "2 with transparency put on white, 3 animated" in summary


def test_pil_objects_are_counted_as_their_files_are(tmp_path):
    frames = [Image.fromarray(noise(6, 8, 3, seed=seed)) for seed in range(2)]
    moving = put(tmp_path / "a.gif", frames[0], form="GIF", save_all=True, append_images=frames[1:])
    with Image.open(moving) as animation:
        images = [animation, frames[0], frames[1].convert("CMYK"), Image.fromarray(noise(6, 8, 4))]
        done = Archive(tmp_path / "store").ingest(images)
    assert (done.animations, done.converted, done.flattened) == (1, 1, 1)


@pytest.mark.parametrize("options", [["--patches", "4", "--stride", "2"], ["--bin", "2"]])
def test_pictures_whose_edges_are_dropped_are_counted_once_each(tmp_path, monkeypatch, options):
    monkeypatch.setattr(geometry, "BLOCK_BYTES", 32)  # Several runs of patches for each picture.
    for number, shape in enumerate([(8, 12), (9, 12), (8, 13)]):
        put(tmp_path / f"in/{number}.png", noise(*shape))
    found, summary = counts(tmp_path, *options)
    assert found == {"trimmed": 2}
    assert "2 trimmed" in summary
