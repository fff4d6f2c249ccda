"""Chooses a new store's recipe from a sample of its first sources."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.io import failures
from streampca.io.urls import Options
from streampca.ranges import thinned
from streampca.recipe import MAX_VALUES, NO_RESIZE, Recipe, RecipeOptions, format_size, stored_dtype
from streampca.sources.decoding import NO_CHECKS, Checks, Fault, Pictures, Request, error_kind
from streampca.sources.discovery.listing import Listing
from streampca.sources.formats import stacks
from streampca.sources.kinds import OBJECT_KINDS, STACK_KINDS
from streampca.sources.parts import Part
from streampca.sources.preprocess import color, geometry
from streampca.sources.preprocess.binning import sum_dtype
from streampca.sources.reading.reader import decoded
from streampca.sources.units import Levels

N_SAMPLES = 64
MOST_NATIVE_SIDE = 256
DEFAULT_SIDE = 64
_MOST_LISTED = 10**6  # The sample is spread over so many files at most.
PROBE = Recipe((DEFAULT_SIDE, DEFAULT_SIDE, 3), "uint8")


class _Form(NamedTuple):
    shape: tuple[int, ...]  # Of one image.
    dtype: str
    is_array: bool
    values: Callable[[], Array]  # Some of them. An array's are read only if they are asked for.
    is_unnamed_matrix: bool = False
    is_page: bool = False  # Whether it is one of a TIFF's several.
    is_measured: bool = False  # See `Measured`.
    has_planes: bool = False  # Whether its file names channels that lie apart, as no RGBA's do.

    @property
    def n_channels(self) -> int:
        return math.prod(self.shape[2:])


class Inferred(NamedTuple):
    recipe: Recipe
    note: str  # Tells the user the recipe, and the way to change it.
    levels: Levels | None = None  # Where the sample mixes types: those of the type chosen.


def _spread(parts: Iterable[Part]) -> list[Part]:
    """Evenly spaced parts and the last one, from one pass in bounded memory."""
    kept: list[Part] = []
    step, last = 1, []
    for number, part in enumerate(islice(parts, _MOST_LISTED)):
        last = [part]
        if number % step == 0:
            kept.append(part)
            last = []
            if len(kept) > N_SAMPLES:
                kept, step = kept[::2], 2 * step
    return kept + last


def _first_values(part: Part, request: Request, options: Options) -> Array:
    return thinned(next(stacks.pictures(part, request, options)).pixels)


def _forms(part: Part, request: Request, options: Options) -> Iterator[_Form]:
    if part.problem is None and part.kind in (*STACK_KINDS, *OBJECT_KINDS):
        with stacks.open_stack(part, options) as (stack, _, _):
            layout = part.layout
            is_matrix = layout is not None and layout.is_guessed and len(stack.shape) == 2
            has_planes = layout is not None and not layout.is_guessed and layout.letters[-1] != "c"
            values = partial(_first_values, part, request, options)
            yield _Form(
                tuple(stack.shape[1:]),
                stored_dtype(stack.dtype),
                True,
                values,
                is_matrix,
                has_planes=has_planes,
            )
        return
    from streampca.sources.formats.measured import Measured

    faults: list[Fault] = []
    n_found = 0
    for item in decoded(part, request, options):
        if isinstance(item, Pictures):
            sides = item.native[::-1] if item.native else item.pixels.shape[1:3]
            values = partial(np.asarray, thinned(item.pixels))
            shape, is_page = (*sides, *item.pixels.shape[3:]), item.number >= 0
            # A Parquet row has a number too. A page inside one has the row as its member.
            is_page &= bool(item.member) if part.kind == "parquet" else part.kind != "video"
            dtype, is_measured = item.pixels.dtype.name, isinstance(item, Measured)
            yield _Form(shape, dtype, False, values, is_page=is_page, is_measured=is_measured)
            if (n_found := n_found + 1) == request.n_samples:
                return
        elif isinstance(item, Fault) and not faults:
            faults.append(item)
    if not n_found:
        raise faults[0].error(faults[0].reason) if faults else InputError("it holds no images")


def _sample(listing: Listing, checks: Checks) -> list[_Form]:
    forms: list[_Form] = []
    failure = None
    spread = _spread(listing)
    request = Request(PROBE, n_samples=max(2, N_SAMPLES // len(spread)), admit=checks.admit)
    for parts in (spread, listing):  # If the sample is all bad, the first good file decides.
        for part in parts:
            if _is_settled(forms) and part.name.lower().endswith((".jpg", ".jpeg")):
                continue
            try:
                forms.extend(_forms(part, request, listing.options))
            except Exception as error:
                cause = failures.reason(error, part.location).rstrip(".")
                failure = failure or error_kind(error)(f"Cannot read {part.name}: {cause}.")
            if forms and parts is listing:
                break
        if forms:
            return forms
    assert failure is not None
    raise type(failure)(f"{failure}{' No other source is readable.' if len(spread) > 1 else ''}")


def _is_settled(forms: list[_Form]) -> bool:
    """Whether no further JPEG could change the recipe. Large ones are slow to look at."""
    return all(form.dtype == "uint8" and not form.is_array for form in forms) and any(
        form.shape[2:] == (3,) and max(form.shape) > MOST_NATIVE_SIDE for form in forms
    )


def _dtype(forms: list[_Form]) -> str:
    """A type that holds the uint8 and uint16 pictures or all the others, whichever are more."""
    if all(form.is_measured for form in forms):  # Some slices may be rescaled, and others not.
        return np.result_type(*{form.dtype for form in forms}).name
    scaled = [form.dtype for form in forms if form.dtype in ("uint8", "uint16")]
    is_mostly_8_bits = 2 * scaled.count("uint8") > len(scaled)
    if is_mostly_8_bits and (deep := _levels(forms, "uint16")) and deep.is_under_16_bits:
        scaled = ["uint8"] * len(scaled)  # 14-bit data has no known white, so it will be skipped.
    others = [form.dtype for form in forms if form.dtype not in ("uint8", "uint16")]
    return np.result_type(*set(scaled if len(scaled) > len(others) else others)).name


def _channels(forms: list[_Form], asked: RecipeOptions) -> tuple[int, ...]:
    if asked.color:
        return (3,) if asked.color == "rgb" else ()
    counts = Counter(form.shape[2:] for form in forms)
    commonest = counts.most_common(1)[0][0]
    return (3,) if (3,) in counts and commonest in ((), (1,)) else commonest


def _is_measurement(form: _Form) -> bool:
    return form.is_array or form.is_page or form.is_measured or form.dtype != "uint8"


def _binned_sides(sides: tuple[int, ...], factor: int) -> tuple[tuple[int, ...], str]:
    (height, n_rows), (width, n_columns) = (divmod(side, factor) for side in sides)
    size = format_size((sides[1], sides[0]))
    if not (height and width):
        raise InputError(f"--bin {factor} leaves nothing of {size} pictures. Give a smaller one.")
    rest = f", without their last {n_columns} columns and {n_rows} rows" * bool(n_rows + n_columns)
    return (height, width), f", summed from {size}{rest}"


def _stored_dtype(forms: list[_Form], sides: tuple[int, ...], asked: RecipeOptions) -> str:
    """The type of the sums, or floats where rounding would spoil resized measurements."""
    dtype = _dtype(forms)
    if asked.bin:
        return sum_dtype(dtype, asked.bin).name
    is_deep = np.dtype(dtype).kind != "f" and all(form.dtype != "uint8" for form in forms)
    is_resized = not asked.patches and asked.resize != NO_RESIZE
    is_resized &= any(form.shape[:2] != sides for form in forms)
    return "float32" if is_deep and is_resized else dtype


def _sides(forms: list[_Form], asked: RecipeOptions) -> tuple[tuple[int, ...], str]:
    """(H, W), and the reason."""
    if size := asked.patches or asked.size:
        return size[::-1], ""
    sizes = Counter(form.shape[:2] for form in forms)
    if asked.resize == NO_RESIZE or asked.bin:  # Any of another size are skipped.
        sides = sizes.most_common(1)[0][0]
        return _binned_sides(sides, asked.bin) if asked.bin else (sides, "")
    if len(sizes) > 1:
        return (DEFAULT_SIDE, DEFAULT_SIDE), ", as their sizes differ"
    (sides,) = sizes
    if max(sides) <= MOST_NATIVE_SIDE or all(map(_is_measurement, forms)):
        return sides, ", their own size"
    return (DEFAULT_SIDE, DEFAULT_SIDE), f", down from {format_size((sides[1], sides[0]))}"


def _flat_recipe(form: _Form, dtype: str, asked: RecipeOptions) -> Recipe:
    """Flat rows stay flat, unless --size says how to fold them."""
    if asked.bin:
        raise InputError("The array's rows are flat, so they cannot be binned. Drop --bin.")
    if asked.size is None and asked.color is None:
        return Recipe(form.shape, dtype, asked.resize or "stretch")
    for name, channels in (("gray", ()), ("rgb", (3,))):
        shape = (*(asked.size or (0, 0))[::-1], *channels)
        if math.prod(shape) == form.shape[0] and asked.color in (None, name):
            return Recipe(shape, dtype, asked.resize or "stretch")
    raise InputError(
        f"The array's rows are flat, with {form.shape[0]} values, so they cannot be resized or "
        "recoloured. Give the --size that they already have, or drop --size and --color."
    )


def _levels(forms: list[_Form], dtype: str) -> Levels | None:
    """The values of the sample's `dtype` images. A first ingest judges other types by them."""
    if all(form.dtype == dtype for form in forms):
        return None
    values = []
    for form in (form for form in forms if form.dtype == dtype):
        try:
            values.append(form.values())
        except Exception as error:  # The ingest will list the file. Only an outage is raised.
            failures.reason(error)
    return Levels.of(values, dtype)


