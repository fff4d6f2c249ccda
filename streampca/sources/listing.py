"""Turns what a user gave as sources into parts."""

import os
import sys
from collections.abc import Iterable, Iterator
from numbers import Integral, Number
from typing import Any

import numpy as np

from streampca import urls
from streampca.errors import InputError
from streampca.recipe import Recipe
from streampca.sources import files, globs, objects, stacks, zarrs
from streampca.sources.kinds import STACK_KINDS, kind_of_name
from streampca.sources.layouts import NotImagesError
from streampca.sources.names import find
from streampca.sources.parts import Part
from streampca.sources.walk import Walk
from streampca.urls import Options


class _Piped(str):
    """A path from standard input. It is never a pattern, and a missing one is only skipped."""


def as_sources(sources: Any) -> list[Any]:
    """Strings and objects, with `-` replaced by the paths on standard input."""
    if isinstance(sources, _Piped):
        return [sources]
    if isinstance(sources, str | os.PathLike):
        text = os.fsdecode(sources)
        return _piped_paths() if sources == "-" else [text]
    if objects.is_object(sources):
        return [objects.path_on_disk(sources) or sources]
    if isinstance(sources, Number) or not isinstance(sources, Iterable):
        raise InputError(
            f"A source is a path, a URL, an array or an image, not {type(sources).__name__}."
        )
    items = list(sources)
    first = items
    while first and isinstance(first, list | tuple):
        first = first[0]
    if isinstance(first, Number):
        return [np.asarray(items)]
    return [source for item in items for source in as_sources(item)]


def _piped_paths() -> list[Any]:
    data = sys.stdin.buffer.read().removeprefix(b"\xef\xbb\xbf")
    lines = data.split(b"\0") if b"\0" in data else data.splitlines()
    return [_Piped(os.fsdecode(line)) for line in lines if line.strip()]


