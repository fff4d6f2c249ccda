"""The methods that answer questions. `images` are files, folders, globs, URLs or arrays.

An unreadable query raises, unless `on_skip` is given to hear of it. The `iter_` forms stream.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from streampca import budget, sources, urls
from streampca.archive.base import Base
from streampca.sources.listing import as_sources

if TYPE_CHECKING:
    from PIL.Image import Image

    from streampca.model import Model
    from streampca.projection import Projection, Reconstruction
    from streampca.recognition.classify import Verdict
    from streampca.recognition.duplicates import Group
    from streampca.recognition.evaluate import Score
    from streampca.recognition.locate import Located, Scales
    from streampca.recognition.outliers import Outlier
    from streampca.search import Matches
    from streampca.store.snapshot import Snapshot

OnSkip = Callable[[sources.Skipped], object] | None


class Answering(Base):
    def _queries(self, images: Any, on_skip: OnSkip) -> Callable[[Snapshot], sources.Queries]:
        # Standard input and generators can be read only once, but the work may start again.
        given = images if hasattr(images, "shape") else as_sources(images)
        return lambda snapshot: sources.Queries(given, snapshot.recipe, self.store.options, on_skip)

    def _keeping(self, options: dict[str, Any]) -> dict[str, Any]:
        """What a query fits is kept in the store, unless an earlier version was opened."""
        return options | {"keep": self._version is None and options.get("keep", True)}

    def _saver(self, location: urls.Location) -> Callable[[Image], None]:
        """A wrong suffix is refused now, before the work that makes the picture."""
        from streampca import pictures

        pictures.format_of(location)
        return lambda picture: pictures.save(picture, location, self.store.options)

    @property
    def model(self) -> Model:
        from streampca.model import load_model

        return self._read(load_model)

    def _projector(self) -> Model:
        """The model, if the budget has room to use it."""
        stored = self.snapshot().commit.model
        self._local.budget_for(
            "Projecting", 80 * budget.MB + (stored.basis.n_bytes if stored else 0)
        )
        return self.model

    def project(
        self, images: Any, *, whiten: bool = False, on_skip: OnSkip = None
    ) -> list[Projection]:
        """Each image's code in the model, and its residual."""
        return list(self.iter_project(images, whiten=whiten, on_skip=on_skip))

    def iter_project(
        self, images: Any, *, whiten: bool = False, on_skip: OnSkip = None
    ) -> Iterator[Projection]:
        from streampca.projection import project

        return project(
            self._projector(), self._queries(images, on_skip)(self.snapshot()), whiten=whiten
        )

    def reconstruct(
        self,
        images: Any,
        output: urls.Location | None = None,
        *,
        k: int | None = None,
        on_skip: OnSkip = None,
    ) -> list[Reconstruction]:
        """Each image from its first `k` components: as pixels, or in the folder `output`."""
        from streampca.projection import reconstruct

        snapshot = self.snapshot()
        queries = self._queries(images, on_skip)(snapshot)
        return list(
            reconstruct(self._projector(), queries, snapshot.recipe, k, output, self.store.options)
        )

    def match(
        self,
        images: Any,
        n: int = 5,
        *,
        metric: str = "ssd",
        space: str = "pixels",
        sheet: urls.Location | None = None,
        on_skip: OnSkip = None,
    ) -> list[Matches]:
        """The `n` nearest stored images to each. `sheet` is a picture to draw them in."""
        if sheet is None:
            return list(self.iter_match(images, n, metric=metric, space=space, on_skip=on_skip))
        from streampca.search.sheet import match_sheet

        queries, save = self._queries(images, on_skip), self._saver(sheet)
        results, picture = self._read(
            lambda s: match_sheet(s, queries(s), self.compute, n=n, metric=metric, space=space)
        )
        save(picture)
        return results

    def iter_match(
        self,
        images: Any,
        n: int = 5,
        *,
        metric: str = "ssd",
        space: str = "pixels",
        on_skip: OnSkip = None,
    ) -> Iterator[Matches]:
        from streampca.search import match

        queries = self._queries(images, on_skip)
        return self._stream(
            lambda s: match(s, queries(s), self.compute, n=n, metric=metric, space=space)
        )

    def classify(self, images: Any, **options: Any) -> list[Verdict]:
        """Each image's label. The options are those of `iter_classify`."""
        return list(self.iter_classify(images, **options))

    def iter_classify(
        self, images: Any, *, on_skip: OnSkip = None, **options: Any
    ) -> Iterator[Verdict]:
        """Options: `method`, `n`, `metric`, `space`, `reject` and `k`, as on the command line."""
        from streampca.recognition.classify import classify

        queries, options = self._queries(images, on_skip), self._keeping(options)
        return self._stream(lambda s: classify(s, queries(s), self.compute, **options))

    def evaluate(
        self,
        images: Any,
        *,
        labels: Any = None,
        k: Sequence[int] | int | None = None,
        n: int = 1,
        metric: str = "ssd",
        on_skip: OnSkip = None,
    ) -> list[Score]:
        """The accuracy on labelled images, in pixel space and at each `k`."""
        from streampca.recognition.evaluate import evaluate

        queries = self._queries(images, on_skip)
        given = None if labels is None else sources.Labels.load(labels, self.store.options)
        return self._read(
            lambda s: evaluate(s, queries(s), self.compute, labels=given, ks=k, n=n, metric=metric)
        )

    def locate(
        self,
        scenes: Any,
        n: int = 1,
        *,
        scales: Scales = (1, 1),
        draw: urls.Location | None = None,
        on_skip: OnSkip = None,
        **options: Any,
    ) -> list[Located]:
        """The `n` places in each scene that look most like the stored images."""
        from streampca.recognition.locate import locate

        given, options = as_sources(scenes), self._keeping(options)

        def work(snapshot: Snapshot) -> Iterator[Located]:
            pictures = sources.scenes(given, snapshot.recipe, self.store.options, on_skip)
            return locate(
                snapshot, pictures, self.compute, n=n, scales=scales, draw=draw, **options
            )

        return list(self._stream(work))

    def duplicates(
        self, threshold: float | None = None, *, sheet: urls.Location | None = None
    ) -> list[Group]:
        """Groups of images within an RMS difference of `threshold`. Nothing is removed."""
        from streampca.recognition.duplicates import duplicates

        save = None if sheet is None else self._saver(sheet)

        def work(snapshot: Snapshot) -> list[Group]:
            groups = duplicates(snapshot, self.compute, threshold=threshold)
            if save:
                from streampca.recognition.sheets import duplicates_sheet

                save(duplicates_sheet(snapshot, groups))
            return groups

        return self._read(work)

    def outliers(
        self, n: int = 20, *, by: str = "residual", sheet: urls.Location | None = None
    ) -> list[Outlier]:
        """The `n` images that the model explains worst."""
        from streampca.recognition.outliers import outliers

        save = None if sheet is None else self._saver(sheet)

        def work(snapshot: Snapshot) -> list[Outlier]:
            found = outliers(snapshot, self.compute, n=n, by=by)
            if save:
                from streampca.recognition.sheets import outliers_sheet

                save(outliers_sheet(snapshot, found))
            return found

        return self._read(work)
