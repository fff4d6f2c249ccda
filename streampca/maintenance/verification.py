"""Checking every stored byte, and the codes against the pixels."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import ConflictError, DamagedError
from streampca.io.records import Record
from streampca.io.storage import Span
from streampca.pca.encoding import RESIDUAL
from streampca.runtime.budget import MB
from streampca.runtime.compute import Compute, Job
from streampca.store import ArrayRef, Commit, Snapshot, Store, layout, pixels, vectors
from streampca.store.catalogue import digests
from streampca.store.chunks import fault_of, metadata
from streampca.store.codes import load_encoder
from streampca.store.commit import arrays_among
from streampca.store.layers import PIXELS, Layer, raw_layer
from streampca.store.links import LinkChangedError
from streampca.store.long_rows import held_bytes

_RESTORE = "Restore it from a backup, or run `streampca verify --repair`"
_IMAGES = f"{_RESTORE} and then index the sources again."
_REMOVED = f"{_RESTORE}, which brings back the images that were removed."
_GIVEN = f"{_RESTORE} and then give `streampca fit` the mask and the weights again."
_DERIVED = "No image is lost. Run `streampca verify --repair`."
_LINK = "Put it back, index it again with --link, or drop it with `streampca remove`."
HISTORY = "The newest version does not need it. `streampca compact` gives up the old ones."
_BATCH_BYTES = 16 << 20


class Problem(NamedTuple):
    path: str  # Inside the store, but for a linked array.
    fault: str
    remedy: str

    @property
    def array(self) -> str | None:
        """The path of the array whose contents are damaged."""
        return None if self.path.endswith("zarr.json") else "/".join(self.path.split("/")[:2])


@dataclass(frozen=True)
class Verified(Record):
    version: int
    n_images: int
    n_bytes: int
    problems: list[Problem]
    lost: list[str] | None = None  # After a repair: the images given up whose names are known.

    @property
    def ok(self) -> bool:
        return not self.problems

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok} | super().to_json()


def verify(store: Store, compute: Compute) -> Verified:
    store.cache.clear()
    return store.attempt(functools.partial(_verify, store, compute))


def _verify(store: Store, compute: Compute, commit: Commit) -> Verified:
    snapshot, arrays = Snapshot(store, commit), commit.arrays()
    problems = [Problem(key, "is missing or altered", _DERIVED) for key in faulty(store, commit)]
    given = (commit.transform.mask, commit.transform.weights) if commit.transform else ()
    remedies = {commit.removed: _REMOVED} | dict.fromkeys(given, _GIVEN)
    for path in arrays.keys() - arrays_among(chain(*commit.segments)).keys():
        problems += _check_array(store, arrays[path], remedies.get(arrays[path], _DERIVED))
    hurt = {problem.array for problem in problems}
    if commit.removed and commit.removed.path in hurt:
        snapshot = Snapshot(store, commit, np.empty(0, np.int64))
    with_codes = not hurt & arrays_among([*(commit.index or ()), *(commit.transform or ())]).keys()
    # A task holds the index's basis, a segment's codes, and a chunk in floating point.
    codes_bytes = max((s.codes.n_bytes for s in commit.segments if s.codes), default=0)
    task_bytes = held_bytes(store, commit.index and commit.index.basis) + codes_bytes + 48 * MB
    task_bytes += 16 * commit.recipe.n_values if commit.recipe else 0
    compute, _ = compute.allow("Verifying", lambda tasks: tasks * task_bytes)
    check = functools.partial(_check_segment, with_codes=with_codes)
    jobs = [Job(snapshot.cut(s.start, s.stop), s.n_rows) for s in commit.segments]
    problems += chain(*compute.map_jobs("Checking", check, jobs))
    problems += _check_history(store, commit, compute)
    head = store.head()
    if problems and {commit.version, *commit.kept} - {head.version, *head.kept}:
        raise ConflictError(f"{store.name} kept changing while it was checked.")
    size_bytes = sum(ref.n_bytes for ref in arrays.values())
    return Verified(commit.version, commit.n_images, size_bytes, sorted(set(problems)))


def faulty(store: Store, commit: Commit) -> dict[str, bytes]:
    """The metadata that is missing or altered, and that the commit can give again."""
    if not commit.version:
        return {}
    arrays = {f"{path}/zarr.json": metadata(ref) for path, ref in commit.arrays().items()}
    expected = layout.nodes() | arrays
    found = store.storage.read_many([Span(key) for key in expected])
    wrong = {k: v for (k, v), data in zip(expected.items(), found, strict=True) if data != v}
    if store.storage.read(layout.ROOT) in layout.roots():  # It keeps the format it was made in.
        wrong.pop(layout.ROOT, None)
    if store.read_commits([commit.version]) == [None]:
        wrong[layout.slot(commit.version)] = commit.to_bytes()
    latest = store.storage.read(layout.LATEST)  # A crash may come before it is first written.
    if latest is not None and Commit.from_bytes(latest, store.name) is None:
        wrong[layout.LATEST] = commit.to_bytes()
    return wrong


def _check_array(store: Store, ref: ArrayRef | None, remedy: str) -> list[Problem]:
    if ref is None:
        return []
    problems, step = [], max(1, _BATCH_BYTES // ref.chunk_bytes)
    for first in range(0, ref.n_chunks, step):
        keys = [ref.key(chunk) for chunk in range(first, min(first + step, ref.n_chunks))]
        for key, data in zip(keys, store.storage.read_many(list(map(Span, keys))), strict=True):
            if fault := fault_of(ref, data):
                problems.append(Problem(key, fault, remedy))
    return problems


def _check_segment(snapshot: Snapshot, *, with_codes: bool) -> list[Problem]:
    store, (segment,) = snapshot.store, snapshot.segments
    codes = _check_array(store, segment.codes, _DERIVED)
    problems = codes + _check_array(store, segment.strings, _IMAGES)
    try:
        raw = raw_layer(snapshot.recipe)
        for layer in dict.fromkeys((PIXELS, raw)):
            problems += _check_rows(snapshot, layer, layer is raw and with_codes and not codes)
        return problems
    except LinkChangedError:
        return [*problems, Problem(segment.first[0], "has changed or is gone", _LINK)]
    except DamagedError:
        checked = segment.rows, segment.images, segment.embeddings, segment.embedding_digests
        found = [p for r in checked for p in _check_array(store, r, _IMAGES)]
        if not found:  # The index was cleared away meanwhile.
            raise
        return problems + found


def _check_rows(snapshot: Snapshot, layer: Layer, with_codes: bool) -> Iterator[Problem]:
    """One segment's rows against their digests, and its codes against those rows."""
    (segment,), index = snapshot.segments, snapshot.commit.index
    expected, ref = snapshot.load(layer.digests(segment))[0][:, layer.column], layer.rows(segment)
    codes = segment.codes if with_codes else None
    if codes and index:
        encoder, stored = load_encoder(snapshot, index), snapshot.load(codes)[0]
    for positions, rows in pixels.live_stream(snapshot, segment.start, segment.stop, layer):
        own = positions - segment.start
        if ref and (digests(rows) != expected[own]).any():
            yield Problem(ref.path, f"holds the wrong {layer.name}", _IMAGES)
        elif codes and not _agree(
            encoder.encode([vectors.of_raw(snapshot, rows)], len(rows)), stored[own]
        ):
            yield Problem(codes.path, f"does not fit the {layer.name}", _DERIVED)


def _agree(blocks: Iterable[Array], stored: Array) -> bool:
    """Whether two encodings differ by no more than float32's rounding."""
    fresh = np.concatenate(list(blocks), dtype=np.float64)
    lengths = np.linalg.norm(fresh[:, : RESIDUAL + 1], axis=1, keepdims=True)
    allowed = 1e-4 * (lengths + np.abs(fresh))
    allowed[:, RESIDUAL] = 1e-2 * lengths[:, 0]  # It is the root of a difference.
    return bool((np.abs(fresh - stored) <= allowed).all())


def _check_history(store: Store, head: Commit, compute: Compute) -> Iterator[Problem]:
    arrays: dict[str, ArrayRef] = {}
    for version in head.kept:
        if commit := store.read_commits([version])[0]:
            arrays |= commit.arrays()
        else:
            yield Problem(layout.slot(version), "is missing or damaged", HISTORY)
    old = (arrays[path] for path in arrays.keys() - head.arrays().keys())
    yield from chain(*compute.map(functools.partial(_check_array, store, remedy=HISTORY), old))
