"""Which axes of an array count images, and which make up a picture."""

import contextlib
import math

from streampca.errors import InputError
from streampca.recipe import MAX_VALUES, Recipe, format_size, parse_selection
from streampca.sources.formats.variables import Axis, Variable, axis
from streampca.sources.parts import Layout
from streampca.sources.parts import Wanted as Wanted

Shape = tuple[int, ...]
_LEAST_PHOTO_SIDE = 32
_MOST_COLORS = 4
MOST_CHANNELS = 16
_STACKING_NAMES = ("z", "page", "series")  # With those of `axis`, never a side of the picture.


class NotImagesError(InputError):
    """An array is sound but holds something else, such as labels."""


class _MisfitError(InputError):
    """`--axes` or `--select` was meant for another kind of array."""


def layout_of(
    variable: Variable, wanted: Wanted, *, is_picked: bool = False, keeps_sides: bool = False
) -> Layout:
    """How to read the array. `is_picked` says that a query names one of its rows.

    `keeps_sides` is for picture files, whose rows and columns `--axes` cannot put elsewhere.
    """
    shape, dtype = tuple(variable.values.shape), variable.values.dtype
    if dtype.kind not in "buif":
        raise NotImagesError(f"it holds {dtype.name} values, and images need real numbers")
    recipe = wanted.recipe
    forms = (recipe.shape, (recipe.n_values,)) if recipe else ()
    is_ready = shape in forms or shape[1:] in forms  # It may be the store's own images.
    # Such an array needs no options, but a choice among its images holds if it has that axis.
    leading = variable.axes[0].name if variable.axes and shape not in forms else None
    among = tuple(text for text in wanted.select or () if parse_selection(text)[0] == leading)
    plain = wanted._replace(axes=None, select=among)
    if not wanted.is_query:
        try:
            if keeps_sides and _moves_sides(variable, wanted):
                own = "".join(one.letter for one in variable.axes)
                raise _MisfitError(
                    f"--axes {wanted.axes} would take its picture from the wrong axes, as it has "
                    f"{_shown(variable)}. Give the letters in that order, such as "
                    f"{own.replace('c', 'n')}"
                )
            return _layout(variable, wanted)
        except _MisfitError:
            if not is_ready:
                raise
        return _layout(variable, plain)
    if len(wanted.axes or "") != len(shape) or (keeps_sides and _moves_sides(variable, wanted)):
        wanted = wanted._replace(axes=None)
    if is_picked:
        return _layout(variable, wanted)
    if not is_ready:
        return _layout(variable, wanted, may_be_cropped=True)
    with contextlib.suppress(InputError):
        layout = _layout(variable, wanted)
        # A source may happen to have the size to which its crop was resized.
        if layout.picture in forms or (recipe and layout.picture[1::-1] == recipe.cropped_size):
            return layout
    return _layout(variable, plain)


def _moves_sides(variable: Variable, wanted: Wanted) -> bool:
    if not wanted.axes or len(wanted.axes) != len(variable.axes):
        return False
    pairs = zip(wanted.axes, variable.axes, strict=True)
    return any(letter in "yx" and own.letter not in "yx" for letter, own in pairs)


