import csv
import json
import os
import pty
import subprocess
import sys
import termios
from pathlib import Path

import numpy as np
import pytest
import zarr
from click.testing import CliRunner
from PIL import Image

import streampca
from streampca_cli.main import cli
from tests.oracles import crops

STREAMPCA = Path(sys.executable).with_name("streampca")
COMMANDS = cli.list_commands(None)


def run(*words, status=0):
    result = CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def records(*words, status=0):
    return [json.loads(line) for line in run(*words, "--json", status=status).stdout.splitlines()]


@pytest.fixture
def images(tmp_path, monkeypatch):
    """Thirty pictures in `photos/`, indexed in `s.zarr`, in the working folder."""
    monkeypatch.chdir(tmp_path)
    images = crops(30, 10, 14)
    for number, image in enumerate(images):
        os.makedirs(folder := f"photos/{'=ab'[number // 10]}", exist_ok=True)
        Image.fromarray(image).save(f"{folder}/{number:02}.png")
    run("index", "s.zarr", "photos", "-k", 6)
    return images


def test_the_main_job_on_real_faces(tmp_path, orl):
    store, face = tmp_path / "faces.zarr", orl / "s7" / "3.pgm"
    result = run("index", store, orl, "-k", 0.9)
    assert "Added 400 images" in result.stdout
    assert "111 components" in result.stdout
    assert "92x112 gray" in result.stderr
    (found,) = records("match", store, face, "--sheet", tmp_path / "hits.png")
    assert found["matches"][0] == {"name": str(face), "label": "s7", "distance": 0, "rms": 0}
    assert Image.open(tmp_path / "hits.png").width > 5 * 92


def test_json_has_the_documented_keys(images):
    (info,) = records("info", "s.zarr")
    expected = {
        "n_images": 30,
        "shape": [10, 14, 3],
        "dtype": "uint8",
        "n_components": 6,
        "n_pending": 0,
    }
    assert expected.items() <= info.items()
    Path("photos/a/bad.png").write_bytes(b"")
    Image.fromarray(images[0]).save("photos/a/copy.png")
    (done,) = records("ingest", "s.zarr", "photos", status=3)
    assert {"added": 1, "unchanged": 30, "replaced": 0, "ignored": 0}.items() <= done.items()
    assert [sorted(one) for one in done["skipped"]] == [["name", "reason"]]
    assert records("info", "s.zarr")[0]["n_pending"] == 1
    for command in ("update", "fit"):
        (model,) = records(command, "s.zarr")
        assert (model["n_images"], model["n_components"]) == (31, 6)
        assert 0.5 < model["explained_variance_ratio"] < 1
        assert 0 <= model["estimated_error"] < 3e-4
        assert model["passes"] >= 1


def test_index_updates_and_fits_again_only_for_a_new_k(images):
    assert "up to date" in run("index", "s.zarr", "photos").stderr
    os.unlink("photos/a/10.png")
    assert records("index", "s.zarr", "photos", "--prune")[0]["n_images"] == 29
    assert records("index", "s.zarr", "photos", "-k", 4)[0]["n_components"] == 4
    commands = [version["command"] for version in records("history", "s.zarr")]
    assert commands == ["create", "ingest", "fit", "prune", "update", "fit"]


def test_a_dry_run_writes_nothing(images):
    before = sorted(Path().rglob("*"))
    (plan,) = records("index", "t.zarr", "photos", "--size", "8x4", "--dry-run")
    assert (plan["n_images"], plan["n_values"], plan["solver"]) == (30, 96, "tsqr")
    assert records("index", "s.zarr", "photos", "--dry-run") == records(
        "fit", "s.zarr", "--dry-run"
    )
    assert sorted(Path().rglob("*")) == before


def test_project_export_and_reconstruct_agree(images):
    run(
        "export",
        "s.zarr",
        "-o",
        "m.npz",
        "--codes",
        "c.npy",
        "--images",
        "i.zarr",
        "--names",
        "n.csv",
    )
    model, x = np.load("m.npz"), images.reshape(30, -1)
    assert (model["n_images"], tuple(model["shape"])) == (30, (10, 14, 3))
    assert model["total_variance"] == pytest.approx(x.var(axis=0, ddof=1).sum())
    codes = (x - model["mean"]) @ model["components"].T
    np.testing.assert_allclose(codes.var(axis=0, ddof=1), model["explained_variance"])
    np.testing.assert_allclose(np.load("c.npy"), codes, atol=1e-9)
    np.testing.assert_array_equal(zarr.open_array("i.zarr")[:], images)
    projected = records("project", "s.zarr", "photos")
    np.testing.assert_allclose([one["code"] for one in projected], codes, atol=1e-9)
    rebuilt = codes @ model["components"] + model["mean"]
    np.testing.assert_allclose(
        [one["residual"] for one in projected], np.square(x - rebuilt).sum(1)
    )
    run("project", "s.zarr", "photos", "-o", "w.npy", "--whiten")
    np.testing.assert_allclose(np.load("w.npy").std(axis=0, ddof=1), 1)
    (written,) = records("reconstruct", "s.zarr", "photos/b/25.png", "-o", "out", "-k", 2)
    expected = np.clip(codes[25, :2] @ model["components"][:2] + model["mean"], 0, 255).round()
    np.testing.assert_array_equal(np.asarray(Image.open(written["path"])).ravel(), expected)


