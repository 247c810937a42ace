"""Large arrays from memory that was used before.

The system hands out a large array as fresh pages, and clearing them can take longer than the kernel that
then fills them. A training step asks for the same sizes each time, so the last few arrays are tracked.

No code runs when an array is dropped: Python would swallow a Ctrl-C that arrived in it.
"""

from __future__ import annotations

import ctypes
import math
import sys
import weakref
from itertools import accumulate
from typing import Any

import numpy as np

from minidl.backends.numba.code import LINE
from minidl.interfaces import Array, Shape

SMALLEST = 2**18
"""Bytes. The allocator recycles smaller arrays by itself."""
MOST_KEPT = 2**29
"""Bytes that are tracked, beside the newest array."""

MOST_ARRAYS = 24

TRACKED: dict[weakref.ref[Loan], Array] = {}
"""Memory under its latest loan, the least recently used first. Only one thread can pop an entry."""


class Loan:
    """The base of an array and of all its views. Once the loan is gone, nobody uses the memory."""

    def __init__(self, memory: Array, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.memory, address = memory, memory.ctypes.data
        data = address + -address % LINE, False
        self.__array_interface__ = {"version": 3, "shape": shape, "typestr": dtype.str, "data": data}


def empty(shape: Shape, dtype: np.dtype[Any]) -> Array:
    size = math.prod(shape) * dtype.itemsize + LINE
    if size < SMALLEST:
        return np.empty(shape, dtype)
    tracked, memory = TRACKED.copy(), None
    for last_loan in reversed(tracked):
        if last_loan() is None and tracked[last_loan].size == size:
            memory = TRACKED.pop(last_loan, None)
            break
    if memory is None:
        totals = accumulate(memory.size for memory in reversed(tracked.values()))
        for count, (last_loan, total) in enumerate(zip(reversed(tracked), totals), 1):
            if count >= MOST_ARRAYS or total > MOST_KEPT:
                TRACKED.pop(last_loan, None)
        memory = np.empty(size, np.uint8)
    loan = Loan(memory, shape, dtype)
    TRACKED[weakref.ref(loan)] = memory
    return np.asarray(loan)


def release() -> None:
    TRACKED.clear()
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)  # or glibc would keep arrays of up to 32 MB for itself
