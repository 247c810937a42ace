"""Checks of a user's arguments. They run before the kernels, which check nothing."""

from typing import Any

import numpy as np

from minidl.interfaces import Array, Operations


def real_array(backend: Operations, a: Any, dtype: np.dtype[Any], name: str) -> Array:
    """`a` as the backend's own contiguous array of that type; no copy is made if it already is."""
    a = a if hasattr(a, "dtype") and isinstance(a.dtype, np.dtype) else np.asarray(a)
    if a.dtype.kind not in "fiub":
        raise ValueError(f"{name} must hold real numbers, not {a.dtype.name}")
    return backend.asarray(a, dtype)


def require_finite(backend: Operations, a: Array, name: str) -> None:
    if not backend.all_finite(a):
        where = tuple(np.argwhere(~np.isfinite(backend.to_host(a)))[0].tolist())
        raise ValueError(f"{name} holds a value that is not finite in {a.dtype}: {a[where]} at {list(where)}")


def require_whole(least: int, **values: object) -> None:
    for name, value in values.items():
        if value is not None and (not isinstance(value, int | np.integer) or value < least):
            raise ValueError(f"{name} must be a whole number ≥ {least}, not {value!r}")
