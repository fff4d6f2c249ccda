"""`classify`: the label of a query, by its nearest neighbours or by one subspace for each label."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError, check_choice
from streampca.io.records import Record
from streampca.runtime.compute import Compute
from streampca.search.engine import Searcher
from streampca.search.options import Question, checked_distance
from streampca.search.plan import make_plan
from streampca.search.rms import n_compared, rms
from streampca.sources import Queries
from streampca.sources.labels.spelling import normal_label
from streampca.store import Snapshot, vectors
from streampca.store.catalogue import LABEL
from streampca.store.filters import Filter, filtered

METHODS = ("neighbors", "subspace")
DEFAULT_K = 10  # Components for each label.
_LABELS_BYTES = 1024  # What two labels count for in the cache.

TABLE_COLUMNS = {"query": str, "label": str, "distance": float, "rms": float}

Guesses = list[tuple[str, float]]  # A label and its distance, for each row.


@dataclass(frozen=True)
class Verdict(Record):
    """`label` is None where `distance`, which is that of the best label, was too great.

    Under SSD, `rms` is that distance as the difference of one value.
    """

    query: str
    label: str | None
    distance: float
    rms: float | None = None

    optional = ("rms",)

    @property
    def shown(self) -> float:
        """The distance as people see it, and as `within` takes it."""
        return self.distance if self.rms is None else self.rms

    def table_rows(self) -> list[tuple[object, ...]]:
        return [(self.query, self.label, self.distance, self.rms)]


def classify(
    snapshot: Snapshot,
    queries: Queries,
    compute: Compute,
    question: Question,
    method: str,
    reject: float | None,
    keep: bool,
    within: float | None = None,
) -> Iterator[Verdict]:
    """A verdict for each query, in input order. Stored images without a label play no part.

    "neighbors" takes a vote among the `n` nearest images, in a subspace of `k` components if
    asked. "subspace" takes the label whose own `k` components leave the smallest SSD; with `keep`
    those are stored for the next call. `reject` bounds the distance, and `within` bounds it as it
    is shown.
    """
    _check(question, method)
    reject, within = checked_distance("--reject", reject), checked_distance("--within", within)
    labelled = labelled_only(snapshot)
    guess: Callable[[Array], Guesses]
    if method == "neighbors":
        searcher = Searcher(labelled, compute, question)
        n_queries = searcher.plan.n_queries

        def guess(rows: Array) -> Guesses:
            return vote(labelled, *searcher.search(rows))
    else:
        from streampca.recognition.classify import subspaces

        n_queries = make_plan(snapshot, compute, 1).n_queries
        fitted = subspaces.load(snapshot, question.k or DEFAULT_K, compute, keep=keep)

        def guess(rows: Array) -> Guesses:
            numbers, distances = fitted.nearest(vectors.of_raw(snapshot, rows))
            return list(zip([fitted.labels[i] for i in numbers], distances.tolist(), strict=True))

    n_values = n_compared(snapshot, question.space) if question.metric == "ssd" else None

    def verdict(name: str, label: str, distance: float) -> Verdict:
        one = Verdict(name, label, distance, rms(distance, n_values) if n_values else None)
        is_near = (reject is None or distance <= reject) and (within is None or one.shown <= within)
        return one if is_near else replace(one, label=None)

    return (
        verdict(name, label, distance)
        for batch in queries.batches(n_queries)
        for name, (label, distance) in zip(batch.names, guess(batch.raw), strict=True)
    )


def labelled_only(snapshot: Snapshot) -> Snapshot:
    """The snapshot with its unlabelled images hidden, as if they were removed."""
    if not snapshot.n_images:
        raise snapshot.empty()
    labelled = filtered(snapshot, Filter(has_label=True))
    if not labelled.n_images:
        raise InputError(
            f"No image in {snapshot.store.name} has a label. Index them from one folder for each "
            "label, or with --labels."
        )
    key = ("two labels", snapshot.commit.id, *snapshot.filters)
    labels = snapshot.store.cache.fetch(key, lambda: _some_labels(labelled), _LABELS_BYTES)
    if len(labels) == 1:
        raise InputError(
            f"Every labelled image in {snapshot.store.name} has the label {min(labels)!r}, so "
            "there is nothing to tell apart. Index them from one folder for each label, or with "
            "--labels."
        )
    return labelled


def _some_labels(labelled: Snapshot) -> set[str]:
    """Two of the images' labels, or the only one."""
    found = set()
    for segment in labelled.segments:
        catalogue = labelled.catalogue(segment)
        for number in np.unique(catalogue.rows[labelled.live(segment.start, segment.stop), LABEL]):
            found.add(normal_label(catalogue.labels[number]))
            if len(found) == 2:
                return found
    return found


def vote(snapshot: Snapshot, positions: Array, distances: Array) -> Guesses:
    """Each row's commonest label, with its nearest image's distance. Ties go to the nearer."""
    labels = [normal_label(image.label) for image in snapshot.describe(positions.ravel())]
    n = positions.shape[1]
    guesses = []
    for row, own_distances in enumerate(distances.tolist()):
        own = labels[row * n : (row + 1) * n]
        label = max(own, key=Counter(own).__getitem__)
        guesses.append((label, own_distances[own.index(label)]))
    return guesses


def _check(question: Question, method: str) -> None:
    check_choice("--method", method, METHODS)
    if method == "subspace" and question != Question(1, k=question.k):
        raise InputError("-n, --metric and --space are for --method neighbors. Drop them.")
    if method == "neighbors" and question.k is not None and question.space != "subspace":
        raise InputError("-k needs --space subspace or --method subspace.")
