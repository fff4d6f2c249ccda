"""Finding the stored kind of object in scenes, by a sliding window."""

from streampca.recognition.locate.options import Scales
from streampca.recognition.locate.results import Located
from streampca.recognition.locate.scenes import locate

__all__ = ["Located", "Scales", "locate"]
