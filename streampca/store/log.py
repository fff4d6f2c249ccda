"""The commit log: finding the newest commit, and publishing the next one."""

import contextlib
import copy
import operator
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple, TypeVar

from streampca.errors import ConflictError, DamagedError, StoreError
from streampca.io import urls
from streampca.io.remote import open_storage
from streampca.io.storage import TEMPORARY, Span, Storage, created_ms
from streampca.recipe import Recipe
from streampca.store import layout, reserve, retention
from streampca.store.cache import Cache
from streampca.store.commit import FORMAT_VERSION, Commit, arrays_among, check_format
from streampca.store.layout import LATEST, RESERVE, ROOT, slot
from streampca.store.restarts import restarting
from streampca.unit_names import are_compatible

T = TypeVar("T")
_LOOK_AHEAD = 3
_ID_WITHIN_BYTES = 128  # Of the start of a commit.


class Transaction:
    """One attempt at a commit."""

    def __init__(self, base: Commit) -> None:
        self.base = base
        self.state = base
        self.summary: dict[str, Any] = {}
        self.pin = False  # Keep `base` for a rollback beyond the recent versions.
        self.keeps_history = True
        self.owned: list[Any] = []  # Arrays written for this attempt alone.
        self.restored: set[str] = set()  # Paths that come from a kept version, not from new work.

    def set(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)

    def own(self, *values: Any) -> None:
        """Mark the arrays among `values` as written for this attempt alone."""
        self.owned += values

    def expect_recipe(self, recipe: Recipe, store_name: str) -> None:
        """Images that were written before a network came, or went, have to be written again."""
        if self.base.recipe != recipe:
            raise ConflictError(f"Another writer changed how {store_name} embeds its images.")

    def adopt_units(self, units: str, store_name: str) -> None:
        """The first images that name their units give the store its own."""
        recipe = self.state.recipe
        if recipe and not are_compatible(units, recipe.units):
            raise ConflictError(f"Another writer stored images in {recipe.units} in {store_name}.")
        if recipe and units and not recipe.units:
            self.set(recipe=replace(recipe, units=units))

    def give_up_history(self) -> None:
        self.keeps_history = False
        self.set(kept=(), pinned=())


class Committed(NamedTuple, Generic[T]):
    base: Commit
    commit: Commit  # The same as `base` where nothing changed.
    result: T  # What the change returned, in the attempt that stood.


