"""The array type that annotations share."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
