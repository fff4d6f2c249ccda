"""`match`'s filters, its tables, and stored names as queries."""

import csv
import json
import os
import shutil

import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image

import streampca
from streampca.errors import InputError
from streampca.pca.transforms.functions import NAMES
from streampca.search import shards
from tests.cli.test_commands import records, run
from tests.oracles import crops, planted
from tests.search.test_transformed import SHAPE, distances
from tests.service.support import serving, upload

pytestmark = pytest.mark.usefixtures("no_fsync")


@pytest.mark.parametrize("seed", range(10))
def test_filtered_matches_are_those_of_brute_force(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(shards, "LEAF_ROWS", 8)
    rng, dtype = np.random.default_rng(seed), ["uint8", "uint16", "float32"][seed % 3]
    rows = planted(150, np.prod(SHAPE), 200 / np.arange(1, 30) ** 1.5, seed)[0]
    images = (rows.clip(-120, 135) + 120).astype(dtype).reshape(-1, *SHAPE)
    images[[1, 70, 140]] = images[0]
    labels = rng.choice(["a", "b", "c"], len(images), p=[0.7, 0.2, 0.1])
    kept = rng.random(SHAPE) < rng.choice([0.5, 1])
    options = {"transform": NAMES[seed % 5], "mask": kept, "standardize": seed % 4 == 1}
    options |= {"weights": rng.uniform(0.1, 3, SHAPE)} if seed % 4 == 2 else {}
    archive, names = streampca.Archive(tmp_path / "s"), []
    for number, folder in enumerate(["x", "x/y", "xy"]):
        os.makedirs(tmp_path / folder)
        own = slice(50 * number, 50 * number + 50)
        np.save(file := tmp_path / folder / "rows.npy", images[own])
        archive.ingest(file, labels=labels[own].tolist())
        names += [f"{file}#{row}" for row in range(50)]
        if number == 1:  # The last file gets no codes.
            model = archive.fit(6, **options)
    archive.remove([names[5], names[60]])
    asked, pixels = [0, 20, 70, 120], images.reshape(len(images), -1)
    vectors = model.vectors(pixels).astype(float)
    rebuilt = model.analyse(vectors)[0] @ model.components + model.mean
    spaces = {"full": vectors[:, kept.ravel()], "pixels": pixels.astype(float)}
    spaces["subspace"] = rebuilt[:, kept.ravel()]

    for space, values in spaces.items():
        for metric in ("ssd", "cosine", "correlation"):
            table = distances(values[asked], values, metric)
            table = np.sqrt(table / values.shape[1]) if metric == "ssd" else table
            label, under = rng.choice([None, "a", "b", "c"]), rng.choice([None, "x", "x/y", "xy"])
            others, n, size = rng.random() < 0.5, int(rng.choice([1, 4, 200])), np.median(table)
            rtol, atol = (1e-3, 1e-3 * size) if space == "subspace" else (1e-9, 1e-12)
            # In the widest gap, so that rounding decides no image's side.
            steps = np.sort(table, axis=None)[15:200]
            within = rng.choice([None, steps[np.diff(steps).argmax() :][:2].mean()])
            passes = np.ones(table.shape, bool) if within is None else table <= within
            passes[:, [5, 60]] = False
            passes[:, labels != label] &= label is None
            passes &= [not under or name.startswith(f"{tmp_path}/{under}/") for name in names]
            passes[range(len(asked)), asked] &= not others
            filters = {"label": label, "under": under and tmp_path / under, "within": within}
            queries = [names[i] for i in asked]
            for _ in range(2):  # The second search is of sorted leaves.
                found = archive.match(
                    queries, n, metric=metric, space=space, others=others, **filters
                )
                for result, row, passing in zip(found, table, passes, strict=True):
                    at = [names.index(one.name) for one in result.matches]
                    assert passing[at].all()
                    assert len(set(at)) == len(at)
                    for own in (row[at], [one.shown for one in result.matches]):
                        np.testing.assert_allclose(own, np.sort(row[passing])[:n], rtol, atol)


@pytest.fixture
def images(tmp_path, monkeypatch):
    """Pictures in `photos/`, indexed in `s.zarr`, in the working folder. 11 is a copy of 10."""
    monkeypatch.chdir(tmp_path)
    images = crops(30, 10, 14)
    images[11] = images[10]
    for number, image in enumerate(images):
        os.makedirs(
            folder := "photos/" + ["=1+1", "a", "caf\u00e9 noir"][number // 10], exist_ok=True
        )
        Image.fromarray(image).save(f"{folder}/{number:02}.png")
    streampca.Archive("s.zarr").index("photos", 6)
    return images


def numbers(result):
    return [os.path.basename(one["name"]).removesuffix(".png") for one in result["matches"]]


def matched(*words):
    (result,) = records("match", "s.zarr", *words)
    return numbers(result)


def test_labels_and_folders_in_any_spelling(images, tmp_path):
    third = [str(number) for number in range(20, 30)]
    assert sorted(matched("photos/a/10.png", "-n", 99, "--label", " cafe\u0301  noir")) == third
    os.symlink("photos/a", "link")
    shutil.move("photos", "moved")
    for folder in (
        "photos/a",
        "./photos//a/",
        "moved/../photos/a",
        "link",
        (tmp_path / "photos/a").as_uri(),
    ):
        found = matched("moved/a/12.png", "-n", 99, "--under", folder)
        assert sorted(found) == [str(number) for number in range(10, 20)], folder


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--label", "A"], "has the label 'A'. The labels most like it are 'a', "),
        (["--label", " "], "--label takes one label"),
        (["--under", "photos/caf"], "photos/caf. Give a folder as it was"),
        (["--under", ""], "--under takes one folder"),
        (["--under", "photos/a", "--label", "=1+1"], "No image under"),
        (["--within", "nan"], "--within must be a distance"),
    ],
)
def test_a_filter_that_leaves_nothing_names_its_cause(images, words, message):
    assert message in run("match", "s.zarr", "photos/a/10.png", *words, status=1).stderr


