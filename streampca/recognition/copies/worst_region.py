"""Compares two 8-bit pictures by the region where they differ most.

The figures are calibrated on the tuning set of benchmarks/copies.py.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from streampca.arrays import Array
from streampca.recognition.copies import tones
from streampca.recognition.copies.captions import caption
from streampca.recognition.copies.colors import colors_agree
from streampca.recognition.copies.differences import Tolerance, differences, dilated, shapes_agree
from streampca.recognition.copies.grounds import inside_border, is_page
from streampca.recognition.copies.overlay import LEAST_SIDE, overlay, refined, stretch
from streampca.recognition.copies.registration import WHOLE, area, intersection, relative, within

_PHOTOGRAPH, _PAGE = Tolerance(16, 0.25), Tolerance(12, 0.14)
_LEGIBLE = 0.6  # A page with a smaller share of the other's pixels must agree more closely.
_LEAST_AGREEING = 24  # Blocks.
_RETONED = 2.5  # Grey levels. Resizing and compression alone move the tones by less.
_THUMBNAIL = 64  # Pixels.
_LEAST_OVERLAP = 0.6  # Of each picture's area.
_SLACK = 0.015  # The share of a side by which an alignment may be off.
_INSET = np.array([0.02, 0.02, 0.98, 0.98])  # What is left of a border or a cut caption is outside.
_MIDDLE = np.array([0.2, 0.2, 0.8, 0.8])  # No caption reaches in here.


Lacks = tuple[bool, bool]  # Whether each of two copies lacks something that the other shows.


class Agreement(NamedTuple):
    lacks: Lacks  # Its edges, or what a caption hides.
    captioned: int | None  # The one that has a caption which the other has not.
    is_retoned: bool  # Whether their brightness or contrast differs.


class _Side(NamedTuple):
    picture: Image.Image
    grey: Image.Image
    content: Array  # The box inside any border.

    @classmethod
    def of(cls, picture: Image.Image) -> "_Side":
        grey = picture if picture.mode == "L" else picture.convert("L")
        return cls(picture, grey, inside_border(np.asarray(grey)))

    def shows_page(self, box: Array) -> bool:
        edges = within(box, self.content) * np.tile(self.grey.size, 2)
        return is_page(np.asarray(self.grey.crop(tuple(edges))))


def compared(coarser: Image.Image, finer: Image.Image, window: Array) -> Agreement | None:
    """Of two L or RGB pictures, given roughly the window of the coarser in the finer.

    None unless they are the same picture.
    """
    if min(*coarser.size, *finer.size) < LEAST_SIDE:
        return None
    fixed, moving = _Side.of(coarser), _Side.of(finer)
    # A caption can make a photograph look like a page, and shrinking can blur a page's strokes.
    has_text = moving.shows_page(WHOLE) and (moving.shows_page(_MIDDLE) or fixed.shows_page(WHOLE))
    tries = (_agreement(fixed, moving, one, has_text) for one in _windows(fixed, moving, window))
    return next(filter(None, tries), None)


def is_document(picture: Image.Image) -> bool:
    """Whether `compared` is sure to hold it to the closer agreement of pages."""
    side = _Side.of(picture)
    return side.shows_page(WHOLE) and side.shows_page(_MIDDLE)


def _windows(fixed: _Side, moving: _Side, rough: Array) -> Iterator[Array]:
    """The ways in which one may lie over the other, the likeliest first."""
    uncropped = within(relative(WHOLE, fixed.content), moving.content)
    seems_whole = np.abs(rough - WHOLE).max() < _SLACK
    if seems_whole:
        yield WHOLE
    # A data set's thumbnails were all stretched to one size, each from its own crop.
    are_thumbnails = fixed.grey.size == moving.grey.size and max(fixed.grey.size) <= _THUMBNAIL
    starts = [rough] if np.abs(rough - uncropped).max() < _SLACK else [rough, uncropped]
    for start in starts:
        common = intersection(fixed.content, relative(moving.content, start))
        window = refined(fixed.grey, moving.grey, start, common)
        was_tried = seems_whole and np.abs(window - WHOLE).max() * max(fixed.grey.size) < 0.2
        # Free to stretch as well as to crop, a simple picture could be fitted to a different one.
        keeps_shape = abs(stretch(fixed.grey, moving.grey, window) - 1) < _SLACK
        if not was_tried and (keeps_shape or are_thumbnails):
            yield window
    if not seems_whole:
        yield WHOLE


def _agreement(fixed: _Side, moving: _Side, window: Array, has_text: bool) -> Agreement | None:
    contents = fixed.content, relative(moving.content, window)
    common, size = intersection(*contents), fixed.grey.size
    if area(common) < _LEAST_OVERLAP * max(map(area, contents)):
        return None
    # Where each shows something that the other does not, the camera has moved. A page is held to
    # more: nothing may be cut off, and its margins are compared too.
    fits = _lies_in(contents[0], relative(WHOLE, window), size), _lies_in(contents[1], WHOLE, size)
    if not (all(fits) if has_text else any(fits)):
        return None
    box = WHOLE if has_text else within(_INSET, common)
    laid = overlay(fixed.picture, moving.picture, window, box)
    matched = laid and tones.matched((laid.fixed, laid.moved), may_clip=not has_text)
    if not matched:
        return None
    pictures = matched.pictures
    ours, theirs = (np.asarray(one.convert("L")) for one in pictures)
    # Small print fades in proportion to the pixels that are left of it.
    fading = min(1, np.prod(size) / (area(window) * np.prod(moving.grey.size)) / _LEGIBLE)
    most = Tolerance(_PAGE.level * fading, _PAGE.share * fading) if has_text else _PHOTOGRAPH
    # Brightening clips small highlights, and by other amounts before resizing than after.
    found = differences(ours, theirs, most, clipped=max(0, 1 - 1 / matched.gain))
    if found.n_agreeing < _LEAST_AGREEING:
        return None
    is_captioned, lacks = np.zeros(ours.shape, bool), [not fits[1], not fits[0]]
    added = None
    if found.is_changed.any():
        if has_text or (added := caption(ours, theirs, found.is_changed)) is None:
            return None
        is_captioned[added.strip] = lacks[added.side] = True
        is_near = dilated(dilated(is_captioned))
        rest = np.ix_(~is_near.all(axis=1), ~is_near.all(axis=0))
        ours, theirs = ours[rest], theirs[rest]
    agree = shapes_agree(ours, theirs) and colors_agree(*pictures, is_captioned)
    if not agree:
        return None
    return Agreement((lacks[0], lacks[1]), added.side if added else None, matched.shift > _RETONED)


def _lies_in(inner: Array, outer: Array, size: tuple[int, int]) -> bool:
    slack = _SLACK + 1 / np.tile(size, 2)
    return bool(((inner - outer) * [1, 1, -1, -1] >= -slack).all())
