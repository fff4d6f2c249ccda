"""What a search can be asked: its options, and the checks that a query picture has to pass."""

import math
import os
from dataclasses import dataclass
from functools import cache, partial
from numbers import Integral, Real
from typing import Literal, get_args

from streampca.errors import InputError, check_choice, checked_count
from streampca.runtime.budget import MB
from streampca.runtime.compute import Compute
from streampca.sources import Checks
from streampca.store import Snapshot
from streampca.store.levels import levels_of
from streampca.store.long_rows import held_bytes

MetricName = Literal["ssd", "cosine", "correlation"]
Space = Literal["full", "pixels", "subspace"]
METRICS, SPACES = get_args(MetricName), get_args(Space)
_BATCH_BYTES = 40 * MB  # For the queries that were decoded earlier, and wait for their answers.


@dataclass(frozen=True)
class Question:
    """The `n` nearest images, of those no farther than `limit`.

    The "full" space is that of the vectors, and "pixels" that of the images as they are stored.
    In the "subspace", `k` keeps only the leading components.
    """

    n: int
    metric: str = "ssd"
    space: str = "full"
    k: int | None = None
    limit: float = math.inf

    def __post_init__(self) -> None:
        object.__setattr__(self, "n", checked_count("-n", self.n))
        check_choice("--metric", self.metric, METRICS)
        check_choice("--space", self.space, SPACES)
        if self.k is not None:
            object.__setattr__(self, "k", checked_count("-k", self.k))

    @property
    def ignores_gain(self) -> bool:
        """Whether the answer is the same in any units."""
        return self.metric != "ssd" and self.space != "subspace"


class AsStored(str):
    """A folder that is spelled as in the stored names, so that the disk is never asked about it."""


@dataclass(frozen=True)
class Selection:
    """The stored images that may answer. `within` is an RMS difference under SSD."""

    label: str | None = None
    under: str | None = None
    within: float | None = None
    others: bool = False

    @classmethod
    def checked(cls, label: object, under: object, within: object, others: object) -> "Selection":
        if label is not None and not (isinstance(label, str | Integral) and str(label).strip()):
            raise InputError(f"--label takes one label as text, not {label!r}.")
        if under is not None and not (isinstance(under, str | os.PathLike) and os.fspath(under)):
            raise InputError(f"--under takes one folder's path or URL, not {under!r}.")
        return cls(
            None if label is None else str(label),
            None if under is None else os.fsdecode(under),
            checked_distance("--within", within),
            bool(others),
        )


EVERY_IMAGE = Selection()


def checked_distance(option: str, distance: object) -> float | None:
    if distance is None:
        return None
    if not (isinstance(distance, Real) and float(distance) >= 0):
        raise InputError(f"{option} must be a distance of 0 or more, not {distance!r}.")
    return float(distance)


def query_checks(snapshot: Snapshot, compute: Compute, *, any_units: bool = False) -> Checks:
    """A picture must fit the memory budget, and be in the store's units."""
    model = snapshot.commit.model
    other_bytes = _BATCH_BYTES + held_bytes(snapshot.store, model and model.basis)
    levels = cache(lambda: compute.call(partial(levels_of, snapshot)))
    admit = partial(compute.local.allow_picture, other_bytes=other_bytes)
    transform = snapshot.commit.transform
    is_linear = transform is None or transform.function == "none"
    return Checks(admit, None if any_units and is_linear else levels)
