"""The methods that answer questions. `images` are files, folders, globs, URLs or arrays.

A stored name whose file is gone stands for its stored pixels.
An unreadable query raises, unless `on_skip` is given to hear of it. The `iter_` forms stream.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from streampca import sources
from streampca.archive.asking import Asking, Decoded
from streampca.archive.projecting import Asked, Projecting
from streampca.arrays import Array
from streampca.errors import InputError
from streampca.io import urls
from streampca.runtime import budget
from streampca.search.options import Question, Selection, query_checks
from streampca.sources.discovery.listing import as_sources
from streampca.sources.reading.queries import OnSkip
from streampca.store.long_rows import held_bytes

if TYPE_CHECKING:
    from streampca.pca.model import Model
    from streampca.recognition.classify.evaluate import Score
    from streampca.recognition.classify.verdicts import Verdict
    from streampca.recognition.locate import Located, Scales
    from streampca.report.scatter import Box, ScatterPlot
    from streampca.search.projection import Reconstruction
    from streampca.search.results import Matches
    from streampca.store import Snapshot


class Queries(Asking, Projecting):
    @property
    def model(self) -> Model:
        from streampca.store.models import load_model

        return self._read(load_model, uses_codes=False)

    def _projector(self, other_bytes: int = 0) -> Model:
        """The model, if the budget has room to use it."""
        stored, n_values = self.snapshot().commit.model, self.snapshot().recipe.raw_form.n_values
        # Beside the basis: a batch of queries, and one image's float64 forms.
        n_bytes = 80 * budget.MB + 32 * n_values + held_bytes(self.store, stored and stored.basis)
        self._local.allow("Projecting", lambda _: n_bytes + other_bytes)
        return self.model

    def _asked(self, images: Any, on_skip: OnSkip) -> Asked:
        model, snapshot = self._projector(), self.snapshot()
        queries = self._queries(images, on_skip)(snapshot)
        return Asked(model, snapshot.recipe, queries, self.store.options, snapshot)

    def reconstruct(
        self,
        images: Any = None,
        output: urls.Location | None = None,
        *,
        k: int | None = None,
        residual: bool = False,
        force: bool = False,
        on_skip: OnSkip = None,
    ) -> Any:
        """Images from their first `k` components, or with `residual` what those leave of them.

        `output` is a folder for pictures, or one float32 stack: .npy, .tif, .zarr, .h5 or .nc.
        The result is a list with a record for each image. Without `images` it is the whole store,
        in the shape of `grid`: a lazy Dask array, or the record of the stack that was written.
        """
        from streampca.io.outputs import STACK_SUFFIXES, is_stack

        if images is not None or (output is not None and not is_stack(output)):
            options: dict[str, Any] = {"residual": residual, "force": force, "on_skip": on_skip}
            return list(self.iter_reconstruct(images, output, k=k, **options))
        from streampca.maintenance import reconstruction
        from streampca.store.output_paths import Outputs

        self.snapshot().recipe.check_reconstructs()
        if output is None:
            return self._read(lambda snapshot: reconstruction.lazy(snapshot, k, residual))
        Outputs(self.snapshot(), force=force).check_file(output, *STACK_SUFFIXES)
        return self._read(lambda s: reconstruction.write(s, self.compute, output, k, residual))

    def iter_reconstruct(
        self,
        images: Any = None,
        output: urls.Location | None = None,
        *,
        k: int | None = None,
        residual: bool = False,
        force: bool = False,
        on_skip: OnSkip = None,
    ) -> Iterator[Reconstruction]:
        """A record for each of the `images`, or else for each stored image."""
        if images is not None:
            options: dict[str, Any] = {"residual": residual, "force": force, "on_skip": on_skip}
            return super().iter_reconstruct(images, output, k=k, **options)
        from streampca.io.outputs import is_stack
        from streampca.maintenance.reconstruction import stored_batches
        from streampca.search.projection import reconstruct
        from streampca.store.order import order_bytes
        from streampca.store.output_paths import Outputs

        if output is not None and is_stack(output):
            raise InputError("A stack of the whole store is one result. Call `reconstruct`.")
        snapshot = self.snapshot()
        snapshot.recipe.check_reconstructs()
        model, batches = self._projector(order_bytes(snapshot)), partial(stored_batches, snapshot)
        folder = None if output is None else Outputs(snapshot, force=force).image_folder(output)
        return reconstruct(model, snapshot.recipe, batches, model.checked_k(k), residual, folder)

    def match(
        self,
        images: Any,
        n: int = 5,
        *,
        metric: str = "ssd",
        space: str = "full",
        label: str | None = None,
        under: urls.Location | None = None,
        within: float | None = None,
        others: bool = False,
        output: urls.Location | None = None,
        sheet: urls.Location | None = None,
        force: bool = False,
        on_skip: OnSkip = None,
    ) -> list[Matches]:
        """The `n` nearest stored images to each, of those that pass every filter given.

        Those have the `label`, lie `under` the folder, are `within` that distance, which under SSD
        is an RMS difference, and with `others` are not the query's own stored image. `output` is a
        .csv or .parquet for the matches, and `sheet` a picture to draw them in.
        """
        if sheet is None:
            options: dict[str, Any] = {"label": label, "under": under, "within": within}
            options |= {"others": others, "output": output, "force": force, "on_skip": on_skip}
            return list(self.iter_match(images, n, metric=metric, space=space, **options))
        from streampca.search.results import TABLE_COLUMNS
        from streampca.search.sheet import match_sheet

        asked = Question(n, metric, space), Selection.checked(label, under, within, others)
        queries = self._asked_about(images, on_skip, asked[0])
        page = self._sheet(sheet, force, lambda: queries(self.snapshot()).parts())
        found = self._stream(lambda s: match_sheet(s, queries(s), self.compute, *asked, page))
        return list(self._saved(found, output, force, queries, TABLE_COLUMNS))

    def iter_match(
        self,
        images: Any,
        n: int = 5,
        *,
        metric: str = "ssd",
        space: str = "full",
        label: str | None = None,
        under: urls.Location | None = None,
        within: float | None = None,
        others: bool = False,
        output: urls.Location | None = None,
        force: bool = False,
        on_skip: OnSkip = None,
    ) -> Iterator[Matches]:
        """The file `output` appears once the last result has been taken, if there was any."""
        from streampca.search.results import TABLE_COLUMNS, match

        asked = Question(n, metric, space), Selection.checked(label, under, within, others)
        queries = self._asked_about(images, on_skip, asked[0])
        found = self._stream(lambda s: match(s, queries(s), self.compute, *asked))
        return self._saved(found, output, force, queries, TABLE_COLUMNS)

    def classify(
        self,
        images: Any,
        *,
        method: str = "neighbors",
        n: int = 1,
        metric: str = "ssd",
        space: str = "full",
        reject: float | None = None,
        within: float | None = None,
        k: int | None = None,
        keep: bool = True,
        output: urls.Location | None = None,
        force: bool = False,
        on_skip: OnSkip = None,
    ) -> list[Verdict]:
        """Each image's label, or None beyond the distance `reject`.

        `within` is the same bound as `match` takes it: under SSD, an RMS difference. `output` is a
        .csv or .parquet for the verdicts. Without `keep`, class subspaces are not stored.
        """
        options: dict[str, Any] = {"method": method, "n": n, "metric": metric, "space": space}
        options |= {"reject": reject, "k": k, "keep": keep, "on_skip": on_skip}
        options |= {"within": within, "output": output, "force": force}
        return list(self.iter_classify(images, **options))

    def iter_classify(
        self,
        images: Any,
        *,
        method: str = "neighbors",
        n: int = 1,
        metric: str = "ssd",
        space: str = "full",
        reject: float | None = None,
        within: float | None = None,
        k: int | None = None,
        keep: bool = True,
        output: urls.Location | None = None,
        force: bool = False,
        on_skip: OnSkip = None,
    ) -> Iterator[Verdict]:
        from streampca.recognition.classify.verdicts import TABLE_COLUMNS, classify

        question, keep = Question(n, metric, space, k), self._may_keep(keep)
        queries = self._asked_about(images, on_skip, question)
        found = self._stream(
            lambda s: classify(s, queries(s), self.compute, question, method, reject, keep, within)
        )
        return self._saved(found, output, force, queries, TABLE_COLUMNS)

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
        """The accuracy on labelled images, on the whole vectors and at each `k`."""
        from streampca.recognition.classify.evaluate import evaluate

        queries, question = self._queries(images, on_skip), Question(n, metric)
        given = None if labels is None else sources.Labels.load(labels, self.store.options)
        return self._read(lambda s: evaluate(s, queries(s), self.compute, question, given, k))

    def locate(
        self,
        scenes: Any,
        n: int = 1,
        *,
        scales: Scales = (1, 1),
        draw: urls.Location | None = None,
        force: bool = False,
        keep: bool = True,
        max_windows: int | None = None,
        on_skip: OnSkip = None,
    ) -> list[Located]:
        """The `n` places in each scene that look most like the stored images.

        Without `keep`, templates are not saved in the store. A scene with more than `max_windows`
        windows is refused.
        """
        from streampca.recognition.locate import locate
        from streampca.store.output_paths import Outputs

        given = scenes if isinstance(scenes, Decoded) else as_sources(scenes)
        keep = self._may_keep(keep)

        def work(snapshot: Snapshot) -> Iterator[Located]:
            pictures: Iterable[tuple[str, Array]]
            if isinstance(given, Decoded):
                pictures, allowed = [(given.name, given.pixels)], Outputs(snapshot, force=force)
            else:
                checks, options = query_checks(snapshot, self.compute), self.store.options
                pictures = sources.Scenes(given, snapshot.recipe, options, on_skip, checks)
                allowed = Outputs(snapshot, pictures.parts, force)
            folder = None if draw is None else allowed.folder(draw)
            return locate(snapshot, pictures, self.compute, n, scales, folder, keep, max_windows)

        return list(self._stream(work))

    def scatter(self, axes: tuple[int, int] = (0, 1), box: Box | None = None) -> ScatterPlot:
        """A sample of the images in `box`, placed by two components, which count from 0."""
        from streampca.report.scatter import sample

        return self._read(lambda snapshot: sample(snapshot, axes, box))
