import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import streampca
from streampca.errors import InputError, StoreError
from streampca.io.disk import DiskStorage
from streampca_cli.main import cli
from tests.oracles import crops
from tests.sources.helpers import encoded, noise, pack, put


@pytest.fixture(scope="module")
def faces(orl, tmp_path_factory):
    """ORL images 1-5 of each person in a store, and the paths of images 6-10."""
    paths = sorted(orl.glob("s*/*.pgm"))
    archive = streampca.open(tmp_path_factory.mktemp("faces"), create=True)
    archive.ingest([path for path in paths if int(path.stem) <= 5])
    archive.fit(80)
    return archive, [path for path in paths if int(path.stem) > 5]


def line(tmp_path, values, labels):
    """A store of two-value images along a line."""
    archive = streampca.open(tmp_path / "store", create=True)
    archive.ingest(np.array([[value, 0] for value in values], np.uint8), labels=labels)
    return archive


def ask(archive, value, **options):
    (verdict,) = archive.classify(np.array([[value, 0]], np.uint8), **options)
    return verdict.label, verdict.distance


def test_the_known_accuracies_on_orl(faces):
    archive, tests = faces
    scores = archive.evaluate(tests, k=[40, 80])
    found = [(score.space, score.k, score.accuracy, score.n_in_archive) for score in scores]
    assert found == [
        ("pixels", None, 0.9, 0),
        ("subspace", 40, 0.885, 0),
        ("subspace", 80, 0.895, 0),
    ]
    verdicts = archive.classify(tests, space="subspace", k=40)
    assert sum(v.label == path.parent.name for v, path in zip(verdicts, tests, strict=True)) == 177


def test_the_known_accuracies_on_fashion_mnist(fashion, tmp_path):
    archive = streampca.open(tmp_path, create=True)
    archive.ingest(
        fashion / "train-images-idx3-ubyte.gz", labels=fashion / "train-labels-idx1-ubyte.gz"
    )
    archive.fit(100)
    pixels, subspace = archive.evaluate(
        fashion / "t10k-images-idx3-ubyte.gz", labels=fashion / "t10k-labels-idx1-ubyte.gz", k=100
    )
    assert pixels.accuracy == 0.8497
    assert subspace.accuracy == pytest.approx(0.8485, abs=0.001)


def test_correlation_survives_gain_and_offset_where_ssd_does_not(faces):
    archive, tests = faces
    plain = np.stack([np.asarray(Image.open(path)) for path in tests])
    changed, labels = (plain * 0.4 + 130).astype(np.uint8), [path.parent.name for path in tests]

    def accuracy(images, metric):
        return archive.evaluate(images, labels=labels, k=[], metric=metric)[0].accuracy

    assert accuracy(changed, "correlation") == accuracy(plain, "correlation") > 0.85
    assert accuracy(changed, "ssd") < 0.3


def test_the_vote_and_its_ties(tmp_path):
    archive = line(tmp_path, [10, 13, 14, 30, 31], list("abbaa"))
    assert [ask(archive, 9, n=n) for n in (1, 2, 3, 4, 99)] == [
        ("a", 1), ("a", 1), ("b", 16), ("a", 1), ("a", 1)
    ]  # fmt: skip


def test_reject(tmp_path):
    archive = line(tmp_path, [10, 50], list("ab"))
    assert ask(archive, 13, reject=9) == ("a", 9)
    assert ask(archive, 13, reject=8.9) == (None, 9)


@pytest.mark.parametrize("method", ["neighbors", "subspace"])
def test_unlabelled_and_removed_images_play_no_part(tmp_path, method):
    archive = line(tmp_path, [10, 20, 30, 40], ["", "b", "c", "d"])
    assert ask(archive, 11, method=method) == ("b", 81)
    archive.remove(archive.match(np.array([[20, 0]], np.uint8))[0].matches[0].name)
    assert ask(archive, 11, method=method) == ("c", 361)


