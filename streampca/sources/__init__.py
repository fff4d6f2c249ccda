"""Everything between a user's files and rows of pixels: listing, decoding and labels.

Importing this package loads NumPy and the standard library only. Each format's library is
loaded when a file of that format is read.
"""

from streampca.sources.decoding import Checks, TooLargeError
from streampca.sources.discovery.listing import Listing
from streampca.sources.formats.objects import Named
from streampca.sources.labels.labels import Labels
from streampca.sources.parts import Ignored, Part, Piece, Rows, Skipped
from streampca.sources.reading.costs import (
    certain_rows,
    decode_bytes,
    estimated_pages,
    estimated_rows,
    reader_bytes,
)
from streampca.sources.reading.infer_recipe import infer_recipe
from streampca.sources.reading.linked import LinkedArray, array_stamp, can_link, open_array
from streampca.sources.reading.maps import map_files
from streampca.sources.reading.pieces import into_pieces
from streampca.sources.reading.queries import Batch, Queries, Scenes
from streampca.sources.reading.reader import read
from streampca.sources.reading.uploads import decode, decode_scene

__all__ = [
    "Batch",
    "Checks",
    "Ignored",
    "Labels",
    "LinkedArray",
    "Listing",
    "Named",
    "Part",
    "Piece",
    "Queries",
    "Rows",
    "Scenes",
    "Skipped",
    "TooLargeError",
    "array_stamp",
    "can_link",
    "certain_rows",
    "decode",
    "decode_bytes",
    "decode_scene",
    "estimated_pages",
    "estimated_rows",
    "infer_recipe",
    "into_pieces",
    "map_files",
    "open_array",
    "read",
    "reader_bytes",
]
