"""What reading did to a picture that loses something of it. The ingest's summary counts each."""

from enum import IntFlag, auto


class Change(IntFlag):
    CONVERTED = auto()  # In colour or depth.
    RESIZED = auto()
    FLATTENED = auto()  # Pixels that were not opaque were put on white.
    FIRST_FRAME = auto()  # An animation's later frames were left out.
    PARTIAL_TILES = auto()  # Its edges filled no patch.
    PARTIAL_BINS = auto()  # Its edges filled no square of `--bin`.

    def when(self, condition: object) -> "Change":
        return self if condition else UNCHANGED


UNCHANGED = Change(0)
# These befall a picture, and not each of its patches. So only its first run of patches has them.
OF_PICTURES = Change.FIRST_FRAME | Change.PARTIAL_TILES
