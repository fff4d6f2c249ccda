"""Pictures that come from an instrument."""

from streampca.sources.decoding import Pictures


class Measured(Pictures):
    """A new store keeps the size of these even at 8 bits, and takes a type that holds them all."""

    __slots__ = ()
