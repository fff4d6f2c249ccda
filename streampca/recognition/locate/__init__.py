"""Finding the stored kind of object in scenes, by a sliding window."""

from streampca.recognition.locate.options import Scales
from streampca.recognition.locate.scenes import Located, locate

__all__ = ["Located", "Scales", "locate"]
