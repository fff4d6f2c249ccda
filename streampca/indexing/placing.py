"""Laying a map, such as a mask, over a store's pixels. It may have the sources' size or theirs."""

import math
from collections.abc import Sequence

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.grids import Dimension
from streampca.indexing.source_frames import SourceFrames
from streampca.recipe import Recipe, selection_of
from streampca.sources.formats.variables import axis as axis_named
from streampca.sources.preprocess import binning, geometry
from streampca.sources.reading.maps import Map

_SAME_PLACE = 0.05  # Of the step between coordinates. Files round them differently.


def placed(found: Map, what: str, frames: SourceFrames) -> Array:
    """(D,) float64. Where pixels were binned or resized, so are the map's."""
    recipe, kept = frames.snapshot.recipe, [one.size > 1 for one in found.dimensions]
    axes = [one for one, is_kept in zip(found.dimensions, kept, strict=True) if is_kept]
    values = found.values.reshape([one.size for one in axes]).astype(np.float64)
    is_named = any(one.name for one in axes)
    own = frames.dimensions if is_named or recipe.select else []
    for place, one in enumerate(axes):
        if twin := _twin(one, own):
            values = values.take(_places(one, twin, what, recipe), axis=place)
            axes[place] = one._replace(letter=twin.letter)
    letters = "".join(one.letter for one in axes)
    if recipe.size is None:
        result = _flat(values, axes, own, recipe)
    elif values.shape == (recipe.n_values,) and letters == "?":
        result = values
    else:
        planes = _as_planes(values, letters, found.values.shape, recipe)
        result = None if planes is None else _as_stored(planes, own, frames)
    if result is None:
        raise _misfit(found, what, frames)
    return result.ravel()


def _twin(axis: Dimension, own: Sequence[Dimension]) -> Dimension | None:
    """The sources' axis of that name, or else of that kind."""
    named = [one for one in own if axis.name and one.name == axis.name]
    alike = [one for one in own if axis.name and one.letter == axis.letter]
    return named[0] if named else alike[0] if len(alike) == 1 else None


def _places(axis: Dimension, twin: Dimension, what: str, recipe: Recipe) -> Array:
    """Where the sources' coordinates are on a map's axis, which may run the other way."""
    given, wanted, all_places = axis.coordinate, twin.coordinate, np.arange(axis.size)
    if given is None or wanted is None or (given.dtype.kind == "U") != (wanted.dtype.kind == "U"):
        return all_places
    order = np.argsort(given, kind="stable")
    if given.dtype.kind == "U":
        places = order[np.searchsorted(given[order], wanted).clip(0, axis.size - 1)]
        if np.array_equal(given[places], wanted):
            return np.asarray(places)
    else:
        given, wanted = given.astype(np.float64), wanted.astype(np.float64)
        margin = _SAME_PLACE * np.diff(given[order]).min()
        places = order[np.searchsorted(given[order], wanted - margin).clip(0, axis.size - 1)]
        if (np.abs(given[places] - wanted) <= margin).all():
            return np.asarray(places)
        stored = dict(zip("yx", recipe.shape, strict=False)).get(twin.letter)
        is_inside = wanted.min() <= given.min() and given.max() <= wanted.max()
        if axis.size == stored != twin.size and is_inside:  # It is on the store's coarser grid.
            return order if wanted[0] < wanted[-1] else order[::-1]
    raise InputError(
        f"In the {what}, {axis.name} runs from {given[0]} to {given[-1]} in {axis.size} places, "
        f"but the sources' {twin.name} from {wanted[0]} to {wanted[-1]} in {twin.size}. Put the "
        f"{what} on the sources' grid."
    )


def _flat(
    values: Array, axes: list[Dimension], own: Sequence[Dimension], recipe: Recipe
) -> Array | None:
    """Flat rows may be made of several named axes, of which a map needs only some."""
    names, sources = [one.name for one in axes], {one.name: one.size for one in own}
    if (
        all(names)
        and set(names) <= sources.keys()
        and math.prod(sources.values()) == recipe.n_values
    ):
        if values.shape != tuple(map(sources.get, names)):
            return None
        ordered = values.transpose([names.index(name) for name in sources if name in names])
        shape = [size if name in names else 1 for name, size in sources.items()]
        return np.broadcast_to(ordered.reshape(shape), tuple(sources.values()))
    if values.size != recipe.n_values and values.ndim == 1:
        values = values[_selected("c", own, recipe)]
    return values if values.size == recipe.n_values else None