def test_formulas_stay_text_in_tables(images):
    run("export", "s.zarr", "--codes", "c.csv")
    with open("c.csv", newline="") as file:
        rows = list(csv.reader(file))
    assert rows[0][:3] == ["name", "label", "pc1"]
    assert [row[1] for row in rows[1::10]] == ["'=", "a", "b"]
    codes = streampca.open("s.zarr").model.project(images)
    np.testing.assert_allclose(np.array([row[2:] for row in rows[1:]], float), codes)


def test_control_characters_in_a_name_never_reach_the_terminal(images):
    os.rename("photos/a/10.png", name := os.fsdecode(b"photos/a/\x1b[2J\xff.png"))
    run("index", "s.zarr", "photos", "--prune")
    assert "\\x1b[2J\\udcff.png" in run("match", "s.zarr", name).stdout
    assert records("match", "s.zarr", name)[0]["matches"][0]["name"].endswith(name)


def test_unreadable_queries(images):
    Path("bad.png").write_bytes(b"no picture")
    assert len(records("project", "s.zarr", "bad.png", "photos/a/10.png", status=3)) == 1
    assert "bad.png" in run("project", "s.zarr", "bad.png", "-o", "c.npy", status=1).stderr
    assert not os.path.exists("c.npy")


def test_rows_without_names_line_up_with_the_queries(images):
    Path("bad.png").write_bytes(b"no picture")
    good = ["photos/a/10.png", "photos/b/25.png"]
    given = ["bad.png", good[0], "bad.png", "bad.png", good[1], "bad.png"]
    for command in ("project", "reconstruct"):
        run(command, "s.zarr", *good, "-o", "whole.npy")
        run(command, "s.zarr", *given, "-o", "holed.npy", status=3)
        holed = np.load("holed.npy")
        np.testing.assert_array_equal(holed[[1, 4]], np.load("whole.npy"))
        assert len(holed) == 6
        assert np.isnan(holed[[0, 2, 3, 5]]).all()


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("info nowhere.zarr", 1, "no store"),
        ("fit nowhere.zarr", 1, "no store"),
        ("compact nowhere.zarr", 1, "no store"),
        ("remove nowhere.zarr x", 1, "no store"),
        ("index photos s.zarr", 1, "store comes first"),
        ("index nowhere.zarr missing", 1, "does not exist"),
        ("index s.zarr photos --size 64x64", 1, "14x10"),
        ("fit s.zarr --memory 1MB", 1, "Pass --memory"),
        ("export s.zarr -o model.txt", 1, ".npz"),
        ("export s.zarr --images photos", 1, "not empty"),
        ("export s.zarr --images photos/a/10.png", 1, "10.png"),
        ("export s.zarr -o photos/a/10.png/m.npz", 1, "inside a source"),
        ("reconstruct s.zarr photos -o out -k 7", 1, "6 components"),
        ("rollback s.zarr 99", 1, "does not exist"),
        ("fit s.zarr -k 2.5", 2, "whole number"),
        ("fit s.zarr --memory lots", 2, "512MB"),
        ("index nowhere.zarr photos --size big", 2, "64x48"),
        ("info s.zarr --storage-option secret", 2, "KEY=VALUE"),
    ],
)
def test_errors_name_their_cause_and_change_nothing(images, line, status, cause):
    before = sorted(Path().rglob("*"))
    result = run(*line.split(), status=status)
    assert cause in result.stderr.splitlines()[-1]
    assert status == 2 or len(result.stderr.splitlines()) == 1
    assert (result.stdout, sorted(Path().rglob("*"))) == ("", before)


def test_every_command_prints_for_people(images):
    for line, expected in (
        ("fit s.zarr --dry-run", "peak memory"),
        ("project s.zarr photos/a/10.png", "photos/a/10.png"),
        ("remove s.zarr photos/a", "Removed 10 images"),
        ("info s.zarr", "10 images (run `streampca update`)"),
        ("update s.zarr", "Updated the model"),
        ("info s.zarr --at 3", "30, 14x10 rgb uint8"),
        ("rollback s.zarr 3", "30 images"),
        ("merge t.zarr s.zarr", "Added 30 images"),
        ("history s.zarr", "rollback"),
        ("compact s.zarr", "Gave up"),
        ("verify s.zarr", "is whole"),
    ):
        assert expected in run(*line.split()).stdout


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_and_a_method_stands_behind_it(name):
    assert f"streampca {name} " in run(name, "--help").stdout.partition("Example")[2]
    assert name == "completion" or callable(getattr(streampca.Archive, name))


def test_no_commands_summary_is_cut_off():
    assert "..." not in run("--help").stdout.partition("Options:")[2]


def test_shell_completion():
    assert "_STREAMPCA_COMPLETE" in run("completion", "zsh").stdout
    words = {
        "_STREAMPCA_COMPLETE": "bash_complete",
        "COMP_WORDS": "streampca ma",
        "COMP_CWORD": "1",
    }
    assert subprocess.check_output(STREAMPCA, env=os.environ | words, text=True) == "plain,match\n"


def imported_by(*words):
    command = [sys.executable, "-X", "importtime", STREAMPCA, *words]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_queries_and_help_stay_light(images):
    assert "numpy" not in imported_by("--help")
    modules = imported_by("match", "s.zarr", "photos/a/10.png")
    assert "numpy" in modules
    assert not modules & {"scipy", "dask", "zarr", "fsspec"}


def test_progress_shows_on_a_terminal_only(images):
    command = [STREAMPCA, "index", "t.zarr", "photos"]
    reader, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    subprocess.run(command, stderr=terminal, check=True)
    assert b"images/s" in os.read(reader, 1 << 16)
    command[2] = "u.zarr"
    assert b"images/s" not in subprocess.run(command, capture_output=True, check=True).stderr
