"""The public facade. Each command is one method here, and each method delegates.

Methods import what they need when they are called, so that a query loads no more than it uses.
"""

from streampca.archive.asking import Decoded
from streampca.archive.duplicates import Duplicates
from streampca.archive.maintenance import Maintenance
from streampca.archive.outliers import Outliers
from streampca.archive.writes import Indexed, Writes

__all__ = ["Archive", "Decoded", "Indexed"]


class Archive(Writes, Duplicates, Outliers, Maintenance):
    """A store of images with its model. Every call sees the newest commit, and is thread-safe."""
