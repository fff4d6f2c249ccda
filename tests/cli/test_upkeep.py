import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from streampca_cli.main import cli
from tests.cli.test_commands import images, records, run  # noqa: F401

pytestmark = pytest.mark.usefixtures("no_fsync", "images")


def test_index_says_in_plain_words_what_changed():
    os.rename("photos/a", "photos/c")
    os.unlink("photos/b/20.png")
    lines = run("index", "s.zarr", "photos").stdout.splitlines()
    assert lines[0] == "Added 0 images, 19 unchanged, 10 moved, 10 relabelled."
    assert "1 stored image, such as photos/b/20.png" in lines[1]
    assert {"moved": 0, "missing": 1}.items() <= records("ingest", "s.zarr", "photos")[0].items()
    assert "Updated the model" in run("index", "s.zarr", "photos", "--prune").stdout
    text = run("fit", "s.zarr").stdout
    assert text.startswith("Fitted the model. 6 components of 29 images")
    assert "error" not in text


@pytest.mark.parametrize(("k", "warns"), [(6, True), (29, False)])
def test_unlike_images_are_noted_only_by_a_model_of_enough_images(k, warns):
    run("fit", "s.zarr", "-k", k)
    np.save("noise.npy", np.random.default_rng(0).integers(0, 256, (5, 10, 14), np.uint8))
    assert ("unlike the others" in run("index", "s.zarr", "noise.npy").stderr) == warns


def test_move_and_relabel_without_the_files():
    shutil.rmtree("photos")
    assert "nothing at" in run("move", "s.zarr", "photos", "gone").stderr
    Path("t.csv").write_text("name,label\ngone/a/10.png,x\n11.png,a\n")
    assert "1 relabelled" in run("ingest", "s.zarr", "--labels", "t.csv").stdout
    assert "Give a SOURCE" in run("index", "s.zarr", status=2).stderr


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("{}/photos/a/10.png\r\n\nphotos/a/11.png\n", "Removed 2 images"),
        ("photos/a/10.png\0./photos/b\0", "Removed 11 images"),
        ("", "Removed 0 images"),
        ("photos/a/*.png\n", "nothing was removed"),
    ],
)
def test_remove_reads_the_names_of_deleted_files_from_standard_input(text, answer):
    shutil.rmtree("photos")
    result = CliRunner().invoke(cli, ["remove", "s.zarr", "-"], input=text.format(os.getcwd()))
    assert answer in result.output
