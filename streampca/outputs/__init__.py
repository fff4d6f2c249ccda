"""Files written for the user.

A command asks `Outputs` about each of its output paths before it starts work, and then writes
each file through `writing`.
"""

from streampca.outputs.files import suffix_of, writing
from streampca.outputs.policy import PICTURE_MARK, PICTURE_SUFFIXES, Folder, Outputs
from streampca.outputs.tables import csv_rows, writing_codes

__all__ = [
    "PICTURE_MARK",
    "PICTURE_SUFFIXES",
    "Folder",
    "Outputs",
    "csv_rows",
    "suffix_of",
    "writing",
    "writing_codes",
]
