"""Where images stand that replaced others. A new row is appended, but takes the old one's place.

`places` has a row of (position, place) for each such image, in the order in which they stand. The
image comes just before the one at the position `place`.
"""

import numpy as np

from streampca.arrays import Array
from streampca.store.chunks import write_array
from streampca.store.log import Store, Transaction
from streampca.store.snapshot import Snapshot

NONE = np.empty((0, 2), np.int64)


def load(snapshot: Snapshot) -> Array:
    return snapshot.load(ref)[0] if (ref := snapshot.commit.places) else NONE


def save(store: Store, transaction: Transaction, places: Array) -> None:
    written = write_array(store.storage, "catalogue", places) if len(places) else None
    transaction.own(written)
    transaction.set(places=written)


def after_replacing(places: Array, old: Array, new: Array) -> Array:
    """The places once the images at `old`, which are distinct, have given way to those at `new`."""
    places = places[~np.isin(places[:, 0], new)]  # A merge brings them with places of their own.
    _, again, which = np.intersect1d(places[:, 0], old, return_indices=True)
    places[again, 0] = new[which]
    return joined(places, np.delete(np.column_stack([new, old]), which, axis=0))


def joined(first: Array, second: Array) -> Array:
    both = np.concatenate([first, second])
    return both[np.argsort(both[:, 1], kind="stable")]


def after_dropping(places: Array, dropped: Array) -> Array:
    """The places once the sorted positions `dropped` have been taken out."""
    left: Array = places[~np.isin(places[:, 0], dropped)]
    return left - np.searchsorted(dropped, left)


def ranks(snapshot: Snapshot) -> Array:
    """For each position, a number that grows with the order in which the images stand."""
    places = load(snapshot)
    positions = np.arange(snapshot.commit.n_rows)
    found = positions + np.searchsorted(places[:, 1], positions, side="right")
    found[places[:, 0]] = places[:, 1] + np.arange(len(places))
    return found