class Listing:
    """The parts of some sources: lazy, each root's in order of name, and none twice.

    With the store's `recipe`, an array of one image's shape is one image. A file that turns out
    to be unreadable is still listed, so that reading reports it. After a pass, `ignored` counts
    the files that are not images.
    """

    def __init__(
        self,
        sources: Any,
        *,
        options: Options = None,
        exclude: str | None = None,
        every: int = 1,
        recipe: Recipe | None = None,
    ) -> None:
        if not isinstance(every, Integral) or every < 1:
            raise InputError(f"--every must be a whole number of at least 1, not {every!r}.")
        self.options, self.exclude, self.every, self.recipe = options, exclude, int(every), recipe
        self.ignored = 0
        self.sources = sources.sources if isinstance(sources, Listing) else as_sources(sources)
        if not self.sources:
            raise InputError("No source was given. Give image files, folders or arrays.")
        self._objects: dict[tuple[int, Recipe | None], Part] = {}
        self._roots = [self._root(source) for source in self.sources]

    @property
    def roots(self) -> list[str]:
        """The canonical names of the folders, files and patterns' bases that were given."""
        names = (r.name if isinstance(r, Part) else urls.canonical(r[0]) for r in self._roots if r)
        return list(dict.fromkeys(names))

    def _root(self, source: Any) -> Part | tuple[str, list[str]] | None:
        """A name's part or pattern, so that a missing one is refused before any work."""
        if not isinstance(source, str):
            return None
        try:
            part = find(source, self.options)
        except Exception as error:
            is_missing = isinstance(error, FileNotFoundError)
            if is_missing and not isinstance(source, _Piped) and (pattern := globs.split(source)):
                return pattern
            name, cause = urls.canonical(source), files.reason(error, source)
            if isinstance(source, _Piped):
                return Part(name, 0, "image", 0, problem=cause)
            if isinstance(error, ImportError | InputError):
                raise
            if is_missing:
                raise InputError(
                    f"{name if source else repr('')} does not exist. Check the path."
                ) from None
            raise InputError(f"Cannot read {name}: {cause}.") from error
        if part.kind == "zarr" and zarrs.is_store(part.location, self.options):
            raise InputError(
                f"{part.name} is a streampca store, not a source. Use `streampca merge` to take "
                "its images."
            )
        self._check_pick(part)
        return part

    def _check_pick(self, part: Part) -> None:
        if part.pick is not None:
            raise InputError(
                f"#{part.pick} picks one image of {part.name}, which only a query can do. "
                "Give the whole file."
            )

    def __iter__(self) -> Iterator[Part]:
        walk = Walk(self.options, self.exclude)
        self._passed_over: Part | None = None
        is_empty, broken = True, None
        for part in self._parts(walk):
            if part.kind != "image" and (part := self._completed(part, walk)) is None:
                continue
            if part.problem is None:
                is_empty = False
            else:
                broken = broken or part
            yield part
        self.ignored = walk.ignored
        if is_empty:
            raise self._nothing(broken or self._passed_over)

    def _nothing(self, example: Part | None) -> InputError:
        if example is not None:
            return InputError(f"Cannot read {example.name}: {example.problem}.")
        given = [urls.canonical(s) if isinstance(s, str) else "the array" for s in self.sources[:3]]
        others = f" ({self.ignored} other files were ignored)" if self.ignored else ""
        return InputError(f"No images were found in {', '.join(given)}{others}. Check the path.")

    def _parts(self, walk: Walk) -> Iterator[Part]:
        given: set[str] = set()  # Files that were not found by walking.
        for place, root in enumerate(self._roots):
            try:
                for part in self._expanded(place, root, walk):
                    if part.kind == "folder":
                        found = walk.parts(part)
                        yield from (p for p in found if p.name not in given) if given else found
                    elif self._is_new(part, given, walk):
                        yield part
            except OSError as error:
                source = self.sources[place]
                cause = files.reason(error, source)
                raise InputError(f"Cannot list {urls.canonical(source)}: {cause}.") from error

    def _is_new(self, part: Part, given: set[str], walk: Walk) -> bool:
        name = part.name if part.key is None else f"{part.name}#{part.key}"
        was_walked = walk.covers(name) and (part.kind == "zarr" or kind_of_name(name))
        if name in given or was_walked:
            return False
        given.add(name)
        return True

    def _expanded(self, place: int, root: Any, walk: Walk) -> Iterator[Part]:
        if root is None:
            key = (place, self.recipe)
            if key not in self._objects:
                self._objects[key] = self._object_part(self.sources[place])
            yield self._objects[key]
        elif isinstance(root, Part):
            # A shell's `folder/*` brings the notes and the store along with the images.
            if len(self._roots) > 1 and self._is_clutter(root, walk):
                walk.ignored += 1
            else:
                yield root
        else:
            yield from self._matches(*root, walk)

    def _object_part(self, source: Any) -> Part:
        return objects.to_part(source, self.recipe)

    def _is_clutter(self, part: Part, walk: Walk) -> bool:
        return walk.is_left_out(part.name) or part.kind == "other"

    def _matches(self, base: str, steps: list[str], walk: Walk) -> Iterator[Part]:
        for match in globs.matches(base, steps, self.options):
            try:
                part = find(match, self.options) if isinstance(match, str) else match
            except OSError as error:
                name = urls.canonical(str(match))
                part = Part(
                    name,
                    0,
                    "image" if kind_of_name(name) else "other",
                    0,
                    problem=files.reason(error, name),
                )
            if self._is_clutter(part, walk):
                walk.ignored += 1
            elif part.kind == "zarr":
                yield from walk.zarr(part.location)
            else:
                yield part

    def _completed(self, part: Part, walk: Walk) -> Any:
        """The part with what only its header tells, or None if it holds no images."""
        if part.kind == "video":
            return part._replace(every=self.every, stamp=part.stamp ^ (self.every - 1))
        if part.kind == "other":
            return part._replace(kind="image")
        if part.n_rows == 0:
            return None
        if part.kind not in STACK_KINDS or part.problem:
            return part
        try:
            return stacks.describe(part, self.recipe, self.options)
        except NotImagesError as error:
            walk.ignored += 1
            self._passed_over = part._replace(problem=str(error))
            return None
        except Exception as error:
            return part._replace(problem=files.reason(error, part.location))
