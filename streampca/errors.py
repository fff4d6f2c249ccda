"""Every error that streampca raises on purpose. Each message says what, where and what next."""

import importlib
from types import ModuleType


class StreamPCAError(Exception):
    """Base class. Front ends print the message and no traceback."""


class InputError(StreamPCAError, ValueError):
    """An argument, source or query cannot be used."""


class StoreError(StreamPCAError):
    """The store cannot be opened, read or written."""


class DamagedError(StoreError):
    """Stored bytes are missing, cut short or fail their checksum."""


class ConflictError(StoreError):
    """Another writer changed the store in a way that this work cannot be rebased on."""


class NoModelError(StreamPCAError):
    """The operation needs a model, and there is none."""


class NoVarianceError(InputError):
    """The images do not vary, so they have no principal components."""


class BudgetError(StreamPCAError):
    """The job cannot fit the memory budget."""


class ClusterError(StreamPCAError):
    """The Dask cluster cannot run this job."""


class MissingExtraError(StreamPCAError, ImportError):
    """An optional dependency is not installed."""


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or name the extra that provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the '{extra}' extra: install streampca[{extra}]."
        ) from error