def _as_planes(values: Array, letters: str, shape: tuple[int, ...], recipe: Recipe) -> Array | None:
    """(h, w, c), with a side of 1 for an axis that the map lacks. `shape` is as it was given."""
    if "?" in letters and not {"y", "x"} <= set(letters):
        if values.ndim == 1:  # A row or a column, or else a value for each channel.
            letters = "c" if len(shape) != 2 else "x" if shape[0] == 1 else "y"
        elif values.ndim == 3 and values.shape[0] == recipe.n_channels != values.shape[2]:
            letters = "cyx"
        else:
            missing = (letter for letter in "yxc" if letter not in letters)
            letters = "".join(next(missing) if own == "?" else own for own in letters)
    letters = letters.replace("?", "c")
    if "n" in letters or len(set(letters)) < len(letters):
        return None
    letters += "".join(letter for letter in "yxc" if letter not in letters)
    planes = values.reshape(values.shape + (1,) * (3 - values.ndim))
    return planes.transpose([letters.index(letter) for letter in "yxc"])


def _selected(letter: str, own: Sequence[Dimension], recipe: Recipe) -> slice:
    """What `--select` takes of the sources' axis of that kind."""
    letters = {one.name: one.letter for one in own}
    for name, pick in selection_of(recipe.select).items():
        if letters.get(name, axis_named(name).letter) == letter:
            return slice(pick, pick + 1) if isinstance(pick, int) else pick
    return slice(None)


def _as_stored(planes: Array, own: Sequence[Dimension], frames: SourceFrames) -> Array | None:
    recipe = frames.snapshot.recipe
    if planes.shape[2] not in (1, recipe.n_channels):
        planes = planes[..., _selected("c", own, recipe)]
    stored = (*recipe.shape[:2], recipe.n_channels)
    if planes.shape[2] not in (1, recipe.n_channels) or planes.size == 1 < math.prod(stored):
        return None
    if _fits(planes, stored):
        return np.broadcast_to(planes, stored)
    rows, columns = (_selected(letter, own, recipe) for letter in "yx")
    for sides in (
        [] if recipe.patches else frames.sizes or _guessed_sizes(planes, rows, columns, frames)
    ):
        cropped = len(range(sides[0])[rows]), len(range(sides[1])[columns])
        for size, box in ((sides, (rows, columns)), (cropped, ())):
            if _fits(planes, size):
                own_planes = np.broadcast_to(planes, (*size, planes.shape[2]))[box]
                if (shrunk := _shrunk(own_planes, recipe)) is not None:
                    return np.broadcast_to(shrunk, stored)
    return None


def _fits(planes: Array, shape: tuple[int, ...]) -> bool:
    return all(side in (1, wanted) for side, wanted in zip(planes.shape[:2], shape, strict=False))


def _guessed_sizes(
    planes: Array, rows: slice, columns: slice, frames: SourceFrames
) -> list[tuple[int, ...]]:
    """Where the sources are gone: the size in their grid, and any that the recipe can vouch for."""
    sides = {one.letter: one.size for one in frames.dimensions}
    recipe, cropped = frames.snapshot.recipe, planes[rows, columns].shape[:2]
    is_known = {"y", "x"} <= sides.keys()
    if is_known and _fits(planes, (sides["y"], sides["x"])):  # `--select` has been applied.
        return [(sides["y"] + (rows.start or 0), sides["x"] + (columns.start or 0))]
    is_vouched = cropped[::-1] == recipe.cropped_size or (recipe.bin and not is_known)
    return [planes.shape[:2]] if is_vouched else []


def _shrunk(planes: Array, recipe: Recipe) -> Array | None:
    """As the recipe does to an image, but a bin is an average, and nothing is clipped."""
    height, width = recipe.shape[:2]
    if planes.shape[:2] == (height, width):
        return planes
    if recipe.bin and tuple(side // recipe.bin for side in planes.shape[:2]) == (height, width):
        return np.asarray(binning.binned(planes[None], recipe)[0] / recipe.bin**2)
    if recipe.keeps_size or not planes.size:
        return None
    from PIL.Image import fromarray

    pictures = (fromarray(plane.astype(np.float32, "C")) for plane in np.moveaxis(planes, 2, 0))
    small = np.dstack([np.asarray(geometry.resample(one, recipe), np.float64) for one in pictures])
    spare = height - small.shape[0], width - small.shape[1]
    return np.pad(small, [*((n // 2, n - n // 2) for n in spare), (0, 0)])


def _misfit(found: Map, what: str, frames: SourceFrames) -> InputError:
    recipe, shape = frames.snapshot.recipe, found.values.shape
    others = [] if recipe.patches else [s for s in frames.sizes if s and s != recipe.shape[:2]]
    sources = f", and their sources {' or '.join(map(_shown, others[:3]))}" if others else ""
    cure = f"Give the {what} in {'either' if others else 'that'} size."
    if len(shape) == 2 and shape[::-1] in (recipe.shape[:2], *others):
        cure = f"Transpose the {what}."
    return InputError(
        f"Cannot use the {what} of {_shown(shape)}: the store's images are "
        f"{_shown(recipe.shape)}{sources}. {cure}"
    )


def _shown(shape: tuple[int, ...]) -> str:
    """Pictures are named by their width first, and arrays by their height."""
    is_picture = len(shape) == 2 or (len(shape) == 3 and shape[2] <= min(shape[:2]))
    return f"{shape[1]}x{shape[0]} (shape {shape})" if is_picture else f"shape {shape}"
