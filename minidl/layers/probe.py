"""Trying out a user's layer before it is trained.

Batches are split among chunks and ranks, and line searches evaluate one batch many times. So a layer must
give the same output every time, and must treat each sample on its own.
"""

import copy
import math

import numpy as np

from minidl.interfaces import Array, Operations, Shape
from minidl.layers.base import Layer

RANGES = (0.1, 1.0), (-3.0, 3.0), (-30.0, 30.0), (-1000.0, 1000.0)
"""Where the inputs are drawn. A layer may refuse all but the first range, as a logarithm would.

The last range is not searched for mixed samples: a correct softmax may subtract the whole batch's maximum.
"""
REPEATS = 40
"""Some layers are random once per call, not once per number. Only many calls show that."""


@np.errstate(all="ignore")
def probe(backend: Operations, layer: Layer, shape: Shape) -> Shape:
    """The shape of one sample's output. Raises ValueError if the layer could not be trained correctly."""
    rng = np.random.default_rng(0)
    samples = 4 + 4096 // math.prod(shape)  # enough numbers for even a light dropout to show
    w = {name: a + rng.uniform(0.1, 0.2, np.shape(a)) for name, a in layer.init(rng).items()}
    declared = layer.output_shape(shape)

    def output(layer: Layer, x: Array) -> Array:
        weights = {name: backend.asarray(np.array(a)) for name, a in w.items()}
        result = layer.forward(backend.xp, weights, backend.asarray(x.copy()))
        if not isinstance(result, tuple) or len(result) != 2:
            raise ValueError("its forward must return (y, cache)")
        if not all(np.array_equal(backend.to_host(weights[name]), a) for name, a in w.items()):
            raise ValueError("its forward changes its weights, which only an optimizer may do")
        return np.array(backend.to_host(result[0]))

    used = copy.copy(layer)  # trying out copies leaves no trace in the layer itself
    for bounds in RANGES:
        x = rng.uniform(*bounds, (samples, *shape))
        try:
            y = output(copy.copy(layer), x)
        except Exception:
            if bounds == RANGES[0]:
                raise
            continue
        few, *again = (output(used, x[1:3]) for _ in range(REPEATS // len(RANGES) + 1))
        is_repeatable = all(same(few, other, 1e-9) for other in again)
        if not (is_repeatable and same(y, output(copy.copy(layer), x), 1e-9)):
            raise ValueError("it is random (like dropout) or has a memory, but one x must give one output")
        if y.ndim < 2 or (bounds != RANGES[-1] and not same(y[1:3], few, 1e-4)):
            raise ValueError("it mixes samples (like batch norm), but must treat each on its own")
        if declared is not None and tuple(declared) != y.shape[1:]:
            raise ValueError(f"its output_shape gives {declared}, but its forward gives {y.shape[1:]}")
        found: Shape = y.shape[1:]
    return found


def same(a: Array, b: Array, tolerance: float) -> bool:
    """Whether two host arrays agree, to this fraction of their largest finite entry."""
    largest = np.abs(a[np.isfinite(a)]).max(initial=0)
    return bool(a.shape == b.shape and np.allclose(a, b, rtol=0, atol=tolerance * largest, equal_nan=True))