@pytest.fixture
def planes(tmp_path):
    """Three labels on planes far from zero; queries; and their float64 residuals."""
    rng = np.random.default_rng(0)
    groups = [
        1e8 + rng.normal(size=(40, 2)) @ rng.normal(size=(2, 30)) + rng.normal(size=(40, 30)) / 9
        for _ in "abc"
    ]
    archive = streampca.open(tmp_path / "store", create=True)
    archive.ingest(
        np.concatenate([group[:30] for group in groups]), labels=np.repeat(list("abc"), 30)
    )
    queries, residuals = np.concatenate([group[30:] for group in groups]), []
    for group in groups:
        mean = group[:30].mean(axis=0)
        basis = np.linalg.svd(group[:30] - mean)[2][:2]
        residuals.append((((queries - mean) @ (np.eye(30) - basis.T @ basis)) ** 2).sum(axis=1))
    return archive, queries, np.array(residuals)


def check_planes(archive, queries, residuals, **options):
    verdicts = archive.classify(queries, method="subspace", k=2, **options)
    assert [verdict.label for verdict in verdicts] == ["abc"[i] for i in residuals.argmin(axis=0)]
    np.testing.assert_allclose([v.distance for v in verdicts], residuals.min(axis=0), rtol=1e-5)


def test_subspaces_are_fitted_once_and_kept(planes, monkeypatch):
    check_planes(*planes)
    monkeypatch.delattr("streampca.pca.solver.fit")
    check_planes(streampca.open(planes[0].store.name), *planes[1:])


@pytest.mark.parametrize("keep", [True, False])
def test_a_store_that_is_not_written_to_still_answers(planes, monkeypatch, keep):
    def refuse(storage, key, data):
        raise StoreError("Read-only file system.")

    before = planes[0].snapshot().commit
    if keep:
        monkeypatch.setattr(DiskStorage, "create", refuse)
    check_planes(*planes, keep=keep)
    assert planes[0].snapshot().commit == before


def test_an_earlier_version_is_never_written_to(planes):
    before = planes[0].snapshot().commit
    check_planes(streampca.open(planes[0].store.name, version=before.version), *planes[1:])
    assert planes[0].snapshot().commit == before


def test_evaluate_refuses_a_table_that_ingest_would(tmp_path):
    archive = line(tmp_path, [10, 50], list("ab"))
    for label, value in (("a", 10), ("b", 50)):
        (tmp_path / label).mkdir()
        np.save(tmp_path / label / "x.npy", np.array([[value, 0]], np.uint8))
    tests = [tmp_path / "a", tmp_path / "b"]
    assert archive.evaluate(tests, labels={"a/x.npy": "a", "b/x.npy": "a"})[0].accuracy == 0.5
    for name, cause in (("x.npy", "could be"), ("y.npy", "No name")):
        with pytest.raises(InputError, match=cause):
            archive.evaluate(tests, labels={name: "a"})


def test_evaluate_counts_confusions_and_images_that_it_has_seen(tmp_path):
    archive = line(tmp_path, [10, 50, 90], list("abc"))
    tests = np.array([[value, 0] for value in (10, 48, 52, 88, 11, 70)], np.uint8)
    (score,) = archive.evaluate(tests, labels=["a", "a", "a", "b", "a", ""])
    assert (score.accuracy, score.n_images, score.n_in_archive, score.n_unlabelled) == (
        0.4,
        5,
        1,
        1,
    )
    assert score.confusions == [("a", "b", 2), ("b", "c", 1)]


def test_refusals(tmp_path):
    archive, query = line(tmp_path, [10, 50, 90], list("abc")), np.zeros((1, 2), np.uint8)
    archive.fit(1)
    for options, words in [
        ({"method": "svm"}, "--method"),
        ({"reject": -1}, "--reject"),
        ({"k": 1}, "-k needs"),
        ({"method": "subspace", "metric": "cosine"}, "--method neighbors"),
        ({"space": "subspace", "k": 2}, "fit -k 2"),
    ]:
        with pytest.raises(InputError, match=words):
            archive.classify(query, **options)
    with pytest.raises(InputError, match="No test image has a label"):
        archive.evaluate(query)
    with pytest.raises(InputError, match="2 labels for 1"):
        archive.evaluate(query, labels=["a", "b"])
    with pytest.raises(InputError, match="has a label"):
        line(tmp_path / "bare", [1, 2], None).classify(query)