def test_within_takes_what_the_table_shows(images):
    rms = np.sort(np.sqrt(np.square(images - images[12].astype(float)).mean(axis=(1, 2, 3))))
    lines = run("match", "s.zarr", "photos/a/12.png").stdout.splitlines()
    assert [line.split()[0] for line in lines[1:]] == ["rms", *(f"{x:.4g}" for x in rms[:5])]
    (result,) = records("match", "s.zarr", "photos/a/12.png", "-n", 30)
    for one in result["matches"]:  # The bound itself is within.
        found = matched("photos/a/12.png", "-n", 30, "--within", repr(one["rms"]))
        assert len(found) == (rms <= one["rms"] + 1e-9).sum()
    assert "Raise -n" in run("match", "s.zarr", "photos/a/12.png", "--within", 255).stderr
    nothing = run(
        "match", "s.zarr", "photos/a/12.png", "--within", 0, "--others", "--sheet", "s.png"
    )
    assert "No match for 1 of 1 image: none is within 0 (rms)" in nothing.stderr


def test_others_leaves_out_the_file_itself_but_not_its_copies(images):
    assert matched("photos/a/10.png", "-n", 1, "--others") == ["11"]
    shutil.copy("photos/a/10.png", "copy.png")
    assert matched("copy.png", "-n", 2, "--others") == ["10", "11"]
    for number in range(3):
        os.link("photos/a/12.png", f"photos/a/hard{number}.png")
    os.symlink("photos/a/12.png", "soft.png")
    expected = matched("photos/a/12.png", "-n", 3)[1:]
    run("ingest", "s.zarr", "photos")
    assert matched("soft.png", "-n", 2, "--others") == expected
    with pytest.raises(InputError, match="an array or an upload has none"):
        streampca.open("s.zarr").match(images[0], others=True)


def test_filters_on_a_cluster_and_over_http(images, cluster):
    archive, folder = streampca.open("s.zarr"), os.path.realpath("photos/a")
    filters = {"n": 9, "label": "a", "under": folder, "others": True}
    filters["within"] = archive.match("photos/a/10.png", **filters)[0].matches[3].rms
    (expected,) = archive.match("photos/a/10.png", **filters)
    assert len(expected.matches) == 4
    with streampca.open("s.zarr", scheduler=cluster.scheduler_address) as remote:
        assert remote.match("photos/a/10.png", **filters, sheet="hits.png") == [expected]
    with serving(archive) as client:
        own = client.post("/api/match", files=upload(images[10])).json()["matches"][0]
        reply = client.post("/api/match", params=filters | {"stored": own["id"]}).json()
        assert reply["query"] == expected.query
        assert numbers(reply) == numbers(expected.to_json())
        for refused in ({"others": True}, {"label": "z"}, {"under": "photos/a"}, {"under": "\0"}):
            reply = client.post("/api/match", params=refused, files=upload(images[10]))
            assert reply.status_code == 422, refused
        os.symlink("photos", "link")
        under = {"under": f"file://{os.getcwd()}/link"}
        reply = client.post("/api/match", params=under, files=upload(images[10]))
        assert "/link. Give a folder" in reply.text  # The disk was not asked where it leads.


