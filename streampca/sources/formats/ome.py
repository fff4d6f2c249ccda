"""What an OME-Zarr group's attributes say: the levels of its pyramid, and their axes."""

from collections.abc import Mapping
from typing import Any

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


def axes(attributes: Mapping[str, Any], n_axes: int) -> tuple[Axis, ...]:
    scale = _multiscale(attributes)
    # Before version 0.3 there were always these five, and in 0.3 each was only a name.
    given = [one if isinstance(one, dict) else {"name": one} for one in scale.get("axes", "tczyx")]
    found = tuple(
        Axis(one["name"], _LETTER_OF_TYPE.get(one.get("type", ""), axis(one["name"]).letter))
        for one in given
    )
    return found if len(found) == n_axes else ()
