"""The array type of all host code."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
