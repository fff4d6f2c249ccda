"""What decoders are asked for, and what they give back."""

from typing import NamedTuple

from streampca.arrays import Array
from streampca.errors import InputError
from streampca.recipe import Recipe, Size
from streampca.sources.files import reason
from streampca.urls import is_transient

MAX_PIXELS = 2**28  # in one picture
MAX_FILE_BYTES = 2**31  # in one image file that has to be held whole


class TooLargeError(InputError):
    """A picture has more pixels than the limit."""


class Request(NamedTuple):
    """What a decoder may know of the use of its pictures, so as to do less work."""

    shrink_to: Recipe | None = None  # None asks for every pixel.
    max_pixels: int = MAX_PIXELS
    n_samples: int | None = None  # Only about so many pictures, spread over the file.
    pick: str | None = None  # Only the member, page or frame that this name leads to.

    def check(self, width: int, height: int, n_channels: int = 1) -> None:
        if width * height * max(1, n_channels // 4) > self.max_pixels:
            raise TooLargeError(
                f"{width}x{height} pixels is over the limit of {self.max_pixels:,} for one picture"
            )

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
    converted: bool = False  # Whether the decoder dropped colour to save work.


class Fault(NamedTuple):
    """A picture that could not be decoded, in a file whose others still may be."""

    reason: str
    number: int = -1
    member: str | None = None
    error: type[InputError] = InputError  # What to raise, for a caller that skips nothing.


def fault(error: Exception, number: int = -1, member: str | None = None) -> Fault:
    """The Fault for a decoder's error. An outage is raised instead: it is not the picture's."""
    if is_transient(error):
        raise error
    kind = TooLargeError if isinstance(error, TooLargeError) else InputError
    return Fault(reason(error), number, member, kind)


# An int counts members that are not images.
Decoded = Pictures | Fault | int
