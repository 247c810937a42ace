"""Large arrays from memory that was used before.

The system hands out a large array as fresh pages, and clearing them can take longer than the kernel that
then fills them. A training step asks for the same sizes each time, so a few dropped arrays are kept.
"""

from __future__ import annotations

import math
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from minidl.backends.numba.code import LINE
from minidl.interfaces import Array, Shape

SMALLEST, LARGEST = 2**18, 2**28
"""Bytes. The allocator recycles smaller arrays by itself, and larger ones are not worth holding on to."""
MOST_KEPT = 2**29

SPARE: deque[Array] = deque(maxlen=16)


class Loan:
    """The owner of an array's memory. It is dropped with the last view, and then gives the memory back."""

    def __init__(self, memory: Array, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.memory, self.spare, address = memory, SPARE, memory.ctypes.data
        data = address + -address % LINE, False
        self.__array_interface__ = {"version": 3, "shape": shape, "typestr": dtype.str, "data": data}

    def __del__(self) -> None:
        self.spare.append(self.memory)


def empty(shape: Shape, dtype: np.dtype[Any]) -> Array:
    size = math.prod(shape) * dtype.itemsize + LINE
    if not SMALLEST <= size <= LARGEST:
        return np.empty(shape, dtype)
    # Taking from the deque is atomic, so no two threads get the same memory.
    kept = 0
    with suppress(IndexError):
        for _ in range(len(SPARE)):
            memory = SPARE.pop()
            if memory.size == size:
                return np.asarray(Loan(memory, shape, dtype))
            if (kept := kept + memory.size) <= MOST_KEPT - size:
                SPARE.appendleft(memory)
    return np.asarray(Loan(np.empty(size, np.uint8), shape, dtype))
