"""Out-of-core, streaming PCA and exact search for image collections bigger than RAM."""

import importlib
from typing import TYPE_CHECKING, Any

from streampca.errors import StreamPCAError

if TYPE_CHECKING:
    from streampca.api import Archive, open
    from streampca.estimator import StreamPCA as StreamPCA
    from streampca.model_file import load_model
    from streampca.pca.model import Model

__all__ = ["Archive", "Model", "StreamPCAError", "load_model", "open"]

# Loaded on first use, so that `--help` needs no NumPy and only the estimator needs scikit-learn.
_HOMES = {
    "Archive": "api",
    "open": "api",
    "Model": "pca.model",
    "StreamPCA": "estimator",
    "load_model": "model_file",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*__all__, *_HOMES})
