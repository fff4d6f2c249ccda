import numpy as np
import pytest
from click.testing import CliRunner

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
