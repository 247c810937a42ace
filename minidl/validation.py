"""The checks that stand between a user's arrays and the kernels, which check nothing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minidl.backends import Backend
from minidl.interfaces import Array, Shape
from minidl.layers import Layer


def real_array(backend: Backend, a: Any, dtype: np.dtype[Any], name: str) -> Array:
    """`a` as the backend's own contiguous array of that type; no copy is made if it already is."""
    a = a if hasattr(a, "dtype") and isinstance(a.dtype, np.dtype) else np.asarray(a)
    if a.dtype.kind not in "fiub":
        raise ValueError(f"{name} must hold real numbers, not {a.dtype.name}")
    return backend.asarray(a, dtype)


def require_finite(backend: Backend, a: Array, name: str) -> None:
    if not backend.all_finite(a):
        where = tuple(np.argwhere(~np.isfinite(backend.to_host(a)))[0].tolist())
        raise ValueError(f"{name} holds a value that is not finite in {a.dtype}: {a[where]} at {list(where)}")


def require_whole(least: int, **values: object) -> None:
    for name, value in values.items():
        if value is not None and (not isinstance(value, int | np.integer) or value < least):
            raise ValueError(f"{name} must be a whole number ≥ {least}, not {value!r}")


def probe(backend: Backend, layer: Layer, shape: Shape) -> Shape:
    """Try a user's layer for its output shape, and refuse it if it could not be trained rightly.

    Batches are split among chunks and ranks, and line searches evaluate one batch many times.
    """
    rng = np.random.default_rng(0)
    samples = 4 + 4096 // math.prod(shape)  # enough numbers for even a light dropout to show
    x = rng.uniform(0.1, 1, (samples, *shape))
    w = {name: a + rng.uniform(0.1, 0.2, np.shape(a)) for name, a in layer.init(rng).items()}

    def output(x: Array) -> Array:
        weights = {name: backend.asarray(a) for name, a in w.items()}
        result = layer.forward(backend.xp, weights, backend.asarray(x.copy()))
        if not isinstance(result, tuple) or len(result) != 2:
            raise ValueError("its forward must return (y, cache)")
        return backend.to_host(result[0])

    def same(a: Array, b: Array) -> bool:
        tolerance = 1e-5 * np.abs(np.nan_to_num(a)).max()
        return bool(a.shape == b.shape and np.allclose(a, b, rtol=0, atol=tolerance, equal_nan=True))

    y = output(x)
    if not same(y, output(x)):
        raise ValueError("it is random (like dropout), and a layer must give the same output every time")
    if y.ndim < 2 or not same(y[1:3], output(x[1:3])):
        raise ValueError("it mixes samples (like batch norm), and a layer must treat each on its own")
    return tuple(y.shape[1:])
