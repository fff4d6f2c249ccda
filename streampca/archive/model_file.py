"""A model file in an archive's place, for the commands that need no stored images."""

from typing import Any

from streampca.archive.projecting import Asked, Projecting
from streampca.io import urls
from streampca.model_file import load_model
from streampca.sources.reading.queries import OnSkip


class ModelFile(Projecting):
    def __init__(self, location: urls.Location, **options: Any) -> None:
        """The options are those of `load_model`."""
        self._model = load_model(location, **options)

    def _asked(self, images: Any, on_skip: OnSkip) -> Asked:
        model = self._model
        return Asked(model, model.recipe, model.queries(images, on_skip), model.storage_options)
