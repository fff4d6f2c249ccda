"""The commit log: finding the newest commit, and publishing the next one."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from streampca import urls
from streampca.errors import ConflictError, DamagedError, StoreError
from streampca.store import retention
from streampca.store.cache import Cache
from streampca.store.chunks import ArrayRef
from streampca.store.commit import FORMAT_VERSION, Commit, check_format
from streampca.store.storage import TEMPORARY, Span, Storage, created_ms, open_storage

T = TypeVar("T")
GROUPS = ("images", "catalogue", "codes", "models")
_HINT = "log/latest"
_LOOK_AHEAD = 3
_MAX_ATTEMPTS = 25


def slot(version: int) -> str:
    return f"log/{version}.json"


def _group(attributes: Mapping[str, Any]) -> bytes:
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()


class Store:
    """A store's location and log. It pickles as its address, so tasks can open it too."""

    def __init__(self, location: urls.Location, options: urls.Options = None) -> None:
        self._address = (os.fspath(location), options)
        self.options = options
        self.storage: Storage = open_storage(*self._address)
        self.name = self.storage.url
        self.cache = Cache()
        self._latest: Commit | None = None
        self._writable = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self._address[0] if self.storage.remote else self.name, self.options)

    def exists(self) -> bool:
        """Whether a store is here. Raises if something else is."""
        return self._latest is not None or self._is_store(self.storage.read("zarr.json"))

    def _is_store(self, root: bytes | None) -> bool:
        if root is None:
            if not self.storage.remote and os.path.isfile(self.name):
                raise StoreError(f"{self.name} is a file, not a store. Choose another path.")
            if all(name.startswith(TEMPORARY) for name in self.storage.names("")):
                return False
            root = self.storage.read("zarr.json")  # Another writer may have just made it.
        try:
            check_format(json.loads(root or b"")["attributes"]["streampca"]["format"], self.name)
        except (ValueError, KeyError, TypeError):
            raise StoreError(
                f"{self.name} holds something other than a streampca store. The store comes "
                "first on the command line; a new one needs a new or empty folder."
            ) from None
        return True

    def create(self) -> None:
        """Make an empty store, unless there is one."""
        if not self.exists():
            self.check_writable()
            with contextlib.suppress(FileExistsError):
                self.storage.create("zarr.json", _group({"streampca": {"format": FORMAT_VERSION}}))

    def check_writable(self) -> None:
        if not self._writable:
            self.storage.check_writable()
            self._writable = True

    def head(self) -> Commit:
        """The newest commit. The cost does not grow with the log."""
        known = self._latest
        # A store deleted and made again under a long-lived reader must not be taken for the old.
        if known and known.version:
            spans = [Span(slot(known.version), 0, 128), Span(slot(known.version + 1))]
            start, following = self.storage.read_many(spans)
            if following is None and start and known.id.encode() in start:
                return known
        self._latest = commit = self._find_head()
        return commit

    def _find_head(self) -> Commit:
        root, hint = self.storage.read_many([Span("zarr.json"), Span(_HINT)])
        if not self._is_store(root):
            raise StoreError(f"There is no store at {self.name}. Make one with `streampca index`.")
        if hint and hint.isdigit():
            version = int(hint)
        else:
            has_images = any(name != "zarr.json" for name in self.storage.names("catalogue"))
            version = max(self.versions(), default=0)
            if not version and has_images:
                raise DamagedError(f"{self.name}/log is missing. Restore it from a backup.")
            if not version:
                return Commit()
        while True:
            found = self.storage.read_many([Span(slot(version + i)) for i in range(_LOOK_AHEAD)])
            newest = max((i for i, data in enumerate(found) if data is not None), default=0)
            version += newest
            if newest < _LOOK_AHEAD - 1:
                commit = self._parse(version, found[newest])
                if not commit.expired:
                    return commit
                version += 1

    def _parse(self, version: int, data: bytes | None) -> Commit:
        commit = None if data is None else Commit.from_bytes(data, self.name)
        if commit is None:
            raise DamagedError(
                f"{self.name}/{slot(version)} {'is missing' if data is None else 'is damaged'}. "
                f"Restore it, or delete it and {_HINT} to go back to the version before."
            )
        return commit

    def versions(self) -> list[int]:
        stems = (name.removesuffix(".json") for name in self.storage.names("log"))
        return sorted(int(stem) for stem in stems if stem.isdigit())

    def commits(self, versions: Sequence[int]) -> list[Commit]:
        found = self.storage.read_many([Span(slot(version)) for version in versions])
        return [self._parse(*pair) for pair in zip(versions, found, strict=True)]

    def at(self, version: int) -> Commit:
        """An earlier commit whose arrays still exist."""
        head = self.head()
        if version == head.version:
            return head
        if version not in head.kept:
            cause = "is no longer kept" if 0 < version < head.version else "does not exist"
            raise StoreError(f"Version {version} of {self.name} {cause}. See `streampca history`.")
        return self.commits([version])[0]

    def publish(
        self,
        base: Commit,
        state: Commit,
        command: str,
        summary: Mapping[str, Any],
        restored: Iterable[str] = (),
    ) -> Commit | None:
        """Commit `state` as the version after `base`. None if another writer took that version.

        `restored` are the paths of arrays that come from a kept version rather than new work.
        """
        self.check_writable()
        fresh = state.arrays().keys() - base.arrays().keys() - set(restored)
        if any(created_ms(path) < base.horizon_ms for path in fresh):
            raise ConflictError(
                f"`compact` cleared {self.name} while this command was writing, or this machine's "
                "clock is behind. Nothing was lost; run the command again."
            )
        if base.version == 0:
            for group in (*GROUPS, "log"):
                self.storage.replace(f"{group}/zarr.json", _group({}))
        commit = replace(
            state,
            version=base.version + 1,
            id=os.urandom(16).hex(),
            time=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            command=command,
            summary={**summary, "n_images": state.n_images},
        )
        try:
            self.storage.create(slot(commit.version), commit.to_bytes())
        except (FileExistsError, StoreError):
            # A lost reply looks like a failure, and its retry like a conflict with itself.
            data = self.storage.read(slot(commit.version))
            if data is None:
                raise
            if self._parse(commit.version, data).id != commit.id:
                return None
        self._latest = commit
        # The commit stands whatever happens now: the hint is only a hint, and `compact` reclaims
        # whatever expiry leaves behind.
        with contextlib.suppress(StoreError):
            self.storage.replace(_HINT, b"%d" % commit.version)
            self._expire(sorted({*base.kept, base.version} - {0, *commit.kept}), commit)
        return commit

    def _expire(self, versions: Sequence[int], head: Commit) -> None:
        """Delete the arrays that only `versions` use."""
        if not versions:
            return
        needed = self.arrays_in_use(head)
        for version in versions:
            try:
                (old,) = self.commits([version])
            except DamagedError:  # Its arrays are now orphans.
                old = Commit(version, command="damaged")
            for path in old.arrays().keys() - needed:
                self.storage.delete(path)
                needed.add(path)
            # The slot must stay taken, or a slow writer could commit into the past.
            stub = Commit(version, old.id, old.time, old.command, old.summary, expired=True)
            self.storage.replace(slot(version), stub.to_bytes())

    def arrays_in_use(self, head: Commit) -> set[str]:
        """The paths that `head` and the versions that it keeps refer to."""
        paths = set(head.arrays())
        for version in head.kept:
            (commit,) = self.commits([version])
            if commit.expired:  # Its arrays may be gone or not, so nothing can be concluded.
                raise ConflictError(f"{self.name} changed while it was being cleared.")
            paths.update(commit.arrays())
        return paths

    def commit(self, command: str, change: "Callable[[Transaction], None]") -> Commit:
        """Run `change` on the newest commit and publish the result, again after a lost race."""
        while True:
            base = self.head()
            transaction = Transaction(base)
            change(transaction)
            commit: Commit | None = base
            if transaction.state != base:
                state = retention.apply(base, transaction.state, pin=transaction.pin)
                summary, restored = transaction.summary, transaction.restored
                commit = self.publish(base, state, command, summary, restored)
            self.discard(transaction.scratch, commit or base)
            if commit:
                return commit

    def discard(self, values: Iterable[Any], commit: Commit) -> None:
        """Delete the new arrays among `values` that `commit` did not come to use."""
        paths = {value.path for value in values if isinstance(value, ArrayRef)}
        for path in paths - commit.arrays().keys() if paths else ():
            self.storage.delete(path)

    def attempt(self, work: Callable[[Commit], T]) -> T:
        """`work` of the newest commit, begun again where another writer undermined it."""
        for _ in range(_MAX_ATTEMPTS):
            commit = self.head()
            try:
                return work(commit)
            except (ConflictError, DamagedError):
                # Arrays that seem missing may only have been replaced and cleared away.
                if self.head().version == commit.version:
                    raise
        return work(self.head())


class Transaction:
    """One attempt at a commit."""

    def __init__(self, base: Commit) -> None:
        self.base = base
        self.state = base
        self.summary: dict[str, Any] = {}
        self.pin = False  # Keep `base` for a rollback beyond the recent versions.
        self.scratch: list[Any] = []  # Arrays written for this attempt alone.
        self.restored: set[str] = set()

    def set(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)

    def own(self, *values: Any) -> None:
        """Mark the arrays among `values` as written for this attempt alone."""
        self.scratch += values
