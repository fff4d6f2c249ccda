"""The JSON form of results, which `--json`, the service and its schema all take from here."""

import dataclasses
import functools
from typing import Any, ClassVar

_SCALARS = frozenset({type(None), bool, int, float, str})


class Record:
    """A dataclass whose JSON form is its fields, in their order."""

    __slots__ = ()
    python_only: ClassVar[tuple[str, ...]] = ()  # Fields that the JSON form leaves out.
    optional: ClassVar[tuple[str, ...]] = ()  # Fields that it leaves out where None or ().

    def to_json(self) -> dict[str, Any]:
        form = _fields(self)
        for key in self.optional:
            if form[key] in (None, []):
                del form[key]
        return form


@functools.cache
def json_keys(kind: Any) -> tuple[str, ...]:
    """The keys of a dataclass or a named tuple. Any other type has none."""
    if not dataclasses.is_dataclass(kind):
        return getattr(kind, "_fields", ())
    hidden = getattr(kind, "python_only", ())
    return tuple(field.name for field in dataclasses.fields(kind) if field.name not in hidden)


def _fields(record: Any) -> dict[str, Any]:
    form = {}
    for key in json_keys(record.__class__):
        value = getattr(record, key)
        form[key] = value if type(value) in _SCALARS else _plain(value)  # Most need no call.
    return form


def _plain(value: Any) -> Any:
    if json_keys(value.__class__):
        return value.to_json() if isinstance(value, Record) else _fields(value)
    if isinstance(value, list | tuple):
        return [item if type(item) in _SCALARS else _plain(item) for item in value]
    return value.tolist() if hasattr(value, "tolist") else value
