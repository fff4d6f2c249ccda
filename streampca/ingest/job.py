"""An ingest from start to end: check the sources, choose the recipe, and run it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from streampca.compute import Compute
from streampca.errors import InputError
from streampca.ingest.known import with_counts
from streampca.ingest.labelling import Labeller
from streampca.ingest.run import Run
from streampca.ingest.tally import Ingested
from streampca.recipe import Recipe, Wishes
from streampca.sources import Labels, Listing, Part, choose_recipe, estimated_rows
from streampca.store.commit import Commit
from streampca.store.log import Store, Transaction
from streampca.store.snapshot import Snapshot

COMMIT_EVERY_S = 2.0


@dataclass(frozen=True)
class IngestOptions:
    wishes: Wishes = field(default_factory=Wishes)
    labels: Any = None
    link: bool = False
    compress: bool = False
    every: int = 1
    accept: Callable[[Part], bool] | None = None  # Asked about each part that needs reading.


def ingest(
    store: Store, sources: Any, options: IngestOptions, resources: Callable[[], Compute]
) -> Ingested:
    """Nothing is created until the sources and labels have been checked."""
    listing, recipe, notes = _survey(store, sources, options)
    tally = Ingested(notes=notes)
    labeller = None
    if options.labels is not None:
        labeller = Labeller(Labels.load(options.labels, store.options), listing)
    if options.link:
        _check_linkable(listing, recipe)
    store.create()
    commit = store.commit("create", lambda transaction: _adopt(store, transaction, recipe, options))
    if commit.recipe != recipe:  # Another writer chose first.
        return ingest(store, listing.sources, options, resources)
    compute = resources()

    def work(commit: Commit) -> None:
        n_committed = tally.added + tally.replaced  # Before a conflict.
        tally.unchanged, tally.skipped = 0, []
        if labeller:
            labeller.restart()
        Run(
            Snapshot(store, commit),
            labeller,
            compute,
            tally,
            link=options.link,
            accept=options.accept,
            commit_every_s=COMMIT_EVERY_S,
        ).run(listing)
        tally.unchanged = max(tally.unchanged - n_committed, 0)  # This run found those stored.

    store.attempt(work)
    tally.ignored += listing.ignored
    if labeller:
        tally.notes += labeller.notes()
    return tally


def foresee(store: Store, sources: Any, options: IngestOptions) -> tuple[Recipe, int]:
    """The store's recipe, and about how many images it would hold after this ingest."""
    listing, recipe, _ = _survey(store, sources, options)
    snapshot = Snapshot(store, store.head() if store.exists() else Commit())
    counted = with_counts(snapshot, listing)
    n_new = sum(max(estimated_rows(p, recipe) - n, 0) for p, n, is_done in counted if not is_done)
    return recipe, snapshot.commit.n_images + n_new


def _survey(
    store: Store, sources: Any, options: IngestOptions
) -> tuple[Listing, Recipe, list[str]]:
    """The listing, the recipe, and what to say about a new one."""
    recipe, notes = store.head().recipe if store.exists() else None, []
    listing = Listing(
        sources, options=store.options, exclude=store.name, every=options.every, recipe=recipe
    )
    if recipe is None:
        recipe, choice = choose_recipe(listing, options.wishes)
        notes.append(choice)
    recipe.check(options.wishes, store.name)
    listing.recipe = recipe
    return listing, recipe, notes


def _adopt(store: Store, transaction: Transaction, recipe: Recipe, options: IngestOptions) -> None:
    if transaction.state.recipe is None:
        transaction.set(recipe=recipe, compressed=options.compress)
    elif options.compress and not transaction.state.compressed:
        raise InputError(f"{store.name} was made without --compress. Drop it, or use a new store.")


def _check_linkable(parts: Iterable[Part], recipe: Recipe) -> None:
    if recipe.patches:
        raise InputError("--link leaves whole images in place, so it cannot go with --patches.")
    for part in parts:
        if not part.problem and (part.n_rows is None or part.array is not None):
            raise InputError(
                f"{part.name} cannot be linked: only a Zarr, .npy or HDF5 array in a file can. "
                "Drop --link."
            )