def _layout(variable: Variable, wanted: Wanted, *, may_be_cropped: bool = False) -> Layout:
    shape = tuple(variable.values.shape)
    axes = variable.axes or (Axis(),) * len(shape)
    selection = wanted.selection
    if variable.level is not None:
        level = selection.pop("level", variable.level)
        if level != variable.level and not wanted.is_query:
            raise InputError(f"it is level {variable.level}, and --select asks for another")
    names = [one.name for one in axes]
    picks = {names.index(name): selection.pop(name) for name in names if name in selection}
    if wanted.axes and len(wanted.axes) == len(shape):
        letters, is_guessed = wanted.axes, False
    elif wanted.axes and len(shape) > 1:
        raise _MisfitError(
            f"--axes {wanted.axes} is for {len(wanted.axes)} axes, and it has {_shown(variable)}"
        )
    else:
        dropped = {place for place, pick in picks.items() if isinstance(pick, int)}
        named = _by_names(variable, dropped)
        letters, is_guessed = named or _by_shape(variable, wanted), named is None
    for name, pick in selection.items():
        if len(name) == 1 and letters.count(name) == 1 and letters.index(name) not in picks:
            picks[letters.index(name)] = pick
        elif wanted.is_query:
            _check_without(name, pick, dict(zip(letters, shape, strict=True)), wanted.recipe)
        else:
            known = (own or letter for own, letter in zip(names, letters, strict=True))
            raise _MisfitError(
                f"--select {name} needs one axis of that name, and it has {', '.join(known)}"
            )
    spans = [range(side) for side in shape]
    for place, pick in picks.items():
        if wanted.is_query and letters[place] == "n" and isinstance(pick, slice):
            continue  # A query is answered in full, whichever images the store took.
        if may_be_cropped and _is_cropped(letters[place], shape[place], pick, wanted.recipe):
            continue
        spans[place] = _span(pick, shape[place], names[place] or letters[place])
        if isinstance(pick, int) and letters[place] in "nc":
            letters = f"{letters[:place]}-{letters[place + 1 :]}"
    layout = Layout(shape, letters, tuple(spans), is_guessed)
    if 0 in layout.picture:
        raise _not_images(shape)
    if len(layout.picture) == 1 and layout.picture[0] > MAX_VALUES:
        raise InputError(f"its rows are over the limit of {MAX_VALUES:,} values")
    return layout


def _is_cropped(letter: str, side: int, pick: int | slice, recipe: Recipe | None) -> bool:
    """Whether a query's side is just as long as the range, or as what that left of the sources."""
    if letter not in ("y", "x") or isinstance(pick, int):
        return False
    if recipe and recipe.cropped_size and side == recipe.cropped_size["xy".index(letter)]:
        return True
    return pick.stop is not None and side == pick.stop - pick.start


def _check_without(
    name: str, pick: int | slice, sides: dict[str, int], recipe: Recipe | None
) -> None:
    """Refuse a query that lacks an axis which may have been cropped, before it is resized whole."""
    if recipe is None or recipe.size is None or recipe.keeps_size or recipe.patches:
        return
    letter = axis(name).letter
    if isinstance(pick, int) or letter in "nc" or name in _STACKING_NAMES:
        return
    if not _is_cropped(letter, sides.get(letter, 0), pick, recipe):
        raise InputError(
            f"the store took part of {name} with --select, and it has no axis of that name to "
            f"crop. Name its axes, or crop it and resize it to {format_size(recipe.size)}"
        )


def _span(pick: int | slice, side: int, name: str) -> range:
    span = range(side)[slice(pick, pick + 1) if isinstance(pick, int) else pick]
    if not span:
        raise InputError(f"--select leaves nothing of {name}, which runs from 0 to {side - 1}")
    return span


def _shown(variable: Variable) -> str:
    shape = tuple(variable.values.shape)
    if not any(one.name for one in variable.axes):
        return f"the shape {shape}"
    sides = (f"{one.name or '?'}={n}" for one, n in zip(variable.axes, shape, strict=True))
    return f"the axes ({', '.join(sides)})"


def _not_images(shape: Shape) -> NotImagesError:
    return NotImagesError(
        f"its shape is {shape}, and images need (N, D), (N, H, W) or (N, H, W, C)"
    )