class Store:
    """A store's location and log. It pickles as its address, so tasks can open it too."""

    def __init__(self, location: urls.Location, options: urls.Options = None) -> None:
        self.options = options
        self.storage: Storage = open_storage(os.fspath(location), options)
        self.name = self.storage.url
        self.cache = Cache()
        # Unlike the name, a URL as it was given may hold the secrets that open it.
        self.location = os.fspath(location) if self.storage.remote else self.name
        self._latest: Commit | None = None
        self._writable = False
        self._holds_reserve = True

    def __reduce__(self) -> tuple[Any, ...]:
        naming = {"earliest_ms": self.storage.earliest_ms, "mark": self.storage.mark}
        return Store, (self.location, self.options), naming

    def __setstate__(self, naming: dict[str, Any]) -> None:
        """A task reads no log, but must name its arrays as its sender would."""
        vars(self.storage).update(naming)

    def marked(self) -> "Store":
        """A handle for one job. Its arrays' names end in its own `storage.mark`."""
        own = object.__new__(Store)
        vars(own).update(vars(self), storage=copy.copy(self.storage))
        own.storage.mark = os.urandom(8).hex()
        return own

    @contextlib.contextmanager
    def spending_reserve(self) -> Iterator[None]:
        """Let the work inside use the room that the store holds back, and keep what is left."""
        self._holds_reserve = False
        try:
            self.storage.delete(RESERVE)
            yield
        finally:
            self._holds_reserve = True
            head = self.head()
            self._note(head, head.to_bytes())

    def exists(self) -> bool:
        """Whether a store is here. Raises if something else is."""
        known = self._latest is not None and self.storage.remote
        return known or self._is_store(self.storage.read(ROOT))

    def _is_store(self, root: bytes | None) -> bool:
        if root is None:
            if not self.storage.remote and os.path.isfile(self.name):
                raise StoreError(f"{self.name} is a file, not a store. Choose another path.")
            if all(name.startswith(TEMPORARY) for name in self.storage.names("")):
                return False
            root = self.storage.read(ROOT)  # Another writer may have just made it.
        if (version := layout.format_of(root)) is not None:
            check_format(version, self.name)
        elif not self.read_commits([1])[0]:  # With a log, only the root is damaged.
            raise StoreError(
                f"{self.name} holds something other than a streampca store. The store comes "
                "first on the command line; a new one needs a new or empty folder."
            )
        return True

    def create(self) -> None:
        """Make an empty store, unless there is one."""
        if not self.exists():
            self.check_writable()
            with contextlib.suppress(FileExistsError):
                self.storage.create(ROOT, layout.nodes()[ROOT])

    def check_writable(self) -> None:
        if not self._writable:
            self.storage.check_writable()
            self._writable = True

    def head(self) -> Commit:
        """The newest commit. The cost does not grow with the log."""
        known = self._latest
        # A store deleted and made again under a long-lived reader must not be taken for the old.
        if known and known.version:
            spans = [Span(slot(known.version), 0, _ID_WITHIN_BYTES), Span(slot(known.version + 1))]
            start, following = self.storage.read_many(spans)
            if following is None and start and known.id.encode() in start:
                return known
        commit = self._find_head()
        self._remember(commit)
        return commit

    def _remember(self, head: Commit) -> None:
        # The horizon may be ahead of this machine's clock, and older names cannot be committed.
        self.storage.earliest_ms = max(self.storage.earliest_ms, head.horizon_ms)
        self._latest = head

    def _find_head(self) -> Commit:
        root, latest = self.storage.read_many([Span(ROOT), Span(LATEST)])
        if not self._is_store(root):
            raise StoreError(f"There is no store at {self.name}. Make one with `streampca index`.")
        commit = Commit.from_bytes(latest, self.name)
        version = commit.version if commit else self._last_listed()
        if not version:
            return Commit()
        while True:
            newest = self._last_from(version)
            if commit is None or newest != version:
                (commit,) = self.read_commits([newest])
            if commit and not commit.expired:
                return commit
            if self._last_from(newest) == newest:  # Otherwise a later commit has just expired it.
                raise DamagedError(
                    f"{self.name}/{slot(newest + bool(commit))} is missing or damaged. Restore "
                    f"it from a backup{'' if commit else ', or delete it to go back one version'}."
                )
            version, commit = newest, None

    def _last_from(self, version: int) -> int:
        """The last version in the log, given one that is there."""
        while True:
            ahead = range(version + 1, version + 1 + _LOOK_AHEAD)
            found = self.storage.read_many([Span(slot(number), 0, 1) for number in ahead])
            taken = (n for n, data in zip(ahead, found, strict=True) if data is not None)
            version = max(taken, default=version)
            if version != ahead[-1]:
                return version

    def _last_listed(self) -> int:
        # Images are only written after the first commit, so they are listed first.
        names = self.storage.names("catalogue")
        has_images = any(not name.startswith((ROOT, TEMPORARY)) for name in names)
        stems = (name.removesuffix(".json") for name in self.storage.names(layout.LOG))
        version = max((int(stem) for stem in stems if stem.isdecimal()), default=0)
        if has_images and not version:
            raise DamagedError(f"{self.name}/{layout.LOG} is missing. Restore it from a backup.")
        return version

    def read_commits(self, versions: Sequence[int]) -> list[Commit | None]:
        """None for those that are missing or damaged."""
        found = self.storage.read_many([Span(slot(version)) for version in versions])
        return [Commit.from_bytes(data, self.name) for data in found]

    def at(self, version: int) -> Commit:
        """An earlier commit whose arrays still exist."""
        version, head = operator.index(version), self.head()
        if version == head.version:
            return head
        if version in head.kept:
            (commit,) = self.read_commits([version])
            if commit is None:
                raise DamagedError(
                    f"{self.name}/{slot(version)} is missing or damaged. Restore it from a "
                    "backup, or choose another version."
                )
            if not commit.expired:
                return commit
        cause = "is no longer kept" if 0 < version < head.version else "does not exist"
        raise StoreError(f"Version {version} of {self.name} {cause}. See `streampca history`.")

    def commit(self, command: str, change: Callable[[Transaction], T]) -> Committed[T]:
        """Run `change` on the newest commit and publish the result, again after a lost race."""
        while True:
            transaction = Transaction(base := self.head())
            self.check_writable()
            try:
                result = change(transaction)
                commit = base if transaction.state == base else self._next(transaction, command)
            except Exception:
                self.discard(transaction.owned, base)
                raise
            if commit is base or self._publish(base, commit):
                self.discard(transaction.owned, commit)
                return Committed(base, commit, result)
            self.discard(transaction.owned, base)

    def _next(self, transaction: Transaction, command: str) -> Commit:
        base, state = transaction.base, transaction.state
        fresh = state.arrays().keys() - base.arrays().keys() - transaction.restored
        if any(created_ms(path) < base.horizon_ms for path in fresh):
            raise ConflictError(
                f"`compact` cleared {self.name} while this command was writing. Nothing was lost; "
                "run the command again."
            )
        if transaction.keeps_history:
            state = retention.apply(base, state, pin=transaction.pin)
        return replace(
            state,
            version=base.version + 1,
            id=os.urandom(16).hex(),
            time=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            command=command,
            format=FORMAT_VERSION,
            summary={**transaction.summary, "n_images": state.n_images},
        )

    def _publish(self, base: Commit, commit: Commit) -> bool:
        """False if another writer took the version. If this raises, it may yet stand."""
        if not base.version:
            for key, node in layout.nodes().items():
                self.storage.replace(key, node)
        data = commit.to_bytes()
        try:
            self.storage.create(slot(commit.version), data)
        except (FileExistsError, StoreError):
            # A lost reply looks like a failure, and its retry like a conflict with itself.
            (start,) = self.storage.read_many([Span(slot(commit.version), 0, _ID_WITHIN_BYTES)])
            if start is None:
                raise
            if commit.id.encode() not in start:
                return False
        self._remember(commit)
        # The commit stands whatever happens now: readers look past the copy, and `compact`
        # reclaims whatever expiry leaves behind.
        with contextlib.suppress(StoreError):
            self._expire(sorted({*base.kept, base.version} - {0, *commit.kept}), commit)
        self._note(commit, data)
        return True

    def _note(self, head: Commit, data: bytes) -> None:
        """Write what the log can do without: the copy of the newest commit, and the reserve."""
        with contextlib.suppress(StoreError):
            self.storage.replace(LATEST, data)
        if self._holds_reserve:
            reserve.top_up(self.storage, head, len(data))

    def _expire(self, versions: Sequence[int], head: Commit) -> None:
        """Delete the arrays that only `versions` use."""
        spared = self.arrays_in_use(head) if versions else set()
        stubs = []
        for version in versions:
            old = self.read_commits([version])[0] or Commit(version, command="damaged")
            stubs.append(Commit(version, old.id, old.time, old.command, old.summary, expired=True))
            self._delete_arrays(old.arrays().keys() - spared)
            spared.update(old.arrays())
        # Last, as a full disk had no room for them before. A slot must stay taken, or a slow
        # writer could commit into the past.
        for stub in stubs:
            self.storage.replace(slot(stub.version), stub.to_bytes())

    def _delete_arrays(self, paths: Iterable[str]) -> None:
        # A commit may come from anywhere, so it is not trusted to name only the store's arrays.
        own = (p for p in paths if p.rpartition("/")[0] in layout.GROUPS)
        self.storage.delete(*(path for path in own if created_ms(path) < float("inf")))

    def arrays_in_use(self, head: Commit) -> set[str]:
        """The paths that `head` and the versions that it keeps refer to."""
        paths = set(head.arrays())
        for version in head.kept:
            (commit,) = self.read_commits([version])
            if commit is None or commit.expired:  # Nothing can be concluded of its arrays.
                raise ConflictError(f"{self.name} changed while it was being cleared.")
            paths.update(commit.arrays())
        return paths

    def discard(self, values: Iterable[Any], commit: Commit) -> None:
        """Delete the new arrays among `values` that `commit` did not come to use.

        It never fails: `compact` reclaims what is left.
        """
        if paths := arrays_among(values).keys():
            with contextlib.suppress(StoreError):
                self._delete_arrays(paths - commit.arrays().keys())

    def attempt(self, work: Callable[[Commit], T]) -> T:
        """`work` of the newest commit, begun again where another writer undermined it."""

        def newer(failed: Commit) -> Commit | None:
            return head if (head := self.head()).version != failed.version else None

        return next(restarting(lambda commit, _: [work(commit)], self.head(), newer))
