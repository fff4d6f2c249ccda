"""The store: write-once Zarr arrays and a commit log. docs/format.md specifies it."""

from streampca.store.catalogue import Catalogue
from streampca.store.chunks import ArrayRef
from streampca.store.commit import Commit, Segment
from streampca.store.log import Store, Transaction
from streampca.store.snapshot import Snapshot

__all__ = ["ArrayRef", "Catalogue", "Commit", "Segment", "Snapshot", "Store", "Transaction"]
