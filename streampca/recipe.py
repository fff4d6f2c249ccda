"""How any picture becomes one row of a store, and what a user asked for."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any

import numpy as np

from streampca.errors import InputError, check_choice, checked_count

COLORS = ("gray", "rgb")
RESIZES = ("stretch", "crop", "pad")
MAX_VALUES = 2**26  # in one stored image

Size = tuple[int, int]  # width, height


def parse_size(text: str) -> Size:
    """(width, height) from "64x48", or from "64" for a square."""
    found = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX\u00d7]\s*(\d{1,9})\s*)?", text)
    if not found:
        raise InputError(f"{text!r} is not a size. Give width x height, such as 64x48.")
    return _checked_size((int(found[1]), int(found[2] or found[1])), "A size")


def format_size(size: Size) -> str:
    return f"{size[0]}x{size[1]}"


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def _checked_size(size: Any, option: str) -> Size:
    if isinstance(size, str):
        return parse_size(size)
    pair = tuple(size) if isinstance(size, tuple | list) or np.ndim(size) == 1 else (size, size)
    if len(pair) != 2 or not all(map(_is_count, pair)):
        raise InputError(f"{option} needs a whole width and height of at least 1, not {size!r}.")
    width, height = int(pair[0]), int(pair[1])
    if width * height * 3 > MAX_VALUES:
        raise InputError(
            f"{width}x{height} is over the limit of {MAX_VALUES // 3:,} pixels for a stored "
            "image. Choose a smaller size."
        )
    return width, height


def stored_dtype(dtype: Any) -> str:
    """The name of the native type in which values of `dtype` are stored."""
    name = np.dtype(dtype).name
    return {"bool": "uint8", "float16": "float32", "float128": "float64"}.get(name, name)


@dataclass(frozen=True)
class RecipeOptions:
    """The options that shape a recipe. None leaves the choice to the store or the source."""

    size: Size | None = None
    color: str | None = None
    resize: str | None = None
    patches: Size | None = None
    stride: int | None = None

    def __post_init__(self) -> None:
        for field in ("size", "patches"):
            if (value := getattr(self, field)) is not None:
                object.__setattr__(self, field, _checked_size(value, f"--{field}"))
        for field, choices in (("color", COLORS), ("resize", RESIZES)):
            if (value := getattr(self, field)) is not None:
                check_choice(f"--{field}", value, choices)
        if self.stride is not None:
            object.__setattr__(self, "stride", checked_count("--stride", self.stride))
        if self.size and self.patches and self.size != self.patches:
            raise InputError("--patches sets the size of the stored images. Drop --size.")


@dataclass(frozen=True)
class Recipe:
    """The form of every image in one store.

    `shape` is (H, W), (H, W, C) or (D,). With `patches` (width, height), each picture is cut into
    tiles every `stride` pixels, or side by side where `stride` is None.
    """

    shape: tuple[int, ...]
    dtype: str
    resize: str = "stretch"
    patches: Size | None = None
    stride: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(int(side) for side in self.shape))
        object.__setattr__(self, "dtype", stored_dtype(self.dtype))

    @property
    def n_values(self) -> int:
        return math.prod(self.shape)

    @property
    def row_bytes(self) -> int:
        return self.n_values * np.dtype(self.dtype).itemsize

    @property
    def size(self) -> Size | None:
        """(width, height), or None for flat rows."""
        return (self.shape[1], self.shape[0]) if len(self.shape) > 1 else None

    @property
    def n_channels(self) -> int:
        return self.shape[2] if len(self.shape) == 3 else 1

    @property
    def color(self) -> str:
        return {1: "gray", 3: "rgb"}.get(self.n_channels, f"{self.n_channels}-channel")

    @property
    def steps(self) -> Size | None:
        """The distance between patches, across and down."""
        return (self.stride, self.stride) if self.patches and self.stride else self.patches

    def describe(self) -> str:
        """Such as "92x112 gray uint8"."""
        if self.size is None:
            return f"{self.n_values}-value {self.dtype}"
        return f"{format_size(self.size)} {self.color} {self.dtype}"

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Recipe":
        patches = tuple(data["patches"]) if data.get("patches") else None
        resize = data.get("resize", "stretch")
        return cls(tuple(data["shape"]), data["dtype"], resize, patches, data.get("stride"))

    def _traits(self) -> dict[str, str]:
        steps = self.steps or (0, 0)
        return {
            "size": format_size(self.size) if self.size else f"{self.n_values}-value",
            "color": self.color,
            "dtype": self.dtype,
            "resize": self.resize,
            "patches": format_size(self.patches) if self.patches else "none",
            "stride": format_size(steps) if steps[0] != steps[1] else str(steps[0] or "none"),
        }

    def differences(self, other: "Recipe") -> list[str]:
        """Phrases such as "size 92x112 against 64x64". Empty where the two give the same rows."""
        ours, theirs = self._traits(), other._traits()
        found = [f"{k} {ours[k]} against {theirs[k]}" for k in ours if ours[k] != theirs[k]]
        if not found and self.shape != other.shape:
            return [f"shape {self.shape} against {other.shape}"]
        return found

    def check(self, options: RecipeOptions, store_name: str) -> None:
        """Refuse options that contradict this recipe, which is that of the store `store_name`."""
        for option, held in self._traits().items():
            given = getattr(options, option, None)
            asked = format_size(given) if isinstance(given, tuple) else str(given)
            if given is None or asked == held:
                continue
            if option in ("size", "color"):
                state = f"holds {held} images"
            else:
                state = f"was made {'without' if held == 'none' else 'with'} --{option}"
                state += "" if held == "none" else f" {held}"
            raise InputError(
                f"{store_name} {state}, but --{option} asks for {asked}. "
                f"Drop --{option}, or use a new store."
            )
