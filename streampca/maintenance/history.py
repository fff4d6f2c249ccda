"""A store's versions, and going back to one."""

import operator
from dataclasses import replace
from typing import Any, NamedTuple

from streampca.store import Commit, Store, Transaction

_BATCH = 64


class Version(NamedTuple):
    version: int
    time: str  # UTC
    command: str
    summary: dict[str, Any]
    kept: bool  # Whether it can still be queried and rolled back to.

    def to_json(self) -> dict[str, Any]:
        fields = self._asdict()
        return {**fields.pop("summary"), **fields}


def history(store: Store, n: int | None = None) -> list[Version]:
    """The last `n` versions, or all of them, oldest first."""
    head = store.head()
    first = 1 if n is None else max(1, head.version - operator.index(n) + 1)
    kept, versions = {*head.kept, head.version}, []
    for start in range(first, head.version + 1, _BATCH):
        numbers = range(start, min(start + _BATCH, head.version + 1))
        for number, found in zip(numbers, store.read_commits(numbers), strict=True):
            c = head if number == head.version else found or Commit(command="damaged", expired=True)
            is_kept = number in kept and not c.expired
            versions.append(Version(number, c.time, c.command, c.summary, is_kept))
    return versions


def rollback(store: Store, version: int) -> Commit:
    """Commit the state of `version` again. The state before it is kept, so this can be undone."""
    version = operator.index(version)  # JSON cannot hold a NumPy integer.

    def change(transaction: Transaction) -> None:
        base, old = transaction.base, store.at(version)
        if version == base.version:
            return
        transaction.state = replace(
            old,
            version=base.version,
            lineage=base.version + 1,
            horizon_ms=base.horizon_ms,
            extras={},
        )
        transaction.restored = set(old.arrays())
        transaction.summary["to"] = version
        transaction.pin = True

    return store.commit("rollback", change).commit