def test_stored_names_answer_after_their_files_are_gone(images):
    np.save("rows.npy", images[::-1][:12])
    shutil.make_archive("more", "tar", "photos")
    archive = streampca.open("s.zarr")
    archive.index(["rows.npy", "more.tar"])
    archive.remove(["photos/a/13.png"])
    gone = ["rows.npy#10", "./photos/../photos/a/12.png", "more.tar#a/14.png", "rows.npy"]
    shutil.copy("photos/a/15.png", "new.png")
    given = [images[0], gone[0], "new.png", *gone[1:], images[1], "photos/=1+1"]

    def answers():
        found = archive.match(given, 2, space="pixels") + archive.classify(given)
        found += archive.project(given) + archive.reconstruct(given, "out.npy")
        return [one.to_json() for one in found], np.load("out.npy").tolist()

    before = answers()
    shutil.rmtree("photos/=1+1")
    for file in ("rows.npy", "more.tar", "photos/a/12.png", "photos/a/13.png"):
        os.remove(file)
    assert answers() == before
    for name in ("photos/a/13.png", "rows.npy#12", "rows", "photos/a/1"):
        with pytest.raises(InputError, match="does not exist"):
            archive.match(name)
    shutil.copy("photos/a/15.png", "photos/a/12.png")
    assert matched("photos/a/12.png", "-n", 1) == ["15"]


def test_answers_as_tables(images):
    queries = ["photos/=1+1/00.png", "photos/a/12.png"]
    expected = records("match", "s.zarr", *queries, "-n", 2)
    assert not run("match", "s.zarr", *queries, "-n", 2, "-o", "m.parquet").stdout
    assert pyarrow.parquet.read_table("m.parquet").to_pylist() == [
        {"query": result["query"], "rank": rank, **one}
        for result in expected
        for rank, one in enumerate(result["matches"], 1)
    ]
    filters = ["-n", 1, "--label", "=1+1", "--within", 0]
    for _ in range(2):  # A command replaces its own table.
        run("match", "s.zarr", *queries, *filters, "-o", "m.csv", "--sheet", "m.png")
    with open("m.csv") as file:
        assert [(row["rank"], row["label"]) for row in csv.DictReader(file)] == [
            ("1", "'=1+1"),
            ("", ""),
        ]
    assert "--force" in run("classify", "s.zarr", *queries, "-o", "m.csv", status=1).stderr
    shown = run("classify", "s.zarr", *queries, "-o", "m.csv", "--force", "--json").stdout
    assert [json.loads(line)["label"] for line in shown.splitlines()] == ["=1+1", "a"]
    with open("m.csv") as file:
        assert [row["label"] for row in csv.DictReader(file)] == ["'=1+1", "a"]


def test_people_are_shown_the_rms_of_unmasked_values(images):
    kept = np.arange(140).reshape(10, 14) < 50
    archive, brighter = streampca.open("s.zarr"), images[12] // 2 + 9
    model = archive.fit(4, mask=kept)
    Image.fromarray(brighter).save("new.png")
    least = np.sqrt(np.square(images - brighter.astype(float))[:, kept].mean(axis=(1, 2)).min())
    table = run("classify", "s.zarr", "new.png")
    assert table.stdout.split()[-1] == f"{least:.4g}"
    assert "150 times its square to --reject" in table.stderr
    for factor in (0.999, 1.001):
        for words in (["--within", factor * least], ["--reject", 150 * (factor * least) ** 2]):
            (verdict,) = records("classify", "s.zarr", "new.png", *words)
            assert (verdict["label"] is None) == (factor < 1)
    left = np.sqrt(np.nanmean(np.square(model.reconstruct(brighter) - brighter)))
    for words in (["project"], ["reconstruct", "-o", "out"]):
        assert f" {left:.4g} " in run(words[0], "s.zarr", "new.png", *words[1:]).stdout
    assert "270 of an image's 420 values are masked" in run("info", "s.zarr").stdout
    assert {"transform": "none", "n_masked": 270}.items() <= records("info", "s.zarr")[0].items()
