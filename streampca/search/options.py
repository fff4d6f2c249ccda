"""What a search can be asked: its options, and the checks that a query picture has to pass."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Literal, get_args

from streampca.errors import check_choice, checked_count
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
    """The `n` nearest images.

    The "full" space is that of the vectors, and "pixels" that of the images as they are stored.
    In the "subspace", `k` keeps only the leading components.
    """

    n: int
    metric: str = "ssd"
    space: str = "full"
    k: int | None = None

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


def query_checks(snapshot: Snapshot, compute: Compute, *, any_units: bool = False) -> Checks:
    """A picture must fit the memory budget, and be in the store's units."""
    model = snapshot.commit.model
    other_bytes = _BATCH_BYTES + held_bytes(snapshot.store, model and model.basis)
    levels = cache(lambda: compute.call(partial(levels_of, snapshot)))
    admit = partial(compute.local.allow_picture, other_bytes=other_bytes)
    transform = snapshot.commit.transform
    is_linear = transform is None or transform.function == "none"
    return Checks(admit, None if any_units and is_linear else levels)
