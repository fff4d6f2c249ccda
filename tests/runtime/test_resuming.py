"""Long commands continue where they were stopped."""

import contextlib

import numpy as np
import pytest

import streampca
from streampca.ingest import run
from streampca.store import scratch
from tests.store import kit

pytestmark = pytest.mark.usefixtures("no_fsync", "with_int8")


def opened(store, titles, stop_at=None):
    """An archive that notes the stages that it begins, and is interrupted at one."""

    @contextlib.contextmanager
    def progress(title, total):
        if title == stop_at:
            raise KeyboardInterrupt
        titles.append(title)
        yield lambda n_images: None

    return streampca.open(store, create=True, workers=1, progress=progress)


@pytest.mark.parametrize(
    ("damaged", "shape"),
    [(False, (700, 20, 20)), (True, (700, 20, 20)), (False, (4100, 32, 32))],
    ids=["whole", "damaged", "rounded"],
)
def test_a_fit_resumes_from_its_last_pass(tmp_path, monkeypatch, damaged, shape):
    monkeypatch.setattr(scratch, "CHECKPOINT_AFTER_S", 0)
    noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    whole, rest = [], []
    wanted = opened(tmp_path / "reference", whole).index(noise, 5).model
    with pytest.raises(KeyboardInterrupt):
        opened(tmp_path / "store", [], stop_at="Pass 3").index(noise, 5)
    if damaged:
        second = max((tmp_path / "store" / "scratch").glob("*-*"))
        second.write_bytes(second.read_bytes()[:-1])
    archive = opened(tmp_path / "store", rest)
    model, n_done = archive.index(noise, 5).model, 1 if damaged else 2
    passes = [[title for title in titles if title.startswith("Pass")] for titles in (whole, rest)]
    assert passes[1] == passes[0][n_done:]
    assert f"{n_done} of its passes" in model.notes[0]
    np.testing.assert_array_equal(model.components, wanted.components)
    assert kit.orphans(archive) == set()


def test_checkpoints_of_other_images_are_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr(scratch, "CHECKPOINT_AFTER_S", 0)
    expected = kit.save(tmp_path / "a.npy", kit.images(700, 0))
    with pytest.raises(KeyboardInterrupt):
        opened(tmp_path / "store", [], stop_at="Encoding").index(tmp_path / "a.npy", 4)
    archive = opened(tmp_path / "store", [])
    assert kit.orphans(archive)
    archive.remove(expected.popitem()[0])
    assert archive.fit(4).notes == ()
    kit.assert_whole(archive, expected)


def test_an_ingest_continues_after_its_last_commit(tmp_path, monkeypatch):
    monkeypatch.setattr(run, "COMMIT_EVERY_S", 0)
    expected = {}
    for seed in range(5):
        expected |= kit.save(tmp_path / "in" / f"{seed}.npy", kit.images(10, seed))

    @contextlib.contextmanager
    def progress(title, total):
        def advance(n_images):
            if len(archive) == 20:
                raise KeyboardInterrupt

        yield advance

    archive = streampca.open(tmp_path / "store", create=True, workers=1, progress=progress)
    with pytest.raises(KeyboardInterrupt):
        archive.ingest(tmp_path / "in", link=True)  # Each linked array is a task of its own.
    done = streampca.open(tmp_path / "store").ingest(tmp_path / "in", link=True)
    assert (done.unchanged, done.added) == (20, 30)
    kit.assert_holds(archive, expected)
