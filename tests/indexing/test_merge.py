import numpy as np
import pytest

import streampca
from streampca.errors import InputError
from tests.store import crashing, kit

pytestmark = pytest.mark.usefixtures("no_fsync")


def test_shards_merge_into_a_new_store_without_a_refit(tmp_path):
    shards, expected = [], {}
    for seed in range(8):  # Each has its own mean, as months or machines would.
        expected |= kit.save(
            tmp_path / f"{seed}.npy", kit.images(80, seed, kit.WIDE) // 2 + 15 * seed
        )
        shards.append(streampca.open(tmp_path / f"shard{seed}", create=True, workers=1))
        shards[-1].index(tmp_path / f"{seed}.npy", 4, compress=seed % 2 == 1)
    archive = streampca.Archive(tmp_path / "all", workers=1)
    merged = archive.merge(shards, refit=False)
    assert (merged.added, merged.model.n_components, merged.model.notes) == (640, 4, ())
    assert [len(shard) for shard in shards] == [80] * 8
    kit.assert_whole(archive, expected)
    assert kit.orphans(archive) == set()


def test_merging_again_copies_only_what_changed(tmp_path):
    archive, expected = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    other, _ = kit.indexed(tmp_path / "other", tmp_path / "o.npy", 40, seed=1)
    archive.merge(other)
    changed = np.concatenate([kit.images(40, 1)[:38], kit.images(5, 2)])
    expected |= kit.save(tmp_path / "o.npy", changed)
    other.index(tmp_path / "o.npy")
    merged = archive.merge(other)
    assert (merged.added, merged.replaced, merged.unchanged) == (3, 2, 38)
    assert archive.snapshot().commit.n_rows == 105
    kit.assert_whole(archive, expected)
    changes = []
    with crashing.listening(lambda kind, path: kind != "read" and changes.append(path)):
        assert archive.merge(other).unchanged == 43
    assert changes == []


def test_each_side_keeps_its_weights_and_what_was_pending(tmp_path):
    expected, weights, sides = {}, [], []
    for seed, forget in ((0, 0.5), (1, 0.25)):
        side, images = kit.indexed(tmp_path / f"s{seed}", tmp_path / f"{seed}.npy", 30, seed)
        images |= kit.save(tmp_path / f"{seed}b.npy", kit.images(10, 10 + seed))
        side.index(tmp_path / f"{seed}b.npy", forget=forget)
        images |= kit.save(tmp_path / f"{seed}c.npy", kit.images(3, 20 + seed))
        side.ingest(tmp_path / f"{seed}c.npy")
        side.remove(first := next(iter(images)))
        del images[first]
        expected, weights = expected | images, weights + [forget] * 29 + [1] * 13
        sides.append(side)
    kit.assert_models(sides[0].merge(sides[1]).model, expected, weights)
    sides[0].compact()
    kit.assert_models(sides[0].fit(), expected, weights)


def test_what_cannot_be_merged_is_refused_before_anything_is_made(tmp_path):
    archive, _ = kit.indexed(tmp_path / "store", tmp_path / "a.npy")
    other = streampca.open(tmp_path / "other", create=True)
    other.ingest(kit.images(3, 0, (5, 5)).astype(np.uint16))
    with pytest.raises(InputError, match="size 8x6 against 5x5, dtype uint8 against uint16"):
        streampca.Archive(tmp_path / "new").merge([archive, other])
    with pytest.raises(streampca.StreamPCAError, match="no store at"):
        streampca.Archive(tmp_path / "new").merge(tmp_path / "absent")
    with pytest.raises(InputError, match="itself"):
        archive.merge(tmp_path / "other" / ".." / "store")
    assert not (tmp_path / "new").exists()
