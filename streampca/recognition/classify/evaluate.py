"""`evaluate`: nearest-neighbour accuracy on a labelled set, of whole vectors and at several k."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from streampca.arrays import Array
from streampca.errors import InputError, checked_count
from streampca.io.records import Record
from streampca.recognition.classify.verdicts import labelled_only, vote
from streampca.runtime.compute import Compute
from streampca.search.engine import Searcher
from streampca.search.options import Question
from streampca.sources import Labels, Queries
from streampca.sources.labels.spelling import normal_label
from streampca.store import Snapshot, vectors

DEFAULT_KS = (10, 20, 40)
N_CONFUSIONS = 5

Counts = Sequence[int] | int | None


class Confusion(NamedTuple):
    label: str
    predicted: str
    n_images: int


@dataclass(frozen=True)
class Score(Record):
    """One setting's result. `k` is None where the whole vectors are compared.

    `n_in_archive` counts the test images at distance 0 from a stored one, which flatter the score.
    """

    space: str
    k: int | None
    accuracy: float
    n_images: int
    n_in_archive: int
    n_unlabelled: int  # Test images that were left out.
    confusions: list[Confusion]  # The commonest first.


def evaluate(
    snapshot: Snapshot,
    queries: Queries,
    compute: Compute,
    question: Question,
    labels: Labels | None,
    ks: Counts,
) -> list[Score]:
    """The score of the whole vectors, then at each of `ks`: by default 10, 20, 40 and all.

    The true labels come from `labels`, or else from the test images' folders.
    """
    labelled = labelled_only(snapshot)
    exact = "full" if vectors.is_transformed(snapshot) else "pixels"
    settings = [(exact, None), *(("subspace", k) for k in _component_counts(snapshot, ks))]
    searchers = [Searcher(labelled, compute, replace(question, space=s, k=k)) for s, k in settings]
    outcomes: list[Counter[tuple[str, str]]] = [Counter() for _ in settings]
    n_in_archive = n_unlabelled = 0
    with compute.progress("Evaluating", None) as advance:
        for truths, rows, n_left_out in _tests(queries, labels, searchers[0].plan.n_queries):
            n_unlabelled += n_left_out
            for searcher, counts in zip(searchers if truths else (), outcomes, strict=False):
                positions, distances = searcher.search(rows)
                guesses = (label for label, _ in vote(labelled, positions, distances))
                counts.update(zip(truths, guesses, strict=True))
                if searcher is searchers[0]:
                    n_in_archive += int((distances[:, 0] == 0).sum())
            advance(len(rows))
    n_images = outcomes[0].total()
    if not n_images:
        raise InputError(
            "No test image has a label. Put them in one folder for each label, or give --labels."
        )
    scores = []
    for setting, counts in zip(settings, outcomes, strict=True):
        wrong = [
            Confusion(*pair, count) for pair, count in counts.most_common() if pair[0] != pair[1]
        ]
        accuracy = (n_images - sum(one.n_images for one in wrong)) / n_images
        scores.append(
            Score(*setting, accuracy, n_images, n_in_archive, n_unlabelled, wrong[:N_CONFUSIONS])
        )
    return scores


def _component_counts(snapshot: Snapshot, ks: Counts) -> list[int]:
    index = snapshot.commit.index
    if ks is None:
        most = index.basis.shape[0] if index else 0
        return [*(k for k in DEFAULT_KS if k < most), most] if most else []
    counts = list(ks) if isinstance(ks, Iterable) else [ks]
    return list(dict.fromkeys(checked_count("-k", k) for k in counts))


def _tests(
    queries: Queries, labels: Labels | None, max_rows: int
) -> Iterator[tuple[list[str], Array, int]]:
    """Batches of true labels and their rows, with the number of unlabelled images left out."""
    n_seen, named = 0, []
    for batch in queries.batches(max_rows):
        names, truths, rows = batch.names, batch.labels, batch.raw
        if labels is None:
            truths = [normal_label(truth) for truth in truths]
        elif labels.by_row:
            truths = [*labels.rows(n_seen, n_seen + len(names))]
        else:
            truths = [labels.get(name) for name in names]
            named += names
        n_seen += len(names)
        known = [truth for truth in truths if truth]
        yield known, rows[[bool(truth) for truth in truths]], len(names) - len(known)
    if labels is not None:
        labels.check(named)
    # A skipped image would shift every later row's label, and this is where that shows.
    if labels is not None and labels.by_row and n_seen != len(labels):
        raise InputError(
            f"There are {len(labels)} labels for {n_seen} readable test images. "
            "Give one label for each image."
        )
