"""What an OME-Zarr group's attributes say: the levels of its pyramid, and their axes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.sources.formats.variables import Axis, axis

_LETTER_OF_TYPE = {"time": "n", "channel": "c"}


def _multiscale(attributes: Mapping[str, Any]) -> Any:
    """From version 0.5, it lies under "ome"."""
    found = attributes.get("ome", attributes)
    scales = found.get("multiscales") if isinstance(found, Mapping) else None
    return scales[0] if isinstance(scales, list) and scales else {}


def levels(attributes: Mapping[str, Any]) -> list[str]:
    """The paths of the levels, from the largest. There are none in any other group."""
    return [dataset["path"] for dataset in _multiscale(attributes).get("datasets", ())]


def level(paths: list[str], number: object) -> str:
    if not isinstance(number, int) or number >= len(paths):
        raise InputError(f"--select level needs one of its levels, 0 to {len(paths) - 1}")
    if paths[number].startswith("/") or ".." in paths[number].split("/"):
        raise InputError(f"its level {number} is at {paths[number]}, which is outside it")
    return paths[number]


def axes(attributes: Mapping[str, Any], shape: tuple[int, ...], level: int) -> tuple[Axis, ...]:
    multiscale = _multiscale(attributes)
    # Before version 0.3 there were always these five, and in 0.3 each was only a name.
    named = multiscale.get("axes", "tczyx")
    given = [one if isinstance(one, dict) else {"name": one} for one in named]
    if len(given) != len(shape):
        return ()
    steps, firsts = _placement(multiscale, level, len(shape))
    found = []
    for one, size, step, first in zip(given, shape, steps, firsts, strict=True):
        letter = _LETTER_OF_TYPE.get(one.get("type", ""), axis(one["name"]).letter)
        own = Axis(one["name"], letter)
        found.append(own.with_steps(size, step, one["unit"], first) if "unit" in one else own)
    return tuple(found)


def _placement(multiscale: Any, level: int, n_axes: int) -> tuple[Array, Array]:
    """Each axis's step and first place: the level's own transformations, and then the group's."""
    steps, firsts = np.ones(n_axes), np.zeros(n_axes)
    for owner in (multiscale["datasets"][level], multiscale):
        for change in owner.get("coordinateTransformations") or ():
            if len(scale := change.get("scale", ())) == n_axes:
                steps, firsts = steps * scale, firsts * scale
            if len(translation := change.get("translation", ())) == n_axes:
                firsts = firsts + translation
    return steps, firsts
