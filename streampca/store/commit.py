"""A commit: the whole state of a store at one version, and its JSON form.

An image's *position* is its row number over all segments, removed images included. Positions
only change when `lineage` does, so long work can be rebased on what others committed meanwhile.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from typing import Any, NamedTuple

import google_crc32c

from streampca.errors import StoreError
from streampca.recipe import Recipe
from streampca.store.chunks import ArrayRef

FORMAT_VERSION = 2

# The fields that have other names in the format.
_STORED_KEYS = {"eigenvalues": "scatters", "metadata": "facts"}
_FIELDS = {key: name for name, key in _STORED_KEYS.items()}

Key = tuple[str, int]  # An image's file, and its index there (-1 for none).


class Segment(NamedTuple):
    """Images at consecutive positions, with their catalogue and their codes."""

    start: int
    images: ArrayRef | None  # None where the pixels stay in a linked array.
    rows: ArrayRef
    strings: ArrayRef
    first: Key  # With `last`, lets a look-up by name skip the segment.
    last: Key
    codes: ArrayRef | None = None
    link_stamp: int | None = None
    embeddings: ArrayRef | None = None  # Every segment has these two, if the recipe has a network.
    embedding_digests: ArrayRef | None = None

    @property
    def n_rows(self) -> int:
        return self.rows.shape[0]

    @property
    def stop(self) -> int:
        return self.start + self.n_rows


class StoredModel(NamedTuple):
    """A model of the positions below `stop` that `removed` does not list."""

    version: int
    stop: int
    removed: ArrayRef | None
    weights: ArrayRef | None  # Rows of (first position, weight); None where all weigh 1.
    mean: ArrayRef
    basis: ArrayRef
    eigenvalues: ArrayRef
    sketch: ArrayRef
    metadata: dict[str, Any]
    spare: ArrayRef | None = None  # The directions that follow those of `basis`.

    @property
    def directions_bytes(self) -> int:
        return self.basis.n_bytes + (self.spare.n_bytes if self.spare else 0)


class StoredIndex(NamedTuple):
    """The basis in which the segments' codes are written."""

    version: int
    n_images: int
    mean: ArrayRef
    basis: ArrayRef
    scale: float


class StoredTransform(NamedTuple):
    """How the images were to be prepared, and what the last fit learnt for that."""

    function: str = "none"
    standardize: bool = False
    mask: ArrayRef | None = None  # This and the weights are as they were given.
    weights: ArrayRef | None = None
    factors: ArrayRef | None = None
    n_masked: int = 0  # The factors that are 0.
    n_unseen: int = 0  # The pixels that were missing in every image.
    gap_share: float = 0.0  # Of the values that are not masked, that which was missing.
    gap_mean: ArrayRef | None = None  # This and the next two are the `GapModel`.
    gap_basis: ArrayRef | None = None
    gap_ridges: tuple[float, ...] = ()
    gap_images: int = 0  # Those from which it was learnt,
    gap_rounds: int = 0  # and in how many fits.
    gap_settled: bool = True
    gap_error: float = 0.0  # Its RMS error at values that were hidden from it.
    pixel_means: ArrayRef | None = None  # They fill gaps where the pixels themselves are compared.

    @property
    def is_asked_for(self) -> bool:
        """False where it only deals with missing pixels."""
        return self.function != "none" or bool(self.standardize or self.mask or self.weights)


class FitAids(NamedTuple):
    """What a fit that fills gaps hands to its tasks with their snapshot. It is never stored."""

    hidden_at: tuple[int, ...] = ()  # The sorted positions of images with values to leave out,
    hidden: ArrayRef | None = None  # and a row of bits for each.
    codes: ArrayRef | None = None  # `GapModel.codes` of the image at each position.


class Extra(NamedTuple):
    """Arrays that can be computed again from the images, such as the basis for `locate`."""

    arrays: dict[str, ArrayRef]
    metadata: dict[str, Any]


