"""What an OME-Zarr group's attributes say: the levels of its pyramid, and their axes."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from streampca.errors import InputError
from streampca.sources.formats.variables import Axis, Coordinate, axis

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
    found = []
    for number, (one, size) in enumerate(zip(given, shape, strict=True)):
        letter = _LETTER_OF_TYPE.get(one.get("type", ""), axis(one["name"]).letter)
        read = partial(_coordinate, multiscale, level, number, size, one.get("unit"))
        found.append(Axis(one["name"], letter, read if "unit" in one else None))
    return tuple(found)


def _coordinate(
    multiscale: Any, level: int, number: int, size: int, unit: Any
) -> Coordinate | None:
    """The places on one axis, by the level's own transformations and then the group's."""
    values = np.arange(size, dtype=np.float64)
    for owner in (multiscale["datasets"][level], multiscale):
        for change in owner.get("coordinateTransformations") or ():
            if "scale" in change:
                if not (scale := float(change["scale"][number])):
                    return None
                values *= scale
            if "translation" in change:
                values += float(change["translation"][number])
    return Coordinate(values, {"units": unit})
