"""Taking a model, codes or images out of a store, as files or as lazy arrays."""

from streampca.maintenance.export.files import Wanted, export
from streampca.maintenance.export.lazy import lazy_images

__all__ = ["Wanted", "export", "lazy_images"]
