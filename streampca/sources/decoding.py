"""What decoders are asked for, and what they give back."""

import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from streampca.arrays import Array
from streampca.embedding import Embedding
from streampca.errors import BudgetError, InputError, StreamPCAError
from streampca.grids import Grid
from streampca.io.failures import is_transient, reason
from streampca.recipe import DECODER_VERSION, Recipe, Size
from streampca.sources.changes import UNCHANGED, Change
from streampca.sources.parts import Wanted
from streampca.sources.units import StoredLevels
from streampca.unit_names import are_compatible

MAX_PIXELS = 2**28  # in one picture
# A network's input at full size: an array, and Pillow's picture with the copy that leads to it.
# Deep values first go through float64.
_INPUT_PIXEL_BYTES = 14


class TooLargeError(InputError):
    """A picture has more pixels than the limit."""


class Checks(NamedTuple):
    """What the caller has to say about each picture that is read."""

    # Given the bytes that a picture's decoding will take, as its header tells. It may raise.
    admit: Callable[[int], object] | None = None
    levels: StoredLevels | None = None  # With these, a picture in other units is refused.


NO_CHECKS = Checks()


class Request(NamedTuple):
    """What a decoder may know of the use of its pictures, so as to do less work."""

    shrink_to: Recipe | None = None  # None asks for every pixel.
    max_pixels: int = MAX_PIXELS
    n_samples: int | None = None  # Only about so many pictures, spread over the file.
    pick: str | None = None  # Only the member, page or frame that this name leads to.
    admit: Callable[[int], object] | None = None  # See `Checks`.
    kept_pixel_bytes: int = 0  # Of a pixel in the store's form, where the picture is not shrunk.
    held_bytes: int = 0  # What is held meanwhile, such as the file's own bytes.
    recipe: Recipe | None = None  # The store's. None while a sample is read to choose one.
    wanted: Wanted | None = None  # The `--axes` and `--select` for picture files, if any.
    every: int = 1  # The step between the images that are taken from one picture file.
    embedding: Embedding | None = None  # With one, a decoder that shrinks must keep `inputs` too.

    @property
    def is_for_old_store(self) -> bool:
        """Whether the store's images were read by the rules of an earlier streampca."""
        return self.recipe is not None and self.recipe.decoder_version < DECODER_VERSION

    @property
    def unshrunk(self) -> "Request":
        """The request for a picture that is to be cropped, so that every pixel is needed."""
        recipe = self.shrink_to
        if recipe is None:
            return self
        return self._replace(
            shrink_to=None, kept_pixel_bytes=recipe.row_bytes // math.prod(recipe.shape[:2])
        )

    def check_version(self, what: str) -> None:
        """Refuse a picture that would not be comparable with an old store's own."""
        if self.is_for_old_store:
            raise InputError(
                f"the store was made by an earlier streampca, which misread {what}; use a new store"
            )

    def check_units(self, units: str) -> None:
        """Refuse values for which their file names other units than the store's."""
        if self.recipe and not are_compatible(units, self.recipe.units):
            raise InputError(
                f"its values are in {units}, and the store's are in {self.recipe.units}; convert "
                "them, or correct the file's units if they are the same"
            )

    def check_bands(self, n_bands: int) -> None:
        """Refuse channels that are not colours, unless the store has as many."""
        if self.recipe and self.recipe.size and self.recipe.n_channels != n_bands:
            raise InputError(
                f"it has {n_bands} bands or channels that are not colours, and the store holds "
                f"{self.recipe.color} images; use a new store, without --color"
            )

    def check(self, width: int, height: int, n_channels: int = 1) -> None:
        if width * height * max(1, n_channels // 4) > self.max_pixels:
            raise TooLargeError(
                f"{width}x{height} pixels is over the limit of {self.max_pixels:,} for one picture"
            )

    def expect(self, n_pixels: int, decoder_bytes: int, array_pixel_bytes: int = 0) -> None:
        """Ask for the memory to decode a picture and to bring it to the store's form.

        `decoder_bytes` is the decoder's own peak. A decoder that hands on an array of the full
        size also gives the bytes in one of its pixels.
        """
        if self.admit is None:
            return
        # Three copies in the store's form: recoloured, in the new depth, and the previous picture.
        pixel_bytes = 3 * self.kept_pixel_bytes
        if array_pixel_bytes:  # The previous array, and two float32 planes for resampling.
            pixel_bytes += array_pixel_bytes + (8 if self.shrink_to else 0)
        if self.embedding and (array_pixel_bytes or not self.embedding.is_shrinking):
            pixel_bytes += _INPUT_PIXEL_BYTES + 24 * (array_pixel_bytes not in (0, 1, 3))
        self.admit(self.held_bytes + decoder_bytes + n_pixels * pixel_bytes)

    def wants(self, step: str | int) -> bool:
        return self.pick is None or f"{self.pick}#".startswith(f"{step}#")

    def spread(self, n_items: int) -> range:
        """The places of the items to decode."""
        return range(0, n_items, max(1, -(-n_items // (self.n_samples or n_items or 1))))


class Pictures(NamedTuple):
    """Decoded, upright, opaque pictures in their own colours and units."""

    pixels: Array  # (n, D), (n, H, W) or (n, H, W, C)
    number: int = -1  # Of the first row, page or frame; -1 for a lone picture.
    member: str | None = None
    label: str | None = None  # None leaves it to the file's folder.
    white: int | None = None  # Where that is not the type's maximum, as in 12-bit pictures.
    native: Size | None = None  # The size in the file, where the decoder shrank the picture.
    changes: Change = UNCHANGED
    # Reads the file's axes and coordinates, for as long as the file is open.
    grid: Callable[[], Grid] | None = None
    inputs: Sequence[Array] = ()  # Each picture as the recipe's network takes it.

    def noting(self, change: Change, condition: object = True) -> "Pictures":
        """The pictures with one more change, if the condition holds."""
        return self._replace(changes=self.changes | change) if condition else self


class Fault(NamedTuple):
    """A picture that could not be decoded, in a file whose others still may be."""

    reason: str
    number: int = -1
    member: str | None = None
    error: type[StreamPCAError] = InputError  # What to raise, for a caller that skips nothing.


def fault(error: Exception, number: int = -1, member: str | None = None) -> Fault:
    """The Fault for a decoder's error. An outage is raised instead: it is not the picture's."""
    if is_transient(error):
        raise error
    return Fault(reason(error), number, member, error_kind(error))


def error_kind(error: Exception) -> type[StreamPCAError]:
    """The error to raise for a picture that failed so."""
    return next((k for k in (TooLargeError, BudgetError) if isinstance(error, k)), InputError)


def first_need(decode: Callable[[Request], Iterable[object]], request: Request) -> int:
    """The bytes that `decode` asks for its first picture, which it is then kept from decoding.

    That is 0 where the picture is too small to ask, or cannot be read.
    """
    needs = [0]

    def stop(n_bytes: int) -> None:
        needs.append(n_bytes)
        raise MemoryError  # Any other error would be taken for a fault of one picture.

    with contextlib.suppress(Exception):
        next(iter(decode(request._replace(admit=stop))))
    return needs[-1]


# An int counts members that are not images.
Item = Pictures | Fault | int
