"""Turns what a user gave as sources into parts."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from numbers import Number
from typing import Any

import numpy as np

from streampca.errors import InputError, require
from streampca.io import urls
from streampca.io.failures import reason
from streampca.io.filesystems import check_web_secrets
from streampca.io.urls import Options
from streampca.recipe import Recipe, RecipeOptions
from streampca.sources.discovery import globs
from streampca.sources.discovery.names import Finder
from streampca.sources.discovery.walk import Walk
from streampca.sources.formats import objects, stacks, zarrs
from streampca.sources.formats.layouts import NotImagesError, Wanted
from streampca.sources.kinds import STACK_KINDS, is_tiff_name, kind_of_name
from streampca.sources.parts import Part


class Piped(str):
    """A path from standard input. It is never a pattern, and a missing one is only skipped."""


def as_sources(sources: Any) -> list[Any]:
    """Strings and objects, with `-` replaced by the paths on standard input."""
    if isinstance(sources, Piped):
        return [sources]
    if isinstance(sources, str | os.PathLike):
        text = os.fsdecode(sources)
        return list(_piped_paths(sys.stdin)) if sources == "-" else [text]
    if objects.is_object(sources):
        return [objects.path_on_disk(sources) or sources]
    if hasattr(sources, "read"):  # Read now, as the sources may be listed more than once.
        return [objects.contents(sources)]
    if isinstance(sources, Number) or not isinstance(sources, Iterable):
        raise InputError(
            f"A source is a path, a URL, an array or an image, not {type(sources).__name__}."
        )
    items = list(sources)
    first = items
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, Number):
        return [np.asarray(items)]
    return [source for item in items for source in as_sources(item)]


@lru_cache(maxsize=1)  # A stream can be read only once, and a command may list twice.
def _piped_paths(stream: Any) -> list[Piped]:
    data = stream.buffer.read().removeprefix(b"\xef\xbb\xbf")
    lines = data.split(b"\0") if b"\0" in data else data.splitlines()
    return [Piped(_decoded(line)) for line in lines if line.strip()]


def _decoded(line: bytes) -> str:
    try:
        return os.fsdecode(line)
    except UnicodeDecodeError:  # Only on Windows, whose `dir /b` writes in the console's code page.
        return line.decode("oem", errors="replace")


class Listing:
    """The parts of some sources: lazy, each root's in order of name, and none twice.

    With the store's `recipe`, an array of one image's shape is one image. A file that turns out
    to be unreadable is still listed, so that reading reports it. After a pass, `ignored` counts
    the files that are not images, and `notes` names any that the user may have meant.
    """

    _is_query = False  # A query's name may go on to one image of a file.
    _object_name: str | None = None  # None names an object by its content.

    def __init__(
        self,
        sources: Any,
        *,
        options: Options = None,
        exclude: str | None = None,
        every: int | Callable[[Part], int] = 1,  # The step for all files, or for each.
        videos: bool = True,
        recipe: Recipe | None = None,
        map_files: Iterable[str] = (),  # The names of masks and weights, which are not images.
    ) -> None:
        self._map_files = frozenset(map_files)
        self.options: Options = options
        self.exclude: str | None = exclude
        self._every = every
        self.videos: bool = videos  # Whether those inside folders are read.
        self.recipe: Recipe | None = recipe
        self.asked = RecipeOptions()  # What stands in for the recipe until there is one.
        self.ignored: int = 0
        self.notes: list[str] = []
        self.folders: Iterable[str] = ()  # Those that the latest pass has walked so far.
        self.sources: list[Any] = as_sources(sources)
        if not self.sources:
            raise InputError("No source was given. Give image files, folders or arrays.")
        check_web_secrets(self.sources, options)
        self._objects: dict[tuple[int, Wanted], Part] = {}  # Hashing is done once.
        self._passed_over: Part | None = None
        finder = Finder(options)
        for source in self.sources:  # A missing path is refused before any work.
            if isinstance(source, str) and not isinstance(source, Piped):
                self._root(source, finder)

    @property
    def _wanted(self) -> Wanted:
        if self.recipe:
            return Wanted.by(self.recipe, is_query=self._is_query)
        return Wanted(None, self.asked.axes, self.asked.select, self.asked.patches is not None)

    @property
    def roots(self) -> list[str]:
        """The canonical names of the folders, files and patterns' bases that were given."""
        finder = Finder(self.options)
        roots = (self._root(source, finder) for source in self.sources if isinstance(source, str))
        names = (r.name if isinstance(r, Part) else urls.canonical(r.base) for r in roots)
        return list(dict.fromkeys(names))

    def _root(self, source: str, finder: Finder) -> Part | globs.Pattern:
        try:
            part = finder.find(source)
        except Exception as error:
            if isinstance(source, Piped):
                return _unreadable(source, error)
            name = urls.canonical(source) if source else "The empty path"
            if isinstance(error, ImportError | InputError):
                raise
            if not isinstance(error, FileNotFoundError):
                raise InputError(f"Cannot read {name}: {reason(error, source)}.") from error
            if pattern := globs.split(source):
                return pattern
            raise InputError(f"{name} does not exist. Check the path.") from None
        is_store = part.kind == "zarr" and zarrs.is_store(part.location, self.options)
        if is_store and len(self.sources) == 1:
            raise InputError(
                f"{part.name} is a streampca store, not a source. Use `streampca merge` to take "
                "its images."
            )
        if part.pick is not None and not self._is_query:
            raise InputError(
                f"#{part.pick} picks one image of {part.name}, which only a query can do. "
                "Give the whole file."
            )
        return part._replace(kind="other") if is_store else part

    def __iter__(self) -> Iterator[Part]:
        walk = Walk(self.options, self.exclude, self.videos)
        self.folders = walk.roots
        is_empty, broken, wanted = True, None, self._wanted.for_pictures
        for found in self._parts(walk):
            for part in self._without_maps(found, walk):
                is_plain = part.kind == "image" and self._every == 1
                for whole in (
                    (part,) if is_plain else self._without_maps(self._completed(part, walk), walk)
                ):
                    if is_empty:
                        is_empty, broken = whole.problem is not None, broken or whole
                    yield whole._replace(wanted=wanted) if wanted else whole
        self.ignored, self.notes = walk.ignored, walk.passed_over.notes()
        if is_empty:
            self._refuse_empty(broken)

    def _without_maps(self, parts: Iterable[Part], walk: Walk) -> Iterable[Part]:
        """A map is a whole file, or one array of a file that may hold the images too."""

        def is_images(part: Part) -> bool:
            walk.ignored += part.name in self._map_files
            return part.name not in self._map_files

        return filter(is_images, parts) if self._map_files else parts

    def _refuse_empty(self, unreadable: Part | None) -> None:
        if (example := unreadable or self._passed_over) is not None:
            raise InputError(f"Cannot read {example.name}: {str(example.problem).rstrip('.')}.")
        given = [urls.canonical(s) if isinstance(s, str) else "the array" for s in self.sources[:3]]
        if maps := [name for name in given if name in self._map_files]:
            raise InputError(f"{maps[0]} was given as a mask or weights, so it is not an image.")
        others = f" ({self.ignored} other files were ignored)" if self.ignored else ""
        advice = f". {' '.join(self.notes)}" if self.notes else f"{others}. Check the path."
        raise InputError(f"No images were found in {', '.join(given)}{advice}")

    def _parts(self, walk: Walk) -> Iterator[Iterable[Part]]:
        given: set[str] = set()  # The files that were not found by walking.
        finder = Finder(self.options)
        for place, source in enumerate(self.sources):
            for part in self._expanded(place, source, finder, walk):
                if part.kind == "folder":
                    found = walk.parts(part)
                    yield (p for p in found if p.name not in given) if given else found
                    continue
                name = part.name if part.key is None else f"{part.name}#{part.key}"
                was_walked = walk.gave(part) and (part.key is None or part.kind == "zarr")
                if name not in given and not was_walked:
                    # One pattern on an object store cannot repeat itself, and may match billions.
                    if len(self.sources) > 1 or urls.is_local(name):
                        given.add(name)
                    yield (part,)

    def _expanded(self, place: int, source: Any, finder: Finder, walk: Walk) -> Iterator[Part]:
        if not isinstance(source, str):
            if (key := (place, self._wanted)) not in self._objects:
                self._objects[key] = objects.to_part(source, self._wanted, self._object_name)
            yield self._objects[key]
            return
        root = self._root(source, finder)
        if isinstance(root, Part) and len(self.sources) == 1:
            yield root
            return
        # Patterns, a shell's included, bring notes and the store along with the images.
        for part in (root,) if isinstance(root, Part) else self._matches(root, finder):
            is_clutter = part.kind == "other" or re.search(r"/\._|/__MACOSX\b", part.name)
            if is_clutter or walk.is_left_out(part.name):
                walk.ignore(part.name)
            elif part.kind == "zarr" and not isinstance(root, Part):
                yield from walk.zarr(part.location)
            else:
                yield part

    def _matches(self, pattern: globs.Pattern, finder: Finder) -> Iterator[Part]:
        for match in globs.matches(pattern, self.options):
            try:
                part = finder.find(match) if isinstance(match, str) else match
            except OSError as error:
                part = _unreadable(str(match), error)
            yield part._replace(key=pattern.key) if pattern.key else part

    def _completed(self, part: Part, walk: Walk) -> Iterator[Part]:
        """The part with what only its header tells. One that holds no images gives nothing."""
        if part.kind == "other":
            part = part._replace(kind="image")
        elif part.kind == "dicom":  # pydicom is pure Python.
            part = part._replace(holds_lock=True)
        is_array = part.kind in (*STACK_KINDS, "parquet") and not part.problem
        for whole in self._arrays(part, walk) if is_array else (part,):
            is_stack = whole.stop or whole.kind in ("video", "dicom") or is_tiff_name(whole.name)
            if whole.n_rows != 0:
                every = self._every(whole) if callable(self._every) else self._every
                yield whole.with_every(every) if is_stack and every > 1 else whole

    def _arrays(self, part: Part, walk: Walk) -> Iterator[Part]:
        try:
            found = self._described(part)
        except NotImagesError as error:
            walk.ignored += 1
            self._passed_over = part._replace(problem=str(error))
            return
        except Exception as error:
            found = [part._replace(problem=reason(error, part.location))]
        for array in found:
            # A file, a key and a link may all mean one array.
            if not array.problem and (array.key is not None or array.kind == "zarr"):
                if array.name in walk.arrays:
                    continue
                walk.arrays.add(array.name)
            yield array

    def _described(self, part: Part) -> list[Part]:
        if part.kind != "parquet":
            return stacks.describe(part, self._wanted, self.options)
        require("pyarrow", "parquet", "Reading Parquet")
        from streampca.sources.formats import parquet

        return [parquet.describe(part, self.options)]


def _unreadable(text: str, error: Exception) -> Part:
    kind = "image" if kind_of_name(text) or isinstance(error, FileNotFoundError) else "other"
    return Part(urls.canonical(text), 0, kind, 0, problem=reason(error, text))
