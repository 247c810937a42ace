"""Trying out a user's layer before it is trained."""

import math

import numpy as np

from minidl.interfaces import Array, Operations, Shape
from minidl.layers.base import Layer


def probe(backend: Operations, layer: Layer, shape: Shape) -> Shape:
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