def _check_arrays(forms: list[_Form], asked: RecipeOptions) -> None:
    if len(forms) > 1 and not asked.axes and all(form.is_unnamed_matrix for form in forms):
        raise InputError(
            "The sources are arrays of two axes. Give --axes yx if each is one picture, or "
            "--axes nc if each of their rows is an image."
        )


def _check_form(form: _Form, recipe: Recipe) -> None:
    """Raises InputError where the recipe cannot take an image of that form."""
    if len(form.shape) < 2:
        return
    if form.has_planes and form.n_channels == 4:
        Request(recipe=recipe).check_bands(form.n_channels)
    color.in_color(np.zeros((1, 1, 1, form.n_channels), form.dtype), recipe, None)
    if recipe.patches:
        geometry.check_holds_a_tile(form.shape, recipe)


def _check_any_fits(listing: Listing, forms: list[_Form], recipe: Recipe, checks: Checks) -> None:
    """Refuse a --color or --patches under which the new store would skip every image."""
    has_channels = any(form.n_channels == recipe.n_channels for form in forms)
    if has_channels and not recipe.patches:
        return
    # Only a decoder knows whether channels are colours, and it says so once it has the recipe.
    request = Request(PROBE, n_samples=N_SAMPLES, admit=checks.admit, recipe=recipe)
    cause = None
    for part in listing:
        try:
            for form in _forms(part, request, listing.options):
                try:
                    _check_form(form, recipe)
                    return
                except InputError as error:
                    cause = cause or f"{part.name}: {error}"
        except Exception as error:
            reason = failures.reason(error, part.location).rstrip(".")
            cause = cause or f"{part.name}: {reason}"
    hint = "" if has_channels else " Drop --color, or take one channel with --select c=0."
    raise InputError(
        f"No store was made, as one of {recipe.describe()} images would skip every source, such "
        f"as {cause}.{hint}"
    )


