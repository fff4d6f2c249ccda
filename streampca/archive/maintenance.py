"""The methods that describe, export and look after a store."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from streampca.archive.base import Base
from streampca.errors import InputError
from streampca.io import urls

if TYPE_CHECKING:
    from streampca.grids import Grid
    from streampca.maintenance.compaction import Compacted
    from streampca.maintenance.history import Version
    from streampca.maintenance.info import Info
    from streampca.maintenance.verification import Verified
    from streampca.store.snapshot import Image


class Maintenance(Base):
    def info(self) -> Info:
        from streampca.maintenance.info import describe

        return self._read(describe, uses_codes=False)

    @property
    def images(self) -> Any:
        """Every image as one lazy Dask array, (N, *shape), in the order of `catalogue`."""
        from streampca.maintenance.export import lazy_images

        return self._read(lazy_images, uses_codes=False)

    @property
    def embeddings(self) -> Any:
        """Likewise every image's embedding, (N, d), in a store with a network."""
        from streampca.maintenance.export.lazy import lazy_embeddings

        return self._read(lazy_embeddings, uses_codes=False)

    def catalogue(self) -> Iterator[Image]:
        """Every image's name and label, in the sources' order."""
        from streampca.store.order import source_order

        snapshot = self.snapshot()
        return snapshot.images(source_order(snapshot).positions)

    @property
    def grid(self) -> Grid:
        """The axes, coordinates and units of all the images as one array, as the sources had it."""
        from streampca.store.arrangement import arrange
        from streampca.store.whole_grid import whole_grid

        return self._read(lambda s: whole_grid(arrange(s), s.recipe), uses_codes=False)

    def export(
        self,
        output: urls.Location | None = None,
        *,
        components: urls.Location | None = None,
        codes: urls.Location | None = None,
        images: urls.Location | None = None,
        names: urls.Location | None = None,
        force: bool = False,
    ) -> None:
        """Write the model (.npz), its components, the codes, the images, or their names."""
        from streampca.maintenance.export import Wanted, export

        if not any(wanted := Wanted(output, components, codes, images, names)):
            raise InputError(
                "Say what to export: the model, the components, the codes, the images or the names."
            )
        self._read(lambda s: export(s, self.compute, wanted, force), uses_codes=False)

    def to_xarray(self) -> Any:
        """A lazy Dataset on the sources' axes: the images, and all that any model says of them."""
        from streampca.maintenance.export.dataset import to_xarray

        return self._read(lambda snapshot: to_xarray(snapshot, self._local), uses_codes=False)

    def report(self, output: urls.Location, *, force: bool = False) -> None:
        """Write one self-contained HTML page about the archive."""
        from streampca.io.outputs import writing
        from streampca.report.page import render
        from streampca.store.output_paths import Outputs

        Outputs(self.snapshot(), force=force).check_file(output, ".html", ".htm")
        page = self._read(lambda snapshot: render(snapshot, self.compute))
        with writing(output, self.store.options) as file:
            file.write(page.encode())

    def _repr_html_(self) -> str:
        from streampca.report.summary import archive_html

        return self._read(lambda s: archive_html(s, self._local), uses_codes=False)

    def history(self, n: int | None = None) -> list[Version]:
        """The last `n` versions, or all, oldest first."""
        from streampca.maintenance.history import history

        return history(self.store, n)

    def rollback(self, version: int) -> int:
        """Make `version` the newest again, by a new commit, whose number is returned."""
        from streampca.maintenance.history import rollback

        return rollback(self._for_writing(), version).version

    def verify(self, *, repair: bool = False) -> Verified:
        """Check every byte. `repair` gives up what is damaged, and fits the model again."""
        from streampca.maintenance import repair as repairing
        from streampca.maintenance.verification import verify

        self.store.head()
        self._size_cache(1 / 8)
        found = verify(self.store, self.compute)
        if found.ok or not repair:
            return found
        lost = repairing.repair(self._for_writing(), found.problems, self.compute)
        return replace(verify(self.store, self.compute), lost=lost)

    def compact(self, *, grace_s: float = 3600.0) -> Compacted:
        """Join small segments, and reclaim removed images, old versions and orphans.

        Files younger than `grace_s` that no commit uses are left, as a writer may still need them.
        """
        from streampca.maintenance.compaction import compact

        return compact(self._for_writing(), grace_s, self.compute)
