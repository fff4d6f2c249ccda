"""Everything between a user's files and rows of pixels: listing, decoding and labels.

Importing this package loads NumPy and the standard library only. Each format's library is
loaded when a file of that format is read.
"""

from streampca.sources.choice import choose_recipe
from streampca.sources.costs import certain_rows, decode_bytes, estimated_rows, reader_bytes
from streampca.sources.labels import Labels
from streampca.sources.listing import Listing
from streampca.sources.objects import Named
from streampca.sources.parts import Ignored, Part, Rows, Skipped
from streampca.sources.pictures import MAX_PIXELS, Checks, TooLargeError
from streampca.sources.queries import Batch, Queries, Scenes
from streampca.sources.reading import read
from streampca.sources.stacks import open_array, read_rows
from streampca.sources.uploads import decode, decode_scene

__all__ = [
    "MAX_PIXELS",
    "Batch",
    "Checks",
    "Ignored",
    "Labels",
    "Listing",
    "Named",
    "Part",
    "Queries",
    "Rows",
    "Scenes",
    "Skipped",
    "TooLargeError",
    "certain_rows",
    "choose_recipe",
    "decode",
    "decode_bytes",
    "decode_scene",
    "estimated_rows",
    "open_array",
    "read",
    "read_rows",
    "reader_bytes",
]
