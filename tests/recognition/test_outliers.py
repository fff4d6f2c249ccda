import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from pyarrow import csv, parquet

import streampca
from streampca.errors import InputError, NoModelError
from streampca.recognition.outliers import ranking
from streampca_cli.main import cli
from tests.search.planted import smooth


@pytest.fixture
def rows():
    """Row 5 is off the subspace, row 9 is far out within it, and rows 20 and 21 are the same."""
    rng = np.random.default_rng(0)
    rows = smooth(rng, 900, rank=4)
    rows[5] += rng.normal(0, 25, 96)
    rows[9] = rows.mean(axis=0) + 8 * (rows[9] - rows.mean(axis=0))
    rows[21] = rows[20]
    return rows.astype(np.float32)


@pytest.fixture
def archive(tmp_path, rows):
    np.save(tmp_path / "rows.npy", rows[:600])
    archive = streampca.open(tmp_path / "store", create=True)
    archive.ingest(tmp_path / "rows.npy")
    archive.fit(4)
    return archive


def check(archive, rows, removed=()):
    model = archive.model
    codes = model.project(rows)
    measures = {
        "residual": ((rows - model.reconstruct(codes)) ** 2).sum(axis=1),
        "distance": np.linalg.norm(codes / np.sqrt(model.explained_variance), axis=1),
    }
    for by, scores in measures.items():
        expected = [i for i in np.argsort(-scores) if i not in removed][:6]
        found = archive.outliers(6, by=by)
        assert [one.position for one in found] == expected
        for field, values in (*measures.items(), ("score", scores)):
            np.testing.assert_allclose(
                [getattr(one, field) for one in found], values[expected], rtol=5e-3
            )


def test_planted_outliers_come_first(archive):
    assert {one.position for one in archive.outliers(2)} == {5, 9}
    assert archive.outliers(1, by="residual")[0].name.endswith("rows.npy#5")
    assert archive.outliers(1, by="distance")[0].name.endswith("rows.npy#9")
    assert len(archive.outliers(10**9)) == 600


def test_scores_follow_the_current_model(archive, rows, monkeypatch):
    monkeypatch.setattr(ranking, "_SHARD_ROWS", 250)
    check(archive, rows[:600])
    rows[600:] *= 1.2
    archive.ingest(rows[600:])
    archive.remove(archive.outliers(1)[0].name)
    removed = archive.snapshot().removed.tolist()
    check(archive, rows, removed)
    archive.update(refit=False)
    check(archive, rows, removed)


def test_an_image_beyond_float32s_squares_is_scored(archive, rows):
    rows[600] *= 1e30
    archive.ingest(rows[600:601])
    check(archive, rows[:601])
    assert [one.position for one in archive.outliers(2)] == [600, 5]


def test_refusals(archive, tmp_path, rows):
    with pytest.raises(InputError, match="--by"):
        archive.outliers(by="colour")
    bare = streampca.open(tmp_path / "bare", create=True)
    bare.ingest(rows)
    with pytest.raises(NoModelError):
        bare.outliers()


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_table_holds_the_records(archive, tmp_path, suffix):
    path = tmp_path / f"odd.{suffix}"
    for _ in range(2):  # Its own earlier table may be replaced.
        done = CliRunner().invoke(cli, ["outliers", archive.store.name, "-n", "3", "-o", str(path)])
        assert done.exit_code == 0
    nulls = csv.ConvertOptions(strings_can_be_null=True)
    is_csv = suffix == "csv"
    table = csv.read_csv(path, convert_options=nulls) if is_csv else parquet.read_table(path)
    found = archive.outliers(3)
    assert table.to_pylist() == [one.to_json() for one in found]
    assert found[0].rms == pytest.approx((found[0].residual / 96) ** 0.5)
    assert "rms residual" in done.stdout
    assert f" {found[0].rms:.4g} " in done.stdout
    with pytest.raises(InputError, match="parquet"):
        archive.outliers(output=tmp_path / "odd.txt")


def test_the_cleaning_commands(archive, tmp_path):
    def run(*words):
        return CliRunner().invoke(cli, [words[0], archive.store.name, *map(str, words[1:])]).stdout

    name = f"{tmp_path}/rows.npy#"
    asked = "--by", "residual", "-n", 1, "--json", "--sheet", tmp_path / "odd.png"
    record = json.loads(run("outliers", *asked))
    assert (record["name"], record["score"]) == (f"{name}5", record["residual"])
    group = json.loads(
        run("duplicates", "--threshold", 0, "--json", "--sheet", tmp_path / "same.png")
    )
    assert group["names"] == [f"{name}20", f"{name}21"]
    assert [Image.open(tmp_path / f).width // 136 for f in ("odd.png", "same.png")] == [3, 2]
    assert f"{name}9" in run("outliers", "--by", "distance")
    assert f"{name}21" in run("duplicates", "--threshold", 0)


def test_cleaning_on_a_cluster(archive, cluster):
    with streampca.open(archive.store.name, scheduler=cluster.scheduler_address) as remote:
        assert remote.outliers() == archive.outliers()
        assert remote.duplicates(3) == archive.duplicates(3)
