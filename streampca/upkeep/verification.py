"""Checking every stored byte, and the codes against the pixels."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.codes import RESIDUAL, Encoder
from streampca.compute import Compute
from streampca.errors import ConflictError, DamagedError
from streampca.store import links, pixels
from streampca.store.catalogue import DIGEST, digests
from streampca.store.chunks import ArrayRef, metadata, read_chunks
from streampca.store.commit import Commit, Segment
from streampca.store.log import Store, slot
from streampca.store.snapshot import Snapshot

_RESTORE = "Restore the file from a backup, or run `streampca verify --repair`"
_REMEDIES = {
    "images": f"{_RESTORE} and then index the sources again.",
    "catalogue": f"{_RESTORE} and then index the sources again.",
    "codes": "Run `streampca update --reindex`.",
    "models": "Run `streampca fit`, or `streampca verify --repair`.",
    "metadata": "Only other Zarr readers need it. Run `streampca verify --repair`.",
    "link": "Put the array back, or index it again with --link.",
    "history": "The newest version does not need it. `streampca compact` gives up the old ones.",
}


class Problem(NamedTuple):
    path: str  # Inside the store.
    fault: str
    remedy: str


class Verified(NamedTuple):
    version: int
    n_images: int
    n_bytes: int
    problems: list[Problem]
    lost: list[str] | None = (
        None  # After a repair, the images given up, where their names are known.
    )

    @property
    def ok(self) -> bool:
        return not self.problems

    def to_json(self) -> dict[str, Any]:
        problems = [problem._asdict() for problem in self.problems]
        return {"ok": self.ok, **self._asdict(), "problems": problems}


def verify(store: Store, compute: Compute) -> Verified:
    def work(commit: Commit) -> Verified:
        snapshot, arrays = Snapshot(store, commit), commit.arrays()
        in_segments = {v.path for s in commit.segments for v in s if isinstance(v, ArrayRef)}
        others = [ref for path, ref in arrays.items() if path not in in_segments]
        problems = [problem for ref in others for problem in _check_array(store, ref)]
        if any(problem.path.startswith("catalogue") for problem in problems):
            snapshot = Snapshot(store, commit, np.empty(0, np.int64))
        check = functools.partial(_check_segment, with_codes=not problems)
        parts = (snapshot.cut(segment.start, segment.stop) for segment in commit.segments)
        with compute.progress("Checking", commit.n_rows) as advance:
            for segment, found in zip(commit.segments, compute.map(check, parts), strict=True):
                problems += found
                advance(segment.n_rows)
        problems += _check_history(store, commit)
        head = store.head()
        if problems and {commit.version, *commit.kept} - {head.version, *head.kept}:
            raise ConflictError(f"{store.name} kept changing while it was checked.")
        size_bytes = sum(ref.n_bytes for ref in arrays.values())
        return Verified(commit.version, commit.n_images, size_bytes, problems)

    store.cache.clear()
    return store.attempt(work)


def _check_array(store: Store, ref: ArrayRef, kind: str | None = None) -> Iterator[Problem]:
    yield from check_metadata(store, ref, kind)
    for chunk in range(ref.n_chunks):
        try:
            read_chunks(store.storage, [(ref, chunk)])
        except DamagedError as error:
            fault = str(error).partition(ref.key(chunk) + " ")[2].partition(".")[0]
            yield Problem(ref.key(chunk), fault, _REMEDIES[kind or ref.path.partition("/")[0]])


def check_metadata(store: Store, ref: ArrayRef, kind: str | None = None) -> Iterator[Problem]:
    key = f"{ref.path}/zarr.json"
    if store.storage.read(key) != metadata(ref):
        yield Problem(key, "is missing or altered", _REMEDIES[kind or "metadata"])


def _check_segment(snapshot: Snapshot, *, with_codes: bool) -> list[Problem]:
    store, (segment,) = snapshot.store, snapshot.segments
    small = [ref for ref in (segment.rows, segment.strings, segment.codes) if ref]
    problems = [problem for ref in small for problem in _check_array(store, ref)]
    try:
        problems += _check_pixels(snapshot, segment, with_codes and not problems)
    except links.LinkChangedError:
        return [*problems, Problem(segment.first[0], "has changed or is gone", _REMEDIES["link"])]
    except DamagedError:
        return [*problems, *(_check_array(store, segment.images) if segment.images else ())]
    return [*problems, *(check_metadata(store, segment.images) if segment.images else ())]


def _check_pixels(snapshot: Snapshot, segment: Segment, with_codes: bool) -> Iterator[Problem]:
    """The pixels against their digests, and the codes against the pixels."""
    expected, index = snapshot.load(segment.rows)[0][:, DIGEST], snapshot.commit.index
    encoder = Encoder.load(snapshot, index) if with_codes and index and segment.codes else None
    stored = snapshot.load(segment.codes)[0] if encoder and segment.codes else None
    for positions, rows in pixels.live_stream(snapshot, segment.start, segment.stop):
        own = positions - segment.start
        if segment.images and (digests(rows) != expected[own]).any():
            yield Problem(segment.images.path, "holds the wrong pixels", _REMEDIES["images"])
            return
        if encoder and segment.codes and stored is not None:
            if not _agree(np.concatenate(list(encoder.encode([rows], len(rows)))), stored[own]):
                yield Problem(segment.codes.path, "does not fit the pixels", _REMEDIES["codes"])
                return


def _agree(a: Array, b: Array) -> bool:
    """Whether two encodings differ by no more than float32's rounding."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    lengths = np.linalg.norm(a[:, : RESIDUAL + 1], axis=1, keepdims=True)
    allowed = 1e-4 * (lengths + np.abs(a))
    allowed[:, RESIDUAL] = 1e-2 * lengths[:, 0]  # It is the root of a difference.
    return bool((np.abs(a - b) <= allowed).all())


def _check_history(store: Store, head: Commit) -> Iterator[Problem]:
    checked = set(head.arrays())
    for version in head.kept:
        try:
            arrays = store.commits([version])[0].arrays()
        except DamagedError:
            yield Problem(slot(version), "is missing or damaged", _REMEDIES["history"])
            continue
        for path in arrays.keys() - checked:
            yield from _check_array(store, arrays[path], "history")
        checked |= arrays.keys()
