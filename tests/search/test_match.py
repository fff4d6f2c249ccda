import json
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import streampca
from streampca.errors import InputError, StoreError
from streampca.search import engine, shards
from streampca.search.options import METRICS
from streampca.search.plan import Plan
from streampca_cli.main import cli
from tests.io.s3 import round_trips
from tests.search.planted import all_distances, assert_nearest, smooth

IMAGES = smooth(np.random.default_rng(0), 1500).astype(np.uint8).reshape(-1, 8, 12)
ROWS = IMAGES.reshape(len(IMAGES), -1)


def as_arrays(results):
    return tuple(
        np.array([[getattr(match, field) for match in result.matches] for result in results])
        for field in ("position", "distance")
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A fitted store of IMAGES, and the fourth of them as a file."""
    folder = tmp_path_factory.mktemp("match")
    np.save(folder / "stack.npy", IMAGES)
    Image.fromarray(IMAGES[3]).save(folder / "query.png")
    archive = streampca.open(folder / "store", create=True)
    archive.ingest(folder / "stack.npy", labels=np.arange(len(IMAGES)) % 7)
    archive.fit(8)
    return folder


@pytest.mark.parametrize("metric", METRICS)
def test_a_warm_archive_follows_every_change(tmp_path, metric):
    archive, queries = streampca.open(tmp_path, create=True), IMAGES[::37]

    def check(n_rows, removed=()):
        results = archive.match(queries, metric=metric)
        assert_nearest(
            as_arrays(results), all_distances(ROWS[::37], ROWS[:n_rows], metric), removed
        )
        return results

    archive.ingest(IMAGES[:1000])
    check(1000)
    archive.fit(6)
    check(1000)
    archive.ingest(IMAGES[1000:1300])
    check(1300)
    archive.update()
    results = check(1300)
    archive.remove([results[0].matches[0].name, results[30].matches[0].name])
    check(1300, [0, 30 * 37])


def test_a_small_update_leaves_most_codes_in_the_cache(tmp_path, monkeypatch):
    read, read_leaf = [], shards.read_leaf
    monkeypatch.setattr(shards, "_NEWEST_ROWS", 600)
    monkeypatch.setattr(
        shards, "read_leaf", lambda *given: read.append(given[1][:2]) or read_leaf(*given)
    )
    archive = streampca.open(tmp_path, create=True)
    archive.ingest(IMAGES[:1300])
    archive.fit(6)
    for row in (1300, 1301):
        archive.ingest(IMAGES[row : row + 1])
        archive.update()
        read.clear()
        assert archive.match(IMAGES[row])[0].matches[0].position == row
    assert read == [(1200, 1302)]


def test_a_rollback_is_not_answered_from_the_cache(tmp_path):
    archive = streampca.open(tmp_path, create=True)
    archive.ingest(IMAGES[:1000])
    version = archive.fit(6).version
    for first in (1000, 1100):
        archive.ingest(IMAGES[first : first + 100])
        archive.update()
        rows = np.concatenate([ROWS[:1000], ROWS[first : first + 100]])
        results = archive.match(IMAGES[first : first + 9])
        assert_nearest(as_arrays(results), all_distances(rows[1000:1009], rows, "ssd"))
        archive.rollback(version)


def test_the_subspace_says_which_model_answered(tmp_path):
    archive = streampca.open(tmp_path, create=True)
    archive.ingest(IMAGES[:1000])
    model = archive.fit(6)
    archive.ingest(IMAGES[1000:1100])
    assert archive.update().version > model.version
    (result,) = archive.match(IMAGES[1400], 3, space="subspace")
    assert result.to_json()["model_version"] == model.version
    table = all_distances(model.project(IMAGES[1400:1401]), model.project(IMAGES[:1100]), "ssd")
    assert_nearest(as_arrays([result]), table, rtol=1e-4)


def test_a_linked_array_is_searched_until_it_changes(tmp_path):
    np.save(tmp_path / "stack.npy", IMAGES)
    archive = streampca.open(tmp_path / "store", create=True)
    archive.ingest(tmp_path / "stack.npy", link=True)
    archive.fit(6)
    assert_nearest(as_arrays(archive.match(IMAGES[:4])), all_distances(ROWS[:4], ROWS, "ssd"))
    np.save(tmp_path / "stack.npy", np.concatenate([IMAGES[:-1], IMAGES[:1]]))
    with pytest.raises(StoreError, match="has changed"):
        archive.match(IMAGES[0])


@pytest.mark.parametrize("space", ["pixels", "subspace"])
def test_a_cluster_gives_the_same_matches_without_reading_here(folder, cluster, space, monkeypatch):
    expected = streampca.open(folder / "store").match(IMAGES[:40], space=space)
    monkeypatch.setattr(engine, "make_plan", lambda *_: Plan(100, 400, 100, 10_000, 1))
    monkeypatch.delattr("streampca.store.pixels.take")
    with streampca.open(folder / "store", scheduler=cluster.scheduler_address) as archive:
        assert archive.match(IMAGES[:40], space=space) == expected


def test_one_match_on_s3_takes_few_round_trips(s3):
    archive = streampca.open(s3.url, create=True, storage_options=s3.options)
    archive.ingest(IMAGES[:1000])
    archive.fit(8)
    archive.ingest(IMAGES[1000:1400])
    archive.remove(archive.match(IMAGES[0])[0].matches[0].name)
    s3.proxy.reset()
    s3.proxy.delay_s = 0.25  # Long enough for requests that are sent together to overlap.
    results = streampca.open(s3.url, storage_options=s3.options).match(IMAGES[1450])
    assert_nearest(as_arrays(results), all_distances(ROWS[1450:1451], ROWS[:1400], "ssd"), [0])
    assert round_trips(s3.proxy.log) <= 10


def test_the_command_prints_json_and_draws_a_sheet(folder, tmp_path):
    words = ["match", str(folder / "store"), str(folder / "query.png"), "-n", "2"]
    result = CliRunner().invoke(cli, [*words, "--json", "--sheet", str(tmp_path / "hits.png")])
    table = all_distances(ROWS[3:4], ROWS, "ssd")[0]
    second = int(np.argsort(table)[1])
    assert json.loads(result.stdout) == {
        "query": str(folder / "query.png"),
        "matches": [
            {"name": f"{folder}/stack.npy#{row}", "label": str(row % 7), "distance": table[row]}
            | {"rms": (table[row] / 96) ** 0.5}
            for row in (3, second)
        ],
    }
    with Image.open(tmp_path / "hits.png") as sheet:
        tiles = [np.asarray(sheet)[8:88:10, 8 + 136 * i :: 10, 0][:, :12] for i in range(3)]
    np.testing.assert_array_equal(tiles, IMAGES[[3, 3, second]])
    assert f"stack.npy#{second}" in CliRunner().invoke(cli, words).stdout


def test_an_unreadable_query_is_skipped(folder, tmp_path):
    (tmp_path / "bad.png").write_bytes(b"")
    words = ["match", "--json", str(folder / "store"), str(tmp_path / "bad.png")]
    assert CliRunner().invoke(cli, words).exit_code == 1
    result = CliRunner().invoke(cli, [*words, str(folder / "query.png")])
    assert (result.exit_code, len(result.stdout.splitlines())) == (3, 1)
    assert "bad.png" in result.stderr


def test_a_sheet_of_no_known_format_is_refused_before_the_search(folder, tmp_path):
    archive = streampca.open(folder / "store")
    with pytest.raises(InputError, match=r"must end with \.png"):
        archive.match(IMAGES, sheet=tmp_path / "hits.pdf")


def test_too_big_a_sheet_is_refused(folder, tmp_path):
    with pytest.raises(InputError, match="at most 2,000"):
        streampca.open(folder / "store").match(IMAGES, sheet=tmp_path / "hits.png")


def test_a_local_match_imports_nothing_heavy(folder):
    script = (
        "import sys, streampca; streampca.open(sys.argv[1]).match(sys.argv[2]);"
        "print(sorted({'scipy', 'zarr', 'dask', 'fsspec'} & set(sys.modules)))"
    )
    command = [sys.executable, "-c", script, folder / "store", folder / "query.png"]
    assert subprocess.check_output(command, text=True).strip() == "[]"
