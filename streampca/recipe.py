"""How any picture becomes one row of a store, and what a user asked for."""

import math
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from streampca.embedding import Embedding
from streampca.errors import InputError, check_choice, checked_count
from streampca.unit_names import are_compatible

COLORS = ("gray", "rgb")
RESIZES = ("stretch", "crop", "pad")
NO_RESIZE = "none"  # What `--size native` asks for.
MAX_VALUES = 2**26  # in one stored image
DECODER_VERSION = 2  # Raised whenever a file that could be read comes to give other values.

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


def checked_axes(axes: Any) -> str:
    """One of n, y, x and c for each axis: one y and one x, or neither and some c."""
    if isinstance(axes, str) and re.fullmatch("[nyxc]+", letters := axes.lower()):
        n_sides = letters.count("y"), letters.count("x")
        if n_sides == (1, 1) or (n_sides == (0, 0) and "c" in letters):
            return letters
    raise InputError(
        "--axes needs a letter for each axis: n counts images, one y and one x are the picture, "
        f"and c stays in the image. Give, say, nnyx, yxn or nc, not {axes!r}."
    )


def parse_selection(text: str) -> tuple[str, int | slice]:
    """An axis's name and what is taken of it, from "c=1" or "z=0:5"."""
    found = re.fullmatch(r"\s*([^=]*[^=\s])\s*=\s*(?:(\d+)|(\d*):(\d*))\s*", text)
    if not found or (found[4] and int(found[4]) <= int(found[3] or 0)):
        raise InputError(f"--select needs AXIS=I or AXIS=I:J, such as c=1 or z=0:5, not {text!r}.")
    name, place, start, stop = found.groups()
    return name, int(place) if place else slice(int(start or 0), int(stop) if stop else None)


def selection_of(select: tuple[str, ...] | None) -> dict[str, int | slice]:
    """What is taken of each axis, by its name."""
    return dict(map(parse_selection, select or ()))


def _spelt(name: object, pick: object) -> str:
    if isinstance(pick, slice | range) and pick.step in (None, 1):
        pick = f"{pick.start or 0}:{'' if pick.stop is None else pick.stop}"
    return f"{name}={pick}"


def _checked_select(select: Any) -> tuple[str, ...] | None:
    """One spelling, from a text, several texts, or a mapping to numbers and slices."""
    if isinstance(select, Mapping):
        select = [_spelt(*pair) for pair in select.items()]
    texts = select if isinstance(select, list | tuple) else [select]
    picks = [parse_selection(one) for text in texts for one in str(text).split(",")]
    if len(dict(picks)) < len(picks):
        raise InputError("--select names an axis twice. Give each axis once.")
    return tuple(sorted(_spelt(*pair) for pair in picks)) or None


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
    axes: str | None = None
    select: tuple[str, ...] | None = None
    bin: int | None = None

    def __post_init__(self) -> None:
        is_native = isinstance(self.size, str) and self.size == "native"
        if self.bin is not None:
            object.__setattr__(self, "bin", checked_count("--bin", self.bin))
        if (is_native or self.bin) and (self.resize or self.patches is not None):
            option = "--bin" if self.bin else "--size native"
            raise InputError(f"{option} cannot go with --resize or --patches. Drop one of them.")
        if is_native:
            object.__setattr__(self, "size", None)
        if self.bin and self.size is not None:
            raise InputError("--bin sets the size of the stored images. Drop --size.")
        for name in ("size", "patches"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, _checked_size(value, f"--{name}"))
        for name, choices in (("color", COLORS), ("resize", RESIZES)):
            if (value := getattr(self, name)) is not None:
                check_choice(f"--{name}", value, choices)
        if is_native and not self.bin:
            object.__setattr__(self, "resize", NO_RESIZE)
        if self.stride is not None:
            object.__setattr__(self, "stride", checked_count("--stride", self.stride))
        if self.axes is not None:
            object.__setattr__(self, "axes", checked_axes(self.axes))
        if self.select is not None:
            object.__setattr__(self, "select", _checked_select(self.select))
        if self.size and self.patches and self.size != self.patches:
            raise InputError("--patches sets the size of the stored images. Drop --size.")


