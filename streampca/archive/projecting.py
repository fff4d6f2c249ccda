"""The questions that need only a model, which an archive and a model file answer alike."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from streampca.io import urls

if TYPE_CHECKING:
    from streampca.pca.model import Model
    from streampca.recipe import Recipe
    from streampca.search.projection import Projection, Reconstruction
    from streampca.sources import Queries
    from streampca.sources.reading.queries import OnSkip
    from streampca.store import Snapshot
    from streampca.store.output_paths import Outputs


class Asked(NamedTuple):
    """Queries, with all that answering them takes."""

    model: Model
    recipe: Recipe
    queries: Queries
    options: urls.Options
    snapshot: Snapshot | None = None

    def outputs(self, force: bool) -> Outputs:
        from streampca.store.output_paths import Outputs

        return Outputs(self.snapshot, self.queries.parts, force, self.options)


class Projecting(ABC):
    @abstractmethod
    def _asked(self, images: Any, on_skip: OnSkip) -> Asked: ...

    def project(
        self,
        images: Any,
        output: urls.Location | None = None,
        *,
        whiten: bool = False,
        force: bool = False,
        on_skip: OnSkip = None,
    ) -> list[Projection]:
        """Each image's code in the model, and its residual. `output` is a .npy or .csv for them."""
        return list(self.iter_project(images, output, whiten=whiten, force=force, on_skip=on_skip))

    def iter_project(
        self,
        images: Any,
        output: urls.Location | None = None,
        *,
        whiten: bool = False,
        force: bool = False,
        on_skip: OnSkip = None,
    ) -> Iterator[Projection]:
        """The file `output` appears once the last result has been taken, if there was any."""
        from streampca.io.outputs import saved_if_any
        from streampca.search.projection import project, saved

        asked = self._asked(images, on_skip)
        results = project(asked.model, asked.queries, whiten=whiten)
        if output is None:
            return results
        asked.outputs(force).check_file(output, ".npy", ".csv")
        holes, k = asked.queries.holes, asked.model.n_components
        return saved_if_any(results, lambda some: saved(some, holes, k, output, asked.options))

    def iter_reconstruct(
        self,
        images: Any,
        output: urls.Location | None = None,
        *,
        k: int | None = None,
        residual: bool = False,
        force: bool = False,
        on_skip: OnSkip = None,
    ) -> Iterator[Reconstruction]:
        """A stack appears once the last result has been taken, if there was any."""
        from streampca.io.outputs import STACK_SUFFIXES, is_stack
        from streampca.search.projection import reconstruct

        model, recipe, queries, options, _ = asked = self._asked(images, on_skip)
        recipe.check_reconstructs()
        k = model.checked_k(k)
        if output is not None and is_stack(output):
            from streampca.search.query_stacks import stacked

            asked.outputs(force).check_file(output, *STACK_SUFFIXES)
            return stacked(model, recipe, queries, k, residual, output, options)
        folder = None if output is None else asked.outputs(force).image_folder(output)
        return reconstruct(model, recipe, queries.batches, k, residual, folder)
