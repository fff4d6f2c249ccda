"""The methods that change the images or the model."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from streampca.archive.base import Base
from streampca.errors import InputError, NoVarianceError
from streampca.io import urls
from streampca.store import Store

if TYPE_CHECKING:
    from streampca.indexing.fit import FitPlan
    from streampca.indexing.merge import Merged
    from streampca.indexing.preparing import PreparationOptions
    from streampca.ingest import Ingested, Survey
    from streampca.networks import NetworkChoice
    from streampca.pca.model import Model
    from streampca.pca.options import FitOptions
    from streampca.recipe import Recipe
    from streampca.sources import Part


@dataclass(frozen=True)
class Indexed:
    ingested: Ingested
    model: Model | None  # None where nothing varies yet.

    def to_json(self) -> dict[str, Any]:
        model = self.model.to_json() if self.model else {"notes": []}
        return self.ingested.to_json() | model | {"notes": self.ingested.notes + model["notes"]}


class _Intake(NamedTuple):
    """What is to come into a store."""

    survey: Survey | None  # None without sources.
    recipe: Recipe | None  # The store's afterwards, where sources or a network may change it.
    network: NetworkChoice
    labels: Any  # New ones for the stored images.


def _each(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | os.PathLike | Base) else list(given)


def _share(options: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a method's `locals()` that are named as fields of the dataclass `options`."""
    return {f.name: arguments[f.name] for f in fields(options) if f.name in arguments}


