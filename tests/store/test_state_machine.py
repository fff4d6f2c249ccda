"""Any sequence of commands, against a dictionary of NumPy arrays."""

import contextlib
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import streampca
from streampca.errors import NoVarianceError, StoreError
from streampca.maintenance.removal import prune
from streampca.sources import Listing
from tests.store import kit

FILES = st.sampled_from(["a.npy", "b.npy", "c.npy", "d#1.npy", "e.npy"])
PICKS = st.integers(0, 10**6)


class Held(NamedTuple):
    pixels: np.ndarray
    weight: float = 1.0
    modelled: bool = False


class Machine(RuleBasedStateMachine):
    @initialize(compress=st.booleans())
    def start(self, compress):
        self.root = Path(tempfile.mkdtemp()).resolve()
        self.folder, self.n_made, self.compress = self.root / "in", 0, compress
        self.archive = streampca.open(self.root / "store", create=True, workers=1)
        self.held, self.past, self.files = {}, {}, {}
        self.ingest("stays.npy", 3, 0)
        self.fit(3)

    def teardown(self):
        if hasattr(self, "root"):
            try:
                assert self.archive.verify().problems == []
                self.archive.compact(grace_s=0)
                assert kit.orphans(self.archive) == set()
                kit.assert_holds(self.archive, self.pixels)
            finally:
                shutil.rmtree(self.root)

    @property
    def pixels(self):
        return {name: held.pixels for name, held in self.held.items()}

    def write(self, file, n_new, n_kept):
        """Rewrite a file, keeping its first rows. Gives its images by name."""
        self.n_made += 1
        kept = self.files.get(file, kit.images(0, 0, kit.WIDE))[:n_kept]
        self.files[file] = np.concatenate([kept, kit.images(n_new, self.n_made, kit.WIDE)])
        return kit.save(self.folder / file, self.files[file])

    def take(self, images):
        for name, pixels in images.items():
            if name not in self.held or not np.array_equal(self.held[name].pixels, pixels):
                self.held[name] = Held(pixels)

    def drop(self, gone):
        self.held = {name: held for name, held in self.held.items() if not gone(name)}

    def modelled(self, factor=1.0):
        """After a command that leaves nothing pending, unless nothing varies."""
        varies = len(self.held) > 1
        assert (self.archive.snapshot().commit.model is not None) == varies
        assert not varies or self.archive.info().n_pending == 0
        for name, (pixels, weight, modelled) in self.held.items():
            weight = weight * factor if modelled else 1.0
            self.held[name] = Held(pixels, weight, True) if varies else Held(pixels)

    @rule(file=FILES, n_new=st.integers(1, 90), n_kept=st.integers(0, 40))
    def ingest(self, file, n_new, n_kept):
        images = self.write(file, n_new, n_kept)
        done = self.archive.ingest(self.folder / file, compress=self.compress)
        assert done.added + done.replaced + done.unchanged == len(images)
        assert done.added == len(images.keys() - self.held.keys())
        self.drop(lambda name: name.startswith(f"{self.folder / file}#") and name not in images)
        self.take(images)

    @precondition(lambda self: self.held)
    @rule(picks=st.lists(PICKS, min_size=1, max_size=4), whole_file=st.booleans())
    def remove(self, picks, whole_file):
        names, before = [sorted(self.held)[pick % len(self.held)] for pick in picks], len(self.held)
        names = [names[0].rpartition("#")[0]] if whole_file else names
        self.drop(lambda name: name in names or name.rpartition("#")[0] in names)
        assert self.archive.remove(names) == before - len(self.held)

    @rule(file=FILES)
    def prune(self, file):
        (self.folder / file).unlink(missing_ok=True)
        prune(self.archive.store, Listing(self.folder))
        self.drop(lambda name: not Path(name.rpartition("#")[0]).exists())

    @precondition(lambda self: len(self.held) > 1)
    @rule(k=st.sampled_from([1, 3, 0.8]))
    def fit(self, k):
        self.archive.fit(k)
        self.modelled()

    @precondition(lambda self: self.held)
    @rule(forget=st.sampled_from([1.0, 0.5]), reindex=st.booleans())
    def update(self, forget, reindex):
        arrived = not all(held.modelled for held in self.held.values())
        with contextlib.suppress(NoVarianceError):
            self.archive.update(forget=forget, reindex=reindex)
        self.modelled(forget if arrived else 1.0)

    @rule(file=FILES, n_kept=st.integers(0, 3), k=st.sampled_from([None, 2]), less=st.booleans())
    def merge(self, file, n_kept, k, less):
        images = self.write(file, 8, n_kept)
        other = streampca.open(self.root / f"other{self.n_made}", create=True, workers=1)
        other.ingest(self.folder / file)
        if k:
            other.fit(k)
        if less:  # Its model still counts this one.
            other.remove(images.popitem()[0])
        had_model = self.archive.snapshot().commit.model
        done = self.archive.merge(other)
        assert done.added == len(images.keys() - self.held.keys())
        assert done.added + done.replaced + done.unchanged == len(images)
        self.take(images)
        if k or had_model:
            self.modelled()

    @rule(pick=PICKS)
    def rollback(self, pick):
        kept = {version.version for version in self.archive.history() if version.kept}
        version = sorted(self.past)[-1 - pick % len(self.past)]
        if version not in kept:
            with pytest.raises(StoreError, match="no longer kept"):
                self.archive.rollback(version)
            return
        old = streampca.open(self.root / "store", version=version)
        self.held = dict(self.past[version])
        kit.assert_holds(old, self.pixels)
        self.archive.rollback(version)

    @rule()
    def compact(self):
        before = self.archive.snapshot().commit.model
        self.archive.compact(grace_s=0)
        commit = self.archive.snapshot().commit
        assert commit.n_rows == len(self.held)
        if before and (not commit.model or commit.model.version != before.version):
            self.modelled()

    @invariant()
    def answers_are_exact(self):
        commit = self.archive.snapshot().commit
        self.past[commit.version] = dict(self.held)
        assert sorted(image.name for image in self.archive.catalogue()) == sorted(self.held)
        if self.held:
            kit.assert_matches(
                self.archive, self.pixels, kit.images(2, 10**6 + commit.version, kit.WIDE)
            )
        if commit.model and not self.archive.info().n_pending:
            weights = [held.weight for held in self.held.values()]
            kit.assert_models(self.archive.model, self.pixels, weights)


def test_any_sequence_of_commands_gives_exact_answers(no_fsync):
    chosen = settings(
        max_examples=15,
        stateful_step_count=30,
        deadline=None,
        derandomize=True,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Machine, settings=chosen)
