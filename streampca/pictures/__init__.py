"""Images as pictures to look at: alone, on contact sheets and in HTML."""

from streampca.pictures.contact_sheets import Tile, save, sheet
from streampca.pictures.display import displayable, encode
from streampca.pictures.diverging import signed

__all__ = ["Tile", "displayable", "encode", "save", "sheet", "signed"]