class Writes(Base):
    def ingest(
        self,
        sources: Any = None,
        *,
        size: Any = None,
        color: str | None = None,
        resize: str | None = None,
        patches: Any = None,
        stride: int | None = None,
        bin: int | None = None,
        axes: str | None = None,
        select: Any = None,
        labels: Any = None,
        link: bool = False,
        compress: bool = False,
        every: int | None = None,
        videos: bool = False,
        embed: Any = None,
        device: str | None = None,
        accept: Callable[[Part], bool] | None = None,
    ) -> Ingested:
        """Add files, folders, globs, URLs or arrays. What is there already is not added again.

        Sizes are (width, height), and `size` may be "native". `select` is a text such as "c=1", a
        list of them, or a mapping such as `{"z": slice(0, 5)}`.
        Without `every`, a stored file is thinned as it was before, and a new one is read whole.
        `accept` may hold back a file that would otherwise be read.
        A stored file that has moved is renamed. With no `sources`, `labels` relabels the store.

        With `embed`, the model is of a network's embeddings: "dinov2", a model's name on the
        Hugging Face hub, its folder, or a function from a list of Pillow images to a row of numbers
        for each. A store that exists reads its sources again. `device` is "cpu", "cuda" or "mps".
        """
        self._for_writing()
        return self._take_in(self._intake(sources, locals()), prune=False)

    def _intake(self, sources: Any, arguments: Mapping[str, Any]) -> _Intake:
        """Check the sources, the options and any network. Nothing is written."""
        from streampca.ingest.job import with_network
        from streampca.io.filesystems import check_web_secrets
        from streampca.sources.discovery.listing import as_sources

        tables = [arguments.get(name) for name in ("labels", "mask", "weights")]
        sources = None if sources is None else as_sources(sources)
        check_web_secrets([*(sources or ()), *tables], self.store.options)
        network = self._network.overruled(arguments["embed"], arguments["device"])
        if sources is not None:
            survey = self._survey(sources, {**arguments, "network": network})
            return _Intake(survey, survey.final_recipe, network, None)
        recipe = None
        if network.is_asked_for:
            recipe = with_network(self.store, self.store.head(), network, self._local)
        return _Intake(None, recipe, network, arguments["labels"])

    def _take_in(self, intake: _Intake, *, prune: bool) -> Ingested:
        from streampca.ingest import Ingested, ingest, relabel
        from streampca.ingest.backfill import add_network

        survey, recipe, network, labels = intake
        self._network = network.at_hand(self._network)
        if survey:
            ingested = ingest(survey, lambda: self.compute)
        elif labels is None and network.is_asked_for:
            ingested = Ingested(unchanged=len(self))
        else:
            ingested = relabel(self.store, labels)
        if survey and prune:
            from streampca.maintenance import removal

            ingested.removed += removal.prune(self.store, survey.listing)
            ingested.missing, ingested.first_missing = 0, None
        if network.is_asked_for and recipe and recipe.embedding:
            given = survey.listing if survey else ()
            ingested.add(add_network(self.store, recipe.embedding, network, self.compute, given))
        return ingested

    def _survey(self, sources: Any, arguments: Mapping[str, Any]) -> Survey:
        from streampca.ingest import IngestOptions, Survey
        from streampca.recipe import RecipeOptions

        recipe = RecipeOptions(**_share(RecipeOptions, arguments))
        map_files = self._map_files(arguments)
        options = IngestOptions(recipe, **_share(IngestOptions, arguments), map_files=map_files)
        return Survey(self.store, sources, options, self._local)

    def _map_files(self, arguments: Mapping[str, Any]) -> tuple[str, ...]:
        from streampca.sources import map_files

        return map_files([arguments.get("mask"), arguments.get("weights")], self.store.options)

    def _fit_options(self, arguments: Mapping[str, Any]) -> tuple[FitOptions, PreparationOptions]:
        """What is not given stays as the last fit had it. The solver is chosen anew each time."""
        from streampca.indexing.preparing import PreparationOptions
        from streampca.pca.options import FitOptions

        stored = self.store.head().target if self.store.exists() else {}
        given = {n: v for n, v in _share(FitOptions, arguments).items() if v is not None}
        return (
            FitOptions(**{**stored, "solver": "auto", **given}),
            PreparationOptions(**_share(PreparationOptions, arguments)),
        )

    def fit(
        self,
        k: float | str | None = None,
        *,
        tol: float | None = None,
        solver: str | None = None,
        seed: int | None = None,
        center: bool | None = None,
        transform: str | None = None,
        mask: Any = None,
        weights: Any = None,
        standardize: bool | None = None,
    ) -> Model:
        """Fit `k` components, or a share of the variance such as 0.9 or 1.0, and index the images.

        `k="auto"` takes those that stand above the noise, and `center=False` takes no mean out.
        `k` is at first 100, and `tol` 3e-4. After that they default to the last fit's, as do the
        options that prepare the images. `mask` and `weights` are files or arrays, or "none", and
        `weights` may be "area".
        """
        from streampca.indexing.fit import fit

        store = self._for_writing()
        snapshot = self.snapshot()
        target, preparing = self._fit_options(locals())
        return fit(store, target, self.compute, preparing.read(snapshot).resolved(snapshot))

    def plan(
        self,
        k: float | str | None = None,
        *,
        tol: float | None = None,
        solver: str | None = None,
        seed: int | None = None,
        center: bool | None = None,
        transform: str | None = None,
        mask: Any = None,
        weights: Any = None,
        standardize: bool | None = None,
        sources: Any = None,
        size: Any = None,
        color: str | None = None,
        resize: str | None = None,
        patches: Any = None,
        stride: int | None = None,
        bin: int | None = None,
        axes: str | None = None,
        select: Any = None,
        labels: Any = None,
        link: bool = False,
        compress: bool = False,
        every: int | None = None,
        videos: bool = False,
        embed: Any = None,
        device: str | None = None,
    ) -> FitPlan:
        """What `fit` would do with these arguments, once any `sources` were ingested."""
        from streampca.indexing.fit import foreseen, plan_fit

        survey, recipe, _, _ = self._intake(sources, locals())
        recipe, listing = recipe or self.snapshot().recipe, survey.listing if survey else None
        n_images = survey.n_stored + survey.n_new() if survey else len(self)
        (target, preparing), snapshot = self._fit_options(locals()), foreseen(self.store, recipe)
        preparation = preparing.read(snapshot).resolved(snapshot, listing)
        compute = self.compute if self.store.exists() else self._local
        return plan_fit(snapshot, n_images, target, preparation, compute)

    def update(self, *, forget: float = 1.0, reindex: bool = False, refit: bool = True) -> Model:
        """Fold in what was added or removed since the model, reading only those images."""
        from streampca.indexing.update import UpdateOptions, update

        store = self._for_writing()
        store.head()
        return update(store, UpdateOptions(forget, reindex, refit), self.compute)

    def index(
        self,
        sources: Any = None,
        k: float | str | None = None,
        *,
        tol: float | None = None,
        solver: str | None = None,
        seed: int | None = None,
        center: bool | None = None,
        transform: str | None = None,
        mask: Any = None,
        weights: Any = None,
        standardize: bool | None = None,
        forget: float = 1.0,
        reindex: bool = False,
        refit: bool = True,
        prune: bool = False,
        size: Any = None,
        color: str | None = None,
        resize: str | None = None,
        patches: Any = None,
        stride: int | None = None,
        bin: int | None = None,
        axes: str | None = None,
        select: Any = None,
        labels: Any = None,
        link: bool = False,
        compress: bool = False,
        every: int | None = None,
        videos: bool = False,
        embed: Any = None,
        device: str | None = None,
        accept: Callable[[Part], bool] | None = None,
    ) -> Indexed:
        """`ingest`, then `fit` or `update` as needed.

        `prune` removes the images under the sources whose files are gone.
        """
        from streampca.indexing.fit import foreseen
        from streampca.indexing.refresh import check_budget, refresh
        from streampca.indexing.update import UpdateOptions
        from streampca.sources import certain_rows

        target, preparing = self._fit_options(locals())
        update_options, store = UpdateOptions(forget, reindex, refit), self._for_writing()
        if prune and sources is None:
            raise InputError("--prune needs the folders to look under. Give them as sources.")
        survey, recipe, _, _ = intake = self._intake(sources, locals())
        snapshot = foreseen(store, recipe) if recipe else self.snapshot()
        listing = survey.listing if survey else None
        asked = preparing.read(snapshot)
        preparation = asked.resolved(snapshot, listing)  # It may refuse before anything is made.
        if survey:
            count_new = partial(survey.n_new, certain_rows)
            check_budget(snapshot, count_new, target, preparation, self._local)
        ingested = self._take_in(intake, prune=prune)
        if recipe:
            preparation = asked.resolved(self.snapshot(), listing)
        try:
            model = refresh(store, target, preparation, update_options, self.compute)
            return Indexed(ingested, model)
        except NoVarianceError as error:
            return Indexed(replace(ingested, notes=[*ingested.notes, str(error)]), None)

    def watch(
        self,
        folders: urls.Location | Sequence[urls.Location],
        *,
        settle_s: float = 2.0,
        stop: threading.Event | None = None,
        k: float | str | None = None,
        tol: float | None = None,
        solver: str | None = None,
        seed: int | None = None,
        center: bool | None = None,
        transform: str | None = None,
        mask: Any = None,
        weights: Any = None,
        standardize: bool | None = None,
        forget: float = 1.0,
        reindex: bool = False,
        refit: bool = True,
        prune: bool = False,
        size: Any = None,
        color: str | None = None,
        resize: str | None = None,
        patches: Any = None,
        stride: int | None = None,
        bin: int | None = None,
        axes: str | None = None,
        select: Any = None,
        labels: Any = None,
        link: bool = False,
        compress: bool = False,
        every: int | None = None,
        videos: bool = False,
        embed: Any = None,
        device: str | None = None,
    ) -> Iterator[Indexed]:
        """`index` the folders now and as files arrive, giving each batch's result, until `stop`.

        A file is read once it has been left alone for `settle_s`.
        """
        options = dict(locals())
        for name in ("self", "folders", "settle_s", "stop"):  # The rest are those of `index`.
            del options[name]
        from streampca.ingest import IngestOptions
        from streampca.ingest.plan import sampling_checks
        from streampca.ingest.watch import watch
        from streampca.recipe import RecipeOptions

        def index(
            paths: Sequence[str], accept: Callable[[Part], bool]
        ) -> tuple[Indexed, list[str]]:
            indexed = self.index(paths, accept=accept, **options)
            return indexed, [one.name for one in indexed.ingested.skipped]

        recipe = RecipeOptions(axes=axes, select=select)
        asked = IngestOptions(recipe, videos=videos, map_files=self._map_files(options))
        store, checks = self._for_writing(), sampling_checks(self._local)
        done: Ingested | None = None
        for indexed in watch(store, _each(folders), index, settle_s, stop, checks, asked):
            done, n_missing = indexed.ingested, done.missing if done else 0
            if done.has_changes or done.skipped or done.missing > n_missing:
                yield indexed

    def remove(self, names: urls.Location | Sequence[urls.Location]) -> int:
        """Remove images by name, folder or pattern, and count them. An update forgets them.

        "-" stands for the names on standard input.
        """
        from streampca.maintenance.removal import remove

        return remove(self._for_writing(), _each(names))

    def move(self, old: urls.Location, new: urls.Location) -> int:
        """Put the names at or under `old` at `new`, and count the images. No file is touched."""
        from streampca.maintenance.rebasing import move

        return move(self._for_writing(), old, new)

    def merge(self, others: Any, *, refit: bool = True) -> Merged:
        """Take in other archives or stores, adding their models to this one without a refit."""
        from streampca.indexing.merge import merge
        from streampca.indexing.update import UpdateOptions

        store = self._for_writing()
        stores = [
            o.store if isinstance(o, Base) else Store(o, store.options) for o in _each(others)
        ]
        return merge(
            store,
            stores,
            UpdateOptions(refit=refit),
            lambda: self._connection.compute(self._local, store, *stores),
        )
