"""Keeping in a store what a query had to fit, so that the next one need not fit it again."""

import contextlib
from collections.abc import Callable
from typing import Any

from streampca.errors import StoreError
from streampca.store.chunks import ArrayRef
from streampca.store.commit import Extra
from streampca.store.log import Transaction
from streampca.store.snapshot import Snapshot


def keep(
    snapshot: Snapshot,
    name: str,
    metadata: dict[str, Any],
    write: Callable[[], dict[str, ArrayRef]],
) -> None:
    """Commit the arrays that `write` stores, as the extra `name`. `metadata` says what they fit.

    Nothing is kept where the store has been renumbered, transformed or given such an extra
    meanwhile, or where it cannot be written: the query is answered all the same.
    """
    begun = snapshot.commit

    def change(transaction: Transaction) -> None:
        head = transaction.base
        is_alike = (head.lineage, head.transform) == (begun.lineage, begun.transform)
        if is_alike and head.extras.get(name) == begun.extras.get(name):
            arrays = write()
            transaction.own(*arrays.values())
            transaction.set(extras={**head.extras, name: Extra(arrays, metadata)})

    with contextlib.suppress(StoreError):
        snapshot.store.commit(name, change)
