"""The values that a store's images take, from a small sample of them."""

import contextlib

from streampca.sources.units import Levels
from streampca.store import pixels
from streampca.store.links import LinkChangedError
from streampca.store.snapshot import Snapshot

_N_SAMPLED = 32
_SAMPLE_BYTES = 8 << 20


def levels_of(snapshot: Snapshot, stop: int | None = None) -> Levels | None:
    """Those of the images, or of the images before position `stop`. None if they say nothing."""
    commit, recipe = snapshot.commit, snapshot.recipe
    end = commit.n_rows if stop is None else min(stop, commit.n_rows)

    def sample() -> list[Levels | None]:
        positions = snapshot.spread(min(_N_SAMPLED, max(2, _SAMPLE_BYTES // recipe.row_bytes)), end)
        with contextlib.suppress(LinkChangedError):  # An ingest is how such a link is mended.
            return [Levels.of(list(pixels.take(snapshot, positions)), recipe.dtype)]
        return [None]

    # In a list, because the cache takes None for a miss.
    return snapshot.store.cache.fetch(("levels", commit.id, end), sample, 0)[0]