def _by_names(variable: Variable, dropped: set[int]) -> str | None:
    """The letters that the file's names give, or None if they do not say where the picture is."""
    axes, shape = variable.axes, variable.values.shape
    letters = [one.letter for one in axes]
    for place in dropped:
        letters[place] = letters[place].replace("?", "n")
    names = [one.name.lower() for one in axes]
    if "width" in names and "height" in names:  # Alone, a height is one above the ground.
        letters[names.index("height")] = "y"
    unknown = [place for place, letter in enumerate(letters) if letter == "?"]
    if "n" in letters and len(unknown) <= 2 and not {"y", "x"} & set(letters):
        for place, letter in zip(unknown, "yx" if len(unknown) == 2 else "c", strict=False):
            letters[place] = letter
        return "".join(letters) if set(letters) != {"n"} else None
    if letters.count("y") != 1 or letters.count("x") != 1:
        return None
    long = [place for place in unknown if shape[place] > 1]
    counting = [p for p, letter in enumerate(letters) if letter == "n" and p not in dropped]
    # A microscope's one moment is a stack of planes. A climate field's one moment has levels, and
    # its other moments are in other files.
    is_z_stack = [names[p] for p in long] == ["z"] and all(shape[p] == 1 for p in counting)
    if len(long) > 1 or (long and counting and not is_z_stack):
        name, spec = axes[long[-1]].name or "an axis", "".join(letters)
        raise InputError(
            f"it has {_shown(variable)}, where {name} could count images or belong to each one. "
            f"Give --axes {spec.replace('?', 'n')} or {spec.replace('?', 'c')}, "
            f"or take one with --select {name}=0"
        )
    pairs = zip(letters, shape, strict=True)
    return "".join("-" if pair == ("c", 1) else pair[0] for pair in pairs).replace("?", "n")


def _by_shape(variable: Variable, wanted: Wanted) -> str:
    shape, recipe = tuple(variable.values.shape), wanted.recipe
    is_one = _is_one_picture(shape, wanted)
    if len(shape) < 2 and not is_one:
        raise _not_images(shape)
    if variable.convention and not (recipe and shape == recipe.shape):
        # A matrix is more often the landmarks or attributes of the photos beside it.
        error = NotImagesError if len(shape) == 2 else InputError
        raise error(f"it has {_shown(variable)}, and {variable.convention}")
    row = shape if is_one else shape[1:]
    picture = {1: "c", 2: "yx"}.get(len(row)) or _with_channels(row, recipe)
    letters = picture if is_one else f"n{picture}"
    pairs = zip(variable.axes, letters, strict=False)
    if not picture or any(one.letter not in ("?", letter) for one, letter in pairs):
        counted = "n" * (len(shape) - 2) + "yx"
        choices = f"{counted} if the last two are the picture"
        if len(shape) == 2:
            choices = "nc if each row is an image, or yx if it is one picture"
        elif len(shape) == 4:
            choices += ", or nyxc or ncyx for channels that come last or first"
        raise InputError(
            f"it has {_shown(variable)}, which could be read in several ways. Give --axes {choices}"
        )
    return letters


def _is_one_picture(shape: Shape, wanted: Wanted) -> bool:
    """Whether an array is a single image rather than a stack of them."""
    if (recipe := wanted.recipe) is not None:
        if shape in (recipe.shape, (recipe.n_values,)):
            return True
        if recipe.bin and (*(side // recipe.bin for side in shape[:2]), *shape[2:]) == recipe.shape:
            return True
        if shape[1:] in (recipe.shape, recipe.shape[:2], (recipe.n_values,)):
            return shape == (3, *recipe.shape[:2]) and recipe.n_channels == 3
        if recipe.size and (shape[:2] == recipe.shape[:2] and shape[2:] in ((), (1,), (3,), (4,))):
            return True
    if wanted.has_patches and len(shape) == 2:
        return True
    return len(shape) == 3 and shape[2] in (3, 4) and min(shape[:2]) >= _LEAST_PHOTO_SIDE


def _with_channels(row: Shape, recipe: Recipe | None) -> str:
    """The letters of a picture with channels, or none if they could be anywhere."""
    if len(row) != 3:
        return ""
    first, middle, last = row
    if recipe and row == recipe.shape:
        return "yxc"
    if recipe and (middle, last) == recipe.shape[:2] and first == recipe.n_channels:
        return "cyx"
    if recipe and recipe.n_channels > _MOST_COLORS and (first, last).count(recipe.n_channels) == 1:
        return "yxc" if last == recipe.n_channels else "cyx"
    if not math.prod(row) or (last <= MOST_CHANNELS and last < min(first, middle)):
        return "yxc"
    return "cyx" if first <= MOST_CHANNELS and first < min(middle, last) else ""
