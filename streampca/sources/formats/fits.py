"""FITS images and cubes, through Astropy, which applies BSCALE, BZERO and BLANK."""

from contextlib import ExitStack
from functools import partial
from typing import IO, Any

import numpy as np

from streampca.arrays import Array, spans_of
from streampca.errors import InputError, require
from streampca.sources.formats.layouts import NotImagesError
from streampca.sources.formats.variables import Axis, Entry, Variable

_SKY_AXES = {"x": ("RA--", "GLON", "ELON", "HPLN"), "y": ("DEC-", "GLAT", "ELAT", "HPLT")}


class _Section:
    """An HDU's values, read a part at a time."""

    def __init__(self, hdu: Any) -> None:
        self._hdu, self.shape = hdu, tuple(hdu.shape)
        self.dtype = self[(slice(0, 1),) * len(self.shape)].dtype  # Scaling changes it.
        if hasattr(hdu, "tile_shape"):
            self.chunks = tuple(map(int, hdu.tile_shape))

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Array:
        spans = spans_of(key, self.shape)
        # Astropy reads in one piece only where single places are given as numbers.
        n_single = next((p for p, span in enumerate(spans[:-1]) if len(span) > 1), len(spans) - 1)
        places = tuple(
            span.start if place < n_single else slice(span.start, span.stop)
            for place, span in enumerate(spans)
        )
        try:
            return np.reshape(self._hdu.section[places], [len(span) for span in spans])
        except ValueError:
            raise InputError("the file is truncated") from None


def entries(file: IO[bytes], key: str | None, opened: ExitStack) -> dict[str, Entry]:
    """Each image HDU by its name, or by its number where it has none of its own."""
    if file.read(12)[8:] == b".FIT":
        raise NotImagesError("it is a sports watch's record, not FITS")
    file.seek(0)
    fits = require("astropy.io.fits", "fits", "Reading FITS")
    hdus = opened.enter_context(fits.open(file, memmap=False))
    names = [hdu.name for hdu in hdus]
    found = {}
    for number, hdu in enumerate(hdus):
        if hdu.is_image and hdu.shape and all(hdu.shape) and not isinstance(hdu, fits.GroupsHDU):
            is_named = hdu.name and names.count(hdu.name) == 1 and key != str(number)
            entry = Entry(tuple(hdu.shape), np.dtype(float), partial(_variable, hdu))
            found[hdu.name if is_named else str(number)] = entry
    return found


def _variable(hdu: Any) -> Variable:
    header = hdu.header
    attributes = {"units": header.get("BUNIT", "")}
    blank, zero = header.get("BLANK"), header.get("BZERO", 0)
    values = _Section(hdu)
    if values.dtype.kind in "iu" and blank is not None:  # Astropy leaves those in unsigned data.
        attributes["_FillValue"] = blank + zero
    return Variable(values, _axes(header, values.shape), attributes)


def _axes(header: Any, shape: tuple[int, ...]) -> tuple[Axis, ...]:
    """The picture is the sky where the header has both of its axes, and else axes 1 and 2."""
    types = [str(header.get(f"CTYPE{number + 1}", "")).strip() for number in range(len(shape))]
    sky = {p: x for p, kind in enumerate(types) for x in "xy" if kind.startswith(_SKY_AXES[x])}
    letters = sky if sorted(sky.values()) == ["x", "y"] else {0: "x", 1: "y"}
    names = [kind.partition("-")[0].lower() or f"axis{p + 1}" for p, kind in enumerate(types)]
    axes = [Axis(name, letters.get(p, "?")) for p, name in enumerate(names)]
    # The sky is projected, and a code after the type's first four letters marks another curve.
    for p in (p for p, kind in enumerate(types) if p not in sky and kind[4:5] != "-"):
        axes[p] = _with_linear_coordinate(axes[p], header, p + 1, shape[-1 - p])
    return tuple(axes[::-1])


def _with_linear_coordinate(axis: Axis, header: Any, number: int, size: int) -> Axis:
    """FITS counts axes and pixels from 1."""
    defaults = {"CDELT{0}": 0, "PC{0}_{0}": 1, "CD{0}_{0}": 0, "CRVAL{0}": 0, "CRPIX{0}": 0}
    cards = [header.get(key.format(number), default) for key, default in defaults.items()]
    if not all(isinstance(card, int | float) for card in cards):
        return axis
    delta, factor, product, value, pixel = cards
    step = product or delta * factor
    return axis.with_steps(size, step, header.get(f"CUNIT{number}", ""), value + (1 - pixel) * step)