@dataclass(frozen=True)
class Commit:
    version: int = 0
    id: str = ""
    time: str = ""
    command: str = ""
    summary: dict[str, Any] = field(default_factory=dict)
    recipe: Recipe | None = None
    compressed: bool = False
    lineage: int = 0
    segments: tuple[Segment, ...] = ()
    removed: ArrayRef | None = None
    places: ArrayRef | None = None  # See `places`.
    grids: tuple[ArrayRef, ...] = ()  # See `grids`.
    has_gaps: bool = False  # Whether any image with a missing pixel was ever added.
    transform: StoredTransform | None = None  # None: the vectors are the pixels.
    map_files: tuple[str, ...] = ()  # Of masks and weights ever given. An ingest passes over them.
    model: StoredModel | None = None
    target: dict[str, Any] = field(default_factory=dict)  # What the model was asked to be.
    index: StoredIndex | None = None
    extras: dict[str, Extra] = field(default_factory=dict)
    kept: tuple[int, ...] = ()  # Earlier versions whose arrays still exist.
    pinned: tuple[int, ...] = ()  # Those of `kept` that outlive the recent ones.
    horizon_ms: int = 0  # Arrays begun before this and not yet committed may have been deleted.
    expired: bool = False  # Only the fields up to `summary` remain.
    format: int = field(default=FORMAT_VERSION, compare=False)  # That in which it was read.
    aids: FitAids = field(default_factory=FitAids)

    @property
    def n_rows(self) -> int:
        return self.segments[-1].stop if self.segments else 0

    @property
    def n_images(self) -> int:
        return self.n_rows - (self.removed.shape[0] if self.removed else 0)

    @property
    def n_masked(self) -> int:
        return self.transform.n_masked if self.transform else 0

    def with_recipe(self, recipe: Recipe) -> "Commit":
        """If that adds a network, all that was fitted to the pixels goes."""
        if self.recipe is None or bool(self.recipe.embedding) == bool(recipe.embedding):
            return replace(self, recipe=recipe)
        segments = tuple(segment._replace(codes=None) for segment in self.segments)
        unfitted = replace(self, transform=None, model=None, index=None, extras={})
        return replace(unfitted, recipe=recipe, segments=segments, lineage=self.version + 1)

    def arrays(self) -> dict[str, ArrayRef]:
        """Every array that this commit refers to, by path."""
        extras = (extra.arrays.values() for extra in self.extras.values())
        fitted = filter(None, (self.transform, self.model, self.index))
        lists = (self.removed, self.places, *self.grids)
        return arrays_among(chain(*self.segments, lists, *fitted, *extras))

    def to_bytes(self) -> bytes:
        document = {f.name: _plain(getattr(self, f.name)) for f in fields(self) if f.name != "aids"}
        document["format"] = FORMAT_VERSION
        return _sealed(json.dumps(document, separators=(",", ":")).encode())

    @classmethod
    def from_bytes(cls, data: bytes | None, store_name: str) -> "Commit | None":
        """None if the bytes are missing or damaged."""
        body = (data or b"")[len(_HEAD % 0) : -2]
        if data != _sealed(body):
            return None
        document = json.loads(body)
        check_format(document["format"], store_name)
        document.update(
            recipe=document["recipe"] and Recipe.from_json(document["recipe"]),
            segments=tuple(Segment(**dict(_typed(s))) for s in document["segments"]),
            removed=document["removed"] and _ref(document["removed"]),
            places=document.get("places") and _ref(document["places"]),
            grids=tuple(map(_ref, document.get("grids", ()))),
            transform=document.get("transform")
            and StoredTransform(**dict(_typed(document["transform"]))),
            map_files=tuple(document.get("map_files", ())),
            model=document["model"] and StoredModel(**dict(_typed(document["model"]))),
            index=document["index"] and StoredIndex(**dict(_typed(document["index"]))),
            extras={
                name: Extra(dict(_typed(extra["arrays"])), extra["facts"])
                for name, extra in document["extras"].items()
            },
            kept=tuple(document["kept"]),
            pinned=tuple(document["pinned"]),
        )
        return cls(**document)


_HEAD = b'{"crc32c":"%08x","commit":'


def _sealed(body: bytes) -> bytes:
    return _HEAD % int(google_crc32c.value(body)) + body + b"}\n"


def arrays_among(values: Iterable[object]) -> dict[str, ArrayRef]:
    return {value.path: value for value in values if isinstance(value, ArrayRef)}


def check_format(version: int, store_name: str) -> None:
    if version > FORMAT_VERSION:
        raise StoreError(
            f"{store_name} has format version {version}, but this streampca reads up to version "
            f"{FORMAT_VERSION}. Upgrade streampca."
        )


def _plain(value: Any) -> Any:
    if isinstance(value, Recipe):
        return value.to_json()
    if isinstance(value, Segment | StoredTransform | StoredModel | StoredIndex | Extra):
        # JSON writes the arrays' references inside them as lists.
        return {_STORED_KEYS.get(name, name): item for name, item in value._asdict().items()}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def _ref(values: list[Any]) -> ArrayRef:
    return ArrayRef(values[0], tuple(values[1]), *values[2:])


def _typed(record: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, list):
            value = tuple(value) if name in ("first", "last", "gap_ridges") else _ref(value)
        yield _FIELDS.get(name, name), value