def test_the_commands(faces, orl):
    def run(*words):
        return CliRunner().invoke(cli, [words[0], faces[0].store.name, *map(str, words[1:])])

    known, unknown = orl / "s2" / "1.pgm", orl / "s1" / "7.pgm"
    lines = run("classify", known, unknown, "--reject", 1e7, "--json").stdout.splitlines()
    assert json.loads(lines[0]) == {"query": str(known), "label": "s2", "distance": 0, "rms": 0}
    assert json.loads(lines[1])["label"] is None
    assert "(unknown)" in run("classify", unknown, "--reject", 1).stdout
    result = run("evaluate", orl / "s2", "-k", "10,20", "--json")
    records = map(json.loads, result.stdout.splitlines())
    assert [(r["space"], r["k"], r["accuracy"]) for r in records] == [
        ("pixels", None, 1), ("subspace", 10, 1), ("subspace", 20, 1)
    ]  # fmt: skip
    assert "already holds 5 test images" in result.stderr
    assert "100.00%" in run("evaluate", orl / "s2").stdout
    assert run("evaluate", orl / "s2", "-k", "ten").exit_code == 2


def test_stored_subspaces_may_be_refitted_and_cleared_under_a_reader(tmp_path):
    writer = line(tmp_path, [0, 10, 100, 110], list("aabb"))
    assert ask(writer, 4, method="subspace", k=1)[0] == "a"
    reader = streampca.open(tmp_path / "store")
    expected = ask(reader, 104, method="subspace", k=1)
    ask(writer, 4, method="subspace", k=2)
    writer.compact(grace_s=0)
    assert ask(reader, 104, method="subspace", k=1) == expected


def test_counts_may_be_arrays_of_no_axes(tmp_path):
    archive, images = streampca.Archive(tmp_path / "s"), crops(40, 8, 8)
    archive.index(images, 6, labels=["a", "b"] * 20)
    found = archive.classify(images[:2], n=np.array(1), space="subspace", k=np.array(5))
    assert [one.label for one in found] == ["a", "b"]


SPELLINGS = ["\u00e9t\u00e9", "e\u0301te\u0301", " \u00e9t\u00e9 "]


@pytest.mark.usefixtures("no_fsync")
@pytest.mark.parametrize("origin", ["folders", "members", "sequence", "mapping", "table"])
def test_one_label_in_any_spelling_is_one_and_is_refused(tmp_path, origin):
    files, labels = [encoded(picture) for picture in noise(3, 4, 6)], None
    folders = SPELLINGS if origin == "folders" else "abc"
    sources = [put(tmp_path / f"{n}/{folders[n]}/{n}.png", data) for n, data in enumerate(files)]
    if origin == "members":
        members = {f"{n}.png": data for n, data in enumerate(files)}
        members |= {f"{n}.cls": label.encode() for n, label in enumerate(SPELLINGS)}
        sources = pack(tmp_path / "a.tar", dict(sorted(members.items())))
    elif origin == "sequence":
        labels = SPELLINGS
    elif origin != "folders":
        labels = {f"{n}.png": label for n, label in enumerate(SPELLINGS)}
        if origin == "table":
            labels = put(tmp_path / "a.csv", "\n".join(map(",".join, labels.items())).encode())
    archive = streampca.open(tmp_path / "store", create=True)
    archive.ingest(sources, labels=labels)
    (found,) = archive.match(noise(4, 6), 3)
    assert [match.label for match in found.matches] == [SPELLINGS[0]] * 3
    for command in (archive.classify, archive.evaluate):
        with pytest.raises(InputError, match=f"has the label '{SPELLINGS[0]}'"):
            command(sources)


@pytest.mark.usefixtures("no_fsync")
def test_spellings_in_an_old_store_and_in_test_folders_are_one_label(tmp_path, monkeypatch):
    pictures = noise(4, 4, 6)
    names = [f"{n}/{label}/a.png" for n, label in enumerate([*SPELLINGS, "other"])]
    paths = [put(tmp_path / name, picture) for name, picture in zip(names, pictures, strict=True)]
    monkeypatch.setattr("streampca.ingest.task.normal_label", str)
    archive = streampca.open(tmp_path / "store", create=True)
    archive.ingest(paths)
    assert archive.evaluate(paths)[0].accuracy == 1
    for method in ("neighbors", "subspace"):
        verdicts = archive.classify(paths, method=method)
        assert [verdict.label for verdict in verdicts] == [SPELLINGS[0]] * 3 + ["other"]
    archive.remove([str(paths[3])])
    with pytest.raises(InputError, match="nothing to tell apart"):
        archive.classify(paths)
