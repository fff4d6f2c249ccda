"""From the options of a command to the preparation that they ask for."""

from dataclasses import dataclass, replace
from typing import Any

from streampca.errors import InputError, check_choice
from streampca.indexing import pixel_maps
from streampca.indexing.source_frames import SourceFrames
from streampca.pca.transforms import functions
from streampca.pca.transforms.preparation import Preparation
from streampca.sources import Listing, map_files
from streampca.sources.reading.maps import Map
from streampca.store import Snapshot
from streampca.store.transforms import load_preparation


@dataclass(frozen=True)
class PreparationOptions:
    """What is None stays as the store has it. A mask or weights of "none" are taken away."""

    transform: str | None = None
    standardize: bool | None = None
    mask: Any = None
    weights: Any = None

    def __post_init__(self) -> None:
        if self.transform is not None:
            check_choice("--transform", self.transform, functions.NAMES)

    def read(self, snapshot: Snapshot) -> "AskedPreparation":
        """With the mask and the weights read, once for any number of snapshots of that store."""
        if snapshot.recipe.embedding:
            self._refuse_any(snapshot.store.name)
        options = snapshot.store.options
        return AskedPreparation(
            self.transform,
            self.standardize,
            pixel_maps.read(self.mask, "mask", options),
            pixel_maps.read(self.weights, "weights", options),
            map_files([self.mask, self.weights], options),
        )

    def _refuse_any(self, store_name: str) -> None:
        for option, value in vars(self).items():
            if not (
                value is None or value is False or (isinstance(value, str) and value == "none")
            ):
                raise InputError(
                    f"--{option} prepares pixels, but the model of {store_name} is of embeddings. "
                    "Drop it, or use a store without --embed."
                )


@dataclass(frozen=True)
class AskedPreparation:
    """`PreparationOptions` whose maps are read, but not yet laid over a store's pixels."""

    transform: str | None
    standardize: bool | None
    mask: Map | str | None
    weights: Map | str | None
    files: tuple[str, ...]

    def resolved(self, snapshot: Snapshot, listing: Listing | None = None) -> Preparation:
        """`listing` has the sources of an ingest, which may be yet to come."""
        stored, frames = load_preparation(snapshot), SourceFrames(snapshot, listing)
        changes: dict[str, Any] = {"files": tuple(dict.fromkeys(stored.files + self.files))}
        if self.transform is not None:
            changes["function"] = self.transform
        if self.standardize is not None:
            changes["standardize"] = bool(self.standardize)
        if self.mask is not None:
            changes["mask"] = pixel_maps.mask_of(self.mask, frames)
        if self.weights is not None:
            changes["weights"] = pixel_maps.weights_of(self.weights, frames)
        wanted = replace(stored, **changes)
        if wanted.function == functions.LIGHT and snapshot.recipe.size is None:
            raise InputError("--transform light needs pictures, and the store holds flat rows.")
        if (factors := wanted.factors(None, None)) is not None and not factors.any():
            raise InputError(
                "The mask and the weights leave no pixel: each is zero in one of them."
            )
        return wanted
