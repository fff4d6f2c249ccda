"""An ingest from start to end: check the sources, choose the recipe, and run it."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from streampca.errors import InputError, checked_count
from streampca.ingest.backfill import check_can_embed
from streampca.ingest.known import with_counts
from streampca.ingest.labelling import Labeller
from streampca.ingest.plan import sampling_checks
from streampca.ingest.run import IngestOptions, Run
from streampca.ingest.steps import StoredSteps
from streampca.ingest.tally import Ingested
from streampca.networks import NetworkChoice
from streampca.recipe import Recipe
from streampca.runtime.compute import Compute
from streampca.sources import Labels, Listing, Part, can_link, estimated_rows, infer_recipe
from streampca.sources.units import Levels, StoredLevels
from streampca.store import Commit, Snapshot, Store, Transaction
from streampca.store.levels import levels_of


class Survey:
    """What an ingest can know before it reads its sources. Making one writes nothing."""

    def __init__(self, store: Store, sources: Any, options: IngestOptions, local: Compute) -> None:
        self.store, self.options, self.local = store, options, local
        self._commit = store.head() if store.exists() else Commit()
        recipe, self.notes, self.sampled_levels = self._commit.recipe, [], None
        every = options.every
        steps = StoredSteps(Snapshot(store, self._commit)) if every is None else None
        self.listing = listing = Listing(
            sources,
            options=store.options,
            exclude=store.name,
            every=(steps or 1) if every is None else checked_count("--every", every),
            videos=options.videos,
            recipe=recipe,
            map_files=options.all_map_files(self._commit),
        )
        if recipe is None:
            checks = sampling_checks(local)
            recipe, note, self.sampled_levels = infer_recipe(listing, options.asked, checks)
            self.notes.append(note)
        recipe.check(options.asked, store.name)
        # That which the store will have in the end. One that exists gets its network last.
        self.final_recipe = with_network(
            store, replace(self._commit, recipe=recipe), options.network, local
        )
        self.recipe = listing.recipe = recipe if self._commit.recipe else self.final_recipe
        if self._commit.recipe is None and (embedding := self.recipe.embedding):
            self.notes.append(
                f"The originals are embedded by {embedding.model}. The stored images are only for "
                "showing, and for finding copies."
            )
        self.n_stored = self._commit.n_images

    def n_new(self, count: Callable[[Part, Recipe], int] = estimated_rows) -> int:
        """How many images the ingest would add, if each part gives `count` of them."""
        counted = with_counts(Snapshot(self.store, self._commit), self.listing)
        return sum(max(count(p, self.recipe) - n, 0) for p, n, is_done in counted if not is_done)


def with_network(store: Store, commit: Commit, network: NetworkChoice, local: Compute) -> Recipe:
    """The commit's recipe, with the network if one is asked for. It refuses a second one."""
    recipe = Snapshot(store, commit).recipe
    if network.is_asked_for and recipe.embedding:
        network.check(recipe.embedding, store.name, local)
    elif network.is_asked_for:
        check_can_embed(Snapshot(store, commit))
        return replace(recipe, embedding=network.new_embedding(local))
    return recipe


def ingest(survey: Survey, resources: Callable[[], Compute]) -> Ingested:
    """Nothing is created until the sources and labels have been checked."""
    store, options, listing, recipe = survey.store, survey.options, survey.listing, survey.recipe
    tally = Ingested(notes=list(survey.notes))
    labeller = None
    if options.labels is not None:
        labeller = Labeller(Labels.load(options.labels, store.options), listing)
    if options.link:
        _check_linkable(listing, recipe)
    store.create()
    commit = store.commit("create", lambda t: _adopt(store, t, recipe, options)).commit
    if commit.recipe != recipe:  # Another writer chose first.
        return ingest(Survey(store, listing.sources, options, survey.local), resources)
    compute = resources()
    levels: StoredLevels | None = None
    if commit.n_images:
        levels = partial(_levels_before, store, commit.n_rows)
    elif survey.sampled_levels:
        levels = partial(Levels, *survey.sampled_levels)

    def work(commit: Commit) -> None:
        n_committed = tally.added + tally.replaced + tally.moved  # Before a conflict.
        tally.unchanged, tally.skipped = 0, []
        if labeller:
            labeller.restart()
        Run(Snapshot(store, commit), listing, options, labeller, compute, tally, levels).run()
        tally.unchanged = max(tally.unchanged - n_committed, 0)  # Its own, from an earlier try.

    store.attempt(work)
    tally.ignored += listing.ignored
    tally.notes += listing.notes
    if labeller:
        tally.notes += labeller.notes()
    return tally


def _levels_before(store: Store, stop: int) -> Levels | None:
    """The levels of the first `stop` rows, which were stored before this ingest began."""
    return store.attempt(lambda commit: levels_of(Snapshot(store, commit), stop))


def _adopt(store: Store, transaction: Transaction, recipe: Recipe, options: IngestOptions) -> None:
    if transaction.state.recipe is None:
        transaction.set(recipe=recipe, compressed=options.compress)
    elif options.compress and not transaction.state.compressed:
        raise InputError(f"{store.name} was made without --compress. Drop it, or use a new store.")


def _check_linkable(parts: Iterable[Part], recipe: Recipe) -> None:
    if recipe.patches:
        raise InputError("--link leaves whole images in place, so it cannot go with --patches.")
    for part in parts:
        if not part.problem and not can_link(part, recipe):
            raise InputError(
                f"{part.name} cannot be linked: only a stack of images that can be read in any "
                "order can, in an array file or in a plain, uncompressed TIFF. Drop --link."
            )