def infer_recipe(listing: Listing, asked: RecipeOptions, checks: Checks = NO_CHECKS) -> Inferred:
    if asked.stride and not asked.patches:
        raise InputError("--stride is the step between patches. Give --patches too.")
    listing.asked = asked
    forms = _sample(listing, checks)
    _check_arrays(forms, asked)
    dtype = _dtype(forms)
    shaped = [form for form in forms if len(form.shape) > 1]
    if not shaped:
        recipe = replace(_flat_recipe(forms[0], dtype, asked), axes=asked.axes, select=asked.select)
        hint = "" if recipe.size else " If they are pictures, --size WxH gives them their shape."
        return Inferred(recipe, f"Storing {recipe.describe()} rows.{hint}", _levels(forms, dtype))
    sides, why = _sides(shaped, asked)
    shape = (*sides, *_channels(shaped, asked))
    # Stretched to the size of a crop, a query that lacks the cropped axes would match wrongly.
    sizes = {(form.shape[1], form.shape[0]) for form in shaped}
    may_crop = any(":" in text for text in asked.select or ()) and not asked.patches
    cropped_size = sizes.pop() if may_crop and len(sizes) == 1 else None
    is_kept = cropped_size == sides[::-1] and not asked.size
    recipe = Recipe(
        shape,
        _stored_dtype(shaped, sides, asked),
        asked.resize or (NO_RESIZE if is_kept else "stretch"),
        asked.patches,
        asked.stride,
        axes=asked.axes,
        select=asked.select,
        bin=asked.bin,
        cropped_size=cropped_size,
    )
    if recipe.n_values > MAX_VALUES:
        raise InputError(
            f"{recipe.describe()} images are over the limit of {MAX_VALUES:,} values. "
            "Give a smaller --size, or --patches."
        )
    if asked.color or asked.patches:
        _check_any_fits(listing, shaped, recipe, checks)
    free = [*(["--size"] if why and not asked.bin else []), *([] if asked.color else ["--color"])]
    hint = f" To change that, give {' or '.join(free)} for a new store." if free else ""
    what = "patches" if asked.patches else "images"
    note = f"Storing {what} as {recipe.describe()}{why}.{hint}"
    return Inferred(recipe, note, None if asked.bin else _levels(forms, dtype))
