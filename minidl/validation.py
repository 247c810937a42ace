"""Checks of a user's arguments. They run before the kernels, which check nothing."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, SupportsFloat, TypeVar

import numpy as np

from minidl.interfaces import Array, Operations

T = TypeVar("T")


def as_array(a: Any, name: str) -> Array:
    """A frame, a list or any other table of numbers as a plain array. A GPU's array stays where it is."""
    if type(a) is np.ndarray and a.dtype != object:
        return a
    if isinstance(a, np.ma.MaskedArray) and np.ma.is_masked(a):
        raise ValueError(f"{name} has masked entries: fill them, or leave out those samples")
    if hasattr(a, "toarray"):
        raise ValueError(f"{name} is a sparse matrix: pass {name}.toarray()")
    if type(a).__name__ == "ndarray" and not isinstance(a, np.ndarray):
        return a
    try:
        a = np.asarray(a)
        # A frame whose columns differ in type gives Python objects. NumPy can find their common type.
        return np.array(a.tolist()) if a.dtype == object else a
    except ValueError:
        raise ValueError(f"{name} must be a table, but its rows differ in length") from None


def real_array(backend: Operations, a: Any, dtype: Any, name: str) -> Array:
    """`a` as the backend's own contiguous array of that type; no copy is made if it already is."""
    a = as_array(a, name)
    if a.dtype.kind not in "fiub":
        odd = (item for item in a.flat if a.dtype == object and not isinstance(item, Real | np.bool_))
        found = next((f"values such as {item!r}" for item in odd), a.dtype.name)
        raise ValueError(f"{name} must hold real numbers, not {found}")
    return backend.asarray(a, dtype)


def require_finite(backend: Operations, a: Array, name: str) -> None:
    if not backend.all_finite(a):
        where = tuple(np.argwhere(~np.isfinite(backend.to_host(a)))[0].tolist())
        raise ValueError(f"{name} holds a value that is not finite in {a.dtype}: {a[where]} at {list(where)}")


def require_whole(least: int, **values: object) -> None:
    for name, value in values.items():
        if value is not None and (not isinstance(value, int | np.integer) or value < least):
            raise ValueError(f"{name} must be a whole number ≥ {least}, not {value!r}")


def within(name: str, value: float, low: float, high: float = math.inf) -> float:
    """A setting as a float, after a check that low ≤ value < high."""
    if not (isinstance(value, SupportsFloat) and low <= value < high):
        limit = f" and below {high:g}" if high < math.inf else ""
        raise ValueError(f"{name} must be a finite number ≥ {low:g}{limit}, not {value!r}")
    return float(value)


def choose(name: str, key: str, choices: Mapping[str, T]) -> T:
    """What `key` stands for. If it is not among the choices, the error lists them."""
    if key not in list(choices):  # a list can be searched for anything, even for a list
        raise ValueError(f"unknown {name} {key!r}: choose from {', '.join(choices)}")
    return choices[key]