@dataclass(frozen=True)
class Recipe:
    """The form of every image in one store.

    `shape` is (H, W), (H, W, C) or (D,). With `patches` (width, height), each picture is cut into
    tiles every `stride` pixels, or side by side where `stride` is None. `axes` and `select` say how
    arrays are read. With `bin`, each pixel is the sum of `bin` x `bin`. With an `embedding`, each
    image also has a network's vector, which takes the place of its pixels in the model.
    """

    shape: tuple[int, ...]
    dtype: str
    resize: str = "stretch"
    patches: Size | None = None
    stride: int | None = None
    axes: str | None = None
    select: tuple[str, ...] | None = None
    bin: int | None = None
    decoder_version: int = DECODER_VERSION  # That of the streampca which made the store.
    # What the ranges of `select` left of the first sources, if that was one size. It tells a query
    # that is cropped already from one that is whole.
    cropped_size: Size | None = field(default=None, compare=False)
    embedding: Embedding | None = None
    units: str = field(default="", compare=False)  # Of the values, once a source has named any.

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
    def keeps_size(self) -> bool:
        """Whether a picture of another size is refused, and not resized."""
        return self.resize == NO_RESIZE or self.bin is not None

    @property
    def steps(self) -> Size | None:
        """The distance between patches, across and down."""
        return (self.stride, self.stride) if self.patches and self.stride else self.patches

    @property
    def for_scenes(self) -> "Recipe":
        """As under patches, an array of two axes is a picture. No range crops it."""
        select = tuple(text for text in self.select or () if ":" not in text)
        return replace(self, patches=self.size, select=select)

    @property
    def raw_form(self) -> "Recipe":
        """The form of an image's raw vector: its embedding if it has one, or else its pixels."""
        return Recipe((self.embedding.n_values,), "float32") if self.embedding else self

    @property
    def without_embedding(self) -> "Recipe":
        return replace(self, embedding=None) if self.embedding else self

    def check_reconstructs(self) -> None:
        if self.embedding:
            raise InputError(
                f"The model is of embeddings from {self.embedding.model}, and no picture can be "
                "made from those. For reconstructions, index the images into a store without "
                "--embed."
            )

    def describe(self) -> str:
        """Such as "92x112 gray uint8"."""
        if self.size is None:
            return f"{self.n_values}-value {self.dtype}"
        return f"{format_size(self.size)} {self.color} {self.dtype}"

    def to_json(self) -> dict[str, Any]:
        optional = ("cropped_size", "embedding", "units")
        return {key: value for key, value in asdict(self).items() if value or key not in optional}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Recipe":
        lists = ("patches", "select", "cropped_size")
        tuples = {key: tuple(data[key]) if data.get(key) else None for key in lists}
        embedding = data.get("embedding") and Embedding.from_json(data["embedding"])
        return cls(**{"decoder_version": 1, **data, **tuples, "embedding": embedding})

    def _traits(self) -> dict[str, str]:
        steps = self.steps or (0, 0)
        return {
            "size": format_size(self.size) if self.size else f"{self.n_values}-value",
            "color": self.color,
            "dtype": self.dtype,
            "resize": self.resize,
            "patches": format_size(self.patches) if self.patches else "none",
            "stride": format_size(steps) if steps[0] != steps[1] else str(steps[0] or "none"),
            "bin": str(self.bin or "none"),
            "axes": self.axes or "none",
            "select": ",".join(self.select or ["none"]),
        }

    def differences(self, other: "Recipe") -> list[str]:
        """Phrases such as "size 92x112 against 64x64". Empty where the two give the same rows."""
        ours, theirs = self._traits(), other._traits()
        found = [f"{k} {ours[k]} against {theirs[k]}" for k in ours if ours[k] != theirs[k]]
        if not found and self.shape != other.shape:
            found.append(f"shape {self.shape} against {other.shape}")
        if not are_compatible(self.units, other.units):
            found.append(f"units {self.units} against {other.units}")
        first, second = self.embedding, other.embedding
        if not (first.is_same(second) if first and second else first is second):
            names = (one.describe() if one else "none" for one in (first, second))
            found.append("embeddings from {} against {}".format(*names))
        return found

    def check(self, options: RecipeOptions, store_name: str) -> None:
        """Refuse options that contradict this recipe, which is that of the store `store_name`."""
        for option, held in self._traits().items():
            given = getattr(options, option, None)
            asked = str(given)
            if isinstance(given, tuple):
                asked = ",".join(given) if option == "select" else format_size(given)
            if given is None or asked == held:
                continue
            if option == "resize" and NO_RESIZE in (asked, held):
                state = "with" if held == NO_RESIZE else "without"
                cure = "--resize" if held == NO_RESIZE else "--size"
                raise InputError(
                    f"{store_name} was made {state} --size native. Drop {cure}, or use a new store."
                )
            if option in ("size", "color"):
                state = f"holds {held} images"
            else:
                state = f"was made {'without' if held == 'none' else 'with'} --{option}"
                state += "" if held == "none" else f" {held}"
            raise InputError(
                f"{store_name} {state}, but --{option} asks for {asked}. "
                f"Drop --{option}, or use a new store."
            )
