"""A model as one file that needs no store: its arrays, and how its images are to be read."""

from streampca.model_file.model import StandaloneModel
from streampca.model_file.npz import load_model, write_model

__all__ = ["StandaloneModel", "load_model", "write_model"]
