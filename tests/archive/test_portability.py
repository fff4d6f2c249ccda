"""The main job with paths in the system's own form. It runs on Windows too, with few extras."""

import csv
import json
import os
import sys
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from streampca.ingest import plan
from streampca.io import changes, urls
from streampca.runtime import machine
from streampca_cli.main import cli

CLASSES = ("Cats", "dogs", "Žáby 猫")
IS_WINDOWS = sys.platform == "win32"


def native(path):
    return path.replace("/", os.sep)


def typed(path):
    """As a user may type it: on Windows, with backslashes and in another letter case."""
    return native(path).swapcase() if IS_WINDOWS else path


def run(*words, status=0, stdin=None):
    result = CliRunner().invoke(cli, list(map(str, words)), stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def draw(path, seed):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (10, 12), np.uint8)).save(path)


def stored(store="s.zarr"):
    """The labels by name, from the working folder on."""
    run("export", store, "--names", "names.csv")
    here = Path.cwd().resolve().as_posix() + "/"
    with open("names.csv", encoding="utf-8", newline="") as file:
        return {row["name"].removeprefix(here): row["label"] for row in csv.DictReader(file)}


@pytest.fixture
def labels(tmp_path, monkeypatch):
    """Those of the 8.png to 11.png in each class folder of `ph`, which is indexed in `s.zarr`."""
    monkeypatch.chdir(tmp_path)
    labels = {f"ph/{label}/{n}.png": label for label in CLASSES for n in range(8, 12)}
    for seed, name in enumerate(labels):
        draw(name, seed)
    run("index", "s.zarr", native("ph/"), "-k", 3)
    return labels


def test_every_spelling_of_a_file_gives_one_name(labels):
    folder = Path("ph").resolve()
    counts = {
        typed("ph"): 12,
        typed(str(folder)): 12,
        typed("ph/Cats/8.png"): 1,
        typed("ph/*/1*.png"): 6,
        typed("ph/C*/?.png"): 2,
        typed("ph/**/*.png"): 12,
        (folder / CLASSES[2]).as_uri(): 4,
        folder.as_uri() + "/*/8.png": 3,
    }
    if IS_WINDOWS:
        counts |= {rf"\\?\{folder}": 12, rf"\\?\{folder}\*\8.png": 3}
    for source, count in counts.items():
        assert f"Added 0 images, {count} unchanged" in run("ingest", typed("s.zarr"), source)
    assert stored() == labels


def test_piped_paths_may_be_in_the_consoles_encoding(labels):
    draw("ph/é/1.png", 99)
    line = native("ph/é/1.png\r\n").encode("oem" if IS_WINDOWS else "utf-8")
    run("ingest", "s.zarr", "-", stdin=line)
    assert stored() == labels | {"ph/é/1.png": "é"}


@pytest.mark.parametrize("spell", [os.path.abspath, native, typed, lambda n: typed(f"./{n}")])
def test_a_label_table_holds_native_paths(labels, spell):
    wanted = {name: f"é{number}" for number, name in enumerate(labels)}
    rows = "".join(f"{spell(name)},{label}\n" for name, label in wanted.items())
    Path("labels.csv").write_text("name,label\n" + rows, encoding="utf-8-sig")
    run("ingest", "s.zarr", "ph", "--labels", "labels.csv")
    assert stored() == wanted


def test_queries_and_outputs(labels, monkeypatch):
    monkeypatch.chdir(typed(os.getcwd()))
    name, source = f"ph/{CLASSES[2]}/9.png", Path("ph/dogs/8.png")
    for _ in range(2):
        output = run("match", "s.zarr", typed(name), "--sheet", native("out/hits.png"))
        assert output.splitlines()[2].split(None, 1) == ["0", f"{CLASSES[2]}  {name}"]
    before = source.read_bytes()
    output = run("match", "s.zarr", name, "--sheet", typed(str(source)), "--force", status=1)
    assert "is a source" in output
    assert source.read_bytes() == before

    run("project", "s.zarr", typed("ph/*/1*.png"), "-o", native("out/some.npy"))
    assert np.load("out/some.npy").shape == (6, 3)
    run("reconstruct", "s.zarr", typed("ph/dogs"), "-o", native("out/again/"))
    assert set(os.listdir("out/again")) == {f"{n}.png" for n in range(8, 12)}
    outputs = {"-o": "model.npz", "--codes": "codes.csv", "--images": "images.zarr"}
    run("export", "s.zarr", *(w for o, f in outputs.items() for w in (o, native(f"out/{f}"))))
    run("report", "s.zarr", "-o", native("out/report.html"))
    assert set(os.listdir("out")) >= {*outputs.values(), "report.html"}


def test_upkeep(labels):
    for name, count in {"ph/Cats/8.png": 1, "ph/d*/1?.png": 2, f"ph/{CLASSES[2]}/": 4}.items():
        assert f"Removed {count} image" in run("remove", "s.zarr", typed(name))
    assert "Removed 2 images" in run("remove", "s.zarr", typed("*/9.png"))
    os.remove("ph/dogs/8.png")
    os.rename("ph/Cats/10.png", "aside")
    os.rename("aside", "ph/Cats/10.PNG")
    run("index", "s.zarr", typed("ph"), "--prune")
    assert stored().keys() == labels.keys() - {"ph/dogs/8.png", "ph/Cats/10.png"} | {
        "ph/Cats/10.PNG"
    }
    draw("ph/dogs/new.png", 99)
    run("ingest", "s.zarr", "ph")
    assert "of 12 images" in run("update", "s.zarr")
    run("compact", "s.zarr", "--grace", 0)
    assert "is whole: 12 images" in run("verify", "s.zarr")


def test_a_linked_array(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("data")
    np.save("data/Stack.npy", np.random.default_rng(0).integers(0, 256, (9, 10, 12), np.uint8))
    run("index", "s.zarr", native("data/Stack.npy"), "--link", "-k", 3)
    assert "Added 0 images" in run("index", "s.zarr", typed("data/Stack.npy"), "--link")
    found = json.loads(run("match", "s.zarr", typed("data/Stack.npy#3"), "--json"))
    assert found["matches"][0]["name"].endswith("/data/Stack.npy#3")
    assert "Removed 1 image" in run("remove", "s.zarr", typed("data/Stack.npy#3"))
    run("verify", "s.zarr")


def test_worker_processes(labels, monkeypatch):
    import loky

    pools, start = [], loky.ProcessPoolExecutor
    monkeypatch.setattr(
        loky, "ProcessPoolExecutor", lambda *a, **k: pools.append(a) or start(*a, **k)
    )
    monkeypatch.setattr(plan, "_PROCESSES_FROM_S", 0)
    monkeypatch.setattr(machine, "n_cores", lambda: 2)
    run("ingest", "t.zarr", "ph", "--workers", 2, "--memory", "1GB")
    assert pools
    assert stored("t.zarr") == labels


@pytest.mark.parametrize("watcher", [changes.ticks, changes._polled])
def test_watching_leaves_out_a_store_inside_the_folder(tmp_path, watcher):
    folder = urls.canonical(tmp_path)
    with closing(watcher([folder], f"{folder}/s.zarr", threading.Event())) as ticks:
        next(ticks)
        draw(tmp_path / "s.zarr" / "1.png", 0)
        assert not any(next(ticks) for _ in range(4))
        draw(tmp_path / "1.png", 0)
        assert any(next(ticks) for _ in range(50))
