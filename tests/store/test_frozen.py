"""Stores written by the first release of format 1. Every later release must open them whole.

Never make `format1.zip` again. It holds two stores, one of them compressed, and `images.npz`: the
synthetic pixels that went in. Each store has had these commands:

1. `index` of first.npy (30 images), linked.npy (6, with --link) and a tar of 4 labelled pictures;
2. `remove` of first.npy#3, and `compact`;
3. `remove` of first.npy#4, and `index` of second.npy (10) with --forget 0.5;
4. `ingest` of third.npy (3), which is still pending.
"""

import io
import shutil
from pathlib import Path

import fsspec
import numpy as np
import pytest

import streampca
from tests.store import kit

SOURCES = "memory://frozen"


@pytest.mark.parametrize("store", ["plain", "compressed"])
def test_a_store_of_format_1_opens_whole_and_goes_on(tmp_path, no_fsync, store):
    shutil.unpack_archive(Path(__file__).with_name("format1.zip"), tmp_path)
    stacks = dict(np.load(tmp_path / "images.npz"))
    np.save(buffer := io.BytesIO(), stacks["linked"])
    fsspec.filesystem("memory").pipe_file(f"{SOURCES}/linked.npy", buffer.getvalue())
    expected = {
        f"{SOURCES}/{name}.tar#{row}.png"
        if name == "shard"
        else f"{SOURCES}/{name}.npy#{row}": image
        for name in ("first", "linked", "shard", "second", "third")
        for row, image in enumerate(stacks[name])
        if (name, row) not in (("first", 3), ("first", 4))
    }
    weights = [0.5] * 38 + [1.0] * 13

    archive = streampca.open(tmp_path / store)
    assert archive.verify().problems == []
    assert archive.info().format_version == 1
    kit.assert_holds(archive, expected)
    kit.assert_matches(archive, expected, stacks["third"] // 2)
    kit.assert_models(archive.model, dict(list(expected.items())[:-3]), weights[:-3])
    assert [image.label for image in archive.catalogue() if ".tar" in image.name] == list("abab")
    assert (archive.info().n_pending, archive.snapshot().commit.compressed) == (3, store != "plain")
    history = archive.history()
    assert [version.command for version in history if version.kept] == [
        "compact",
        "remove",
        "ingest",
        "update",
        "ingest",
    ]
    assert len(streampca.open(tmp_path / store, version=history[-5].version)) == 39

    model = archive.update()
    assert (model.notes, model.n_components) == ((), 3)
    kit.assert_models(model, expected, weights)
    archive.compact()
    assert archive.verify().ok
    assert streampca.open(tmp_path / store).info().format_version == 2
