"""The JSON form of results, which `--json`, the service and its schema all take from here."""

import dataclasses
import functools
from typing import Any, ClassVar


class Record:
    """A dataclass whose JSON form is its fields, in their order."""

    python_only: ClassVar[tuple[str, ...]] = ()  # Fields that the JSON form leaves out.
    optional: ClassVar[tuple[str, ...]] = ()  # Fields that it leaves out where None or ().

    def to_json(self) -> dict[str, Any]:
        form = _fields(self)
        return {k: v for k, v in form.items() if k not in self.optional or v not in (None, [])}


@functools.cache
def json_keys(kind: Any) -> tuple[str, ...]:
    """The keys of a dataclass or a named tuple. Any other type has none."""
    if not dataclasses.is_dataclass(kind):
        return getattr(kind, "_fields", ())
    hidden = getattr(kind, "python_only", ())
    return tuple(field.name for field in dataclasses.fields(kind) if field.name not in hidden)


def _fields(value: Any) -> dict[str, Any]:
    return {key: _plain(getattr(value, key)) for key in json_keys(value.__class__)}


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, (str, int, float, dict)):
        return value
    if json_keys(value.__class__):
        return value.to_json() if isinstance(value, Record) else _fields(value)
    return value.tolist() if hasattr(value, "tolist") else [_plain(item) for item in value]
