"""Limits on memory. A matrix that is too large is refused before any work is spent on it."""

import math
from typing import Any

import numpy as np

from minidl.interfaces import Shape

MEMORY = 512 * 2**20
"""Bytes that a curvature matrix may use, beyond the data and a few vectors like w."""
LARGEST_MATRIX = 4 * 10**9
"""Bytes. Building a matrix takes a few times its own size."""


def require_memory(what: str, shape: Shape, dtype: Any, instead: str) -> None:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size > LARGEST_MATRIX:
        dimensions = " × ".join(f"{n:,}" for n in shape)
        raise MemoryError(
            f"{what} ({dimensions}) would need {size / 1e9:,.1f} GB, "
            f"and the limit is {LARGEST_MATRIX / 1e9:.0f} GB: {instead}"
        )
