"""Accuracy against exact float64 fits: after a fit, and after updates, a merge and removals.

python benchmarks/accuracy.py [fits] [updates] [changes] [peer] [hard]
"""

import sys
import tempfile
from pathlib import Path

import harness  # isort: skip

import data
import numpy as np
import oracle

import streampca

TITLES = ("excess error", "estimate", "variance error", "estimate", "passes")


def report(title, images, exact, model, *more):
    excess, variance = oracle.errors(images, exact, model.components, model.explained_variance)
    figures = (f"{excess:.1e}", f"{model.estimated_error:.1e}", f"{variance:.3%}")
    estimate = f"{model.estimated_variance_error:.3%}"
    harness.row(title, *figures, estimate, f"{model.passes:.1f}", *more)


def new_archive(folder):
    return streampca.open(Path(tempfile.mkdtemp(dir=folder)), create=True)


def sorted_fashion():
    images, labels = data.fashion()
    order = np.argsort(labels, kind="stable")
    return images[order], labels[order]


def fits(folder):
    harness.header("fit, k = 100", *TITLES)
    fashion = sorted_fashion()[0]
    cases = [("Fashion-MNIST", fashion, oracle.truth(fashion))]
    for n_images, side in ((50_000, 32), (10_000, 128)):
        path = data.crops(n_images, side)
        cases.append(
            (f"{n_images:,} crops of {side}x{side}x3", np.load(path), oracle.cached_truth(path))
        )
    for title, images, exact in cases:
        shuffled = np.random.default_rng(0).permutation(images)
        for order, rows, tol in (
            ("sorted", images, None),
            ("shuffled", shuffled, None),
            ("tol 1e-6", images, 1e-6),
        ):
            archive = new_archive(folder)
            archive.ingest(rows)
            report(f"{title}, {order}", images, exact, archive.fit(100, tol=tol))


def streams():
    fashion, path = sorted_fashion()[0], data.crops(50_000, 32)
    yield "Fashion-MNIST by class", fashion, oracle.truth(fashion), 100
    yield "50,000 crops of 32x32x3 by photograph", np.load(path), oracle.cached_truth(path), 20


def updates(folder):
    harness.header("updates with no refit, k = 100", *TITLES, "largest estimates on the way")
    for title, images, exact, n_updates in streams():
        archive, worst = new_archive(folder), np.zeros(2)
        for batch in np.array_split(images, n_updates + 1):
            model = archive.index(batch, 100, refit=False).model
            worst = np.maximum(worst, [model.estimated_error, model.estimated_variance_error])
        report(
            f"{title}, {n_updates} updates", images, exact, model, f"{worst[0]:.1e}, {worst[1]:.2%}"
        )


def peer(_):
    from sklearn.decomposition import IncrementalPCA

    harness.header("IncrementalPCA on the same batches", "excess error", "variance error")
    for title, images, exact, n_updates in streams():
        pca = IncrementalPCA(100)
        for batch in np.array_split(images, n_updates + 1):
            pca.partial_fit(batch.reshape(len(batch), -1).astype(np.float32))
        excess, variance = oracle.errors(images, exact, pca.components_, pca.explained_variance_)
        harness.row(title, f"{excess:.1e}", f"{variance:.1%}")


def changes(folder):
    harness.header("k = 100", *TITLES, "refitted")
    for title, images, exact, _ in streams():
        shards = [new_archive(folder) for _ in range(8)]
        for shard, rows in zip(shards, np.array_split(images, 8), strict=True):
            shard.index(rows, 100)
        model = new_archive(folder).merge(shards, refit=False).model
        report(f"{title}, 8 shards merged", images, exact, model, "no")
        gone = np.random.default_rng(0).random(len(images)) < 0.1
        first_tenth = np.arange(len(images)) < len(images) // 10
        for what, mask, refit in (
            ("a random 10%", gone, False),
            ("the first 10%", first_tenth, True),
        ):
            archive = new_archive(folder)
            archive.index(images, 100)
            names = [image.name for image in archive.catalogue()]
            archive.remove([names[row] for row in np.flatnonzero(mask)])
            model, rest = archive.update(refit=refit), images[~mask]
            refitted = "yes" if any("Refitted" in note for note in model.notes) else "no"
            report(f"{title}, {what} removed", rest, oracle.truth(rest), model, refitted)


def hard(_, *, short=False):
    """The test suite's hard spectra, on seeds that no factor was calibrated on."""
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.pca.hard import SHAPES, SHORT_SHAPES, judge, sweep

    harness.header("hard spectra with a fault", "excess error", "estimate", "passes", "faults")
    cases = [
        case for seed in (201, 202, 203) for case in sweep(seed, SHORT_SHAPES if short else SHAPES)
    ]
    n_faulty = 0
    for case in cases:
        excess, estimate, passes, faults = judge(case)
        if faults:
            n_faulty += 1
            title = " ".join(map(str, case))
            harness.row(title, f"{excess:.1e}", f"{estimate:.1e}", passes, ", ".join(faults))
    print(f"{n_faulty} of {len(cases)} fits.")


def hard_wide(folder):
    """The same spectra, solved on the short side."""
    hard(folder, short=True)


if __name__ == "__main__":
    harness.describe_machine()
    for name in sys.argv[1:] or ("fits", "updates", "changes", "peer", "hard", "hard_wide"):
        with tempfile.TemporaryDirectory() as scratch:
            globals()[name](scratch)
