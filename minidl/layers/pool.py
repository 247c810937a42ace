"""Pooling. Both kinds are a weighted sum over the positions t of a window:

    y = Σₜ sₜ xₜ        dxₜ = sₜ dy

For the average, every coefficient sₜ is 1/k². For the maximum, it is 1 at the largest input and 0 elsewhere;
a tie goes to the first position in reading order, as in PyTorch.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minidl.interfaces import Array, ArrayModule, Shape
from minidl.layers.base import PiecewiseLinear, Weights, require_sizes
from minidl.layers.windows import fold, window_counts, windows


class Cache(NamedTuple):
    s: Array  # (C, k², H′, W′, N), or a single number
    input_shape: Shape


@dataclass(frozen=True)
class Pool2d(PiecewiseLinear):
    kernel_size: int
    stride: int | None = None
    """By default, the windows touch without overlapping."""

    def __post_init__(self) -> None:
        require_sizes(self, kernel_size=self.kernel_size, stride=self.step)

    @property
    def step(self) -> int:
        return self.kernel_size if self.stride is None else self.stride

    def output_shape(self, shape: Shape) -> Shape:
        down, across = window_counts(shape, self.kernel_size, self.step)
        return shape[0], down, across

    def cache_size(self, shape: Shape) -> int:
        return int(self.kernel_size) ** 2 * math.prod(Pool2d.output_shape(self, shape))

    def backward(self, xp: ArrayModule, w: Weights, cache: Cache, dy: Array) -> tuple[Array, Weights]:
        (N, C, *counts), k = dy.shape, int(self.kernel_size)
        dX = xp.broadcast_to(cache.s * dy.transpose(1, 2, 3, 0)[:, None], (C, k * k, *counts, N))
        return fold(xp, dX.reshape(C, k, k, *counts, N), cache.input_shape, self.step), {}

    def jvp(self, xp: ArrayModule, w: Weights, x: Array, cache: Cache, dw: Weights, dx: Array) -> Array:
        return (cache.s * self.unfold(xp, dx)).sum(axis=1).transpose(3, 0, 1, 2)

    def unfold(self, xp: ArrayModule, x: Array) -> Array:
        """Images (N, C, H, W) to windows (C, k², H′, W′, N)."""
        X = windows(xp, x, self.kernel_size, self.step)
        return X.reshape(len(X), -1, *X.shape[3:])


@dataclass(frozen=True)
class AvgPool2d(Pool2d):
    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, Cache]:
        X = self.unfold(xp, x)
        return X.mean(axis=1).transpose(3, 0, 1, 2), Cache(1 / X.shape[1], x.shape)


@dataclass(frozen=True)
class MaxPool2d(Pool2d):
    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, Cache]:
        X = self.unfold(xp, x)
        y, area = X.max(axis=1, keepdims=True), X.shape[1]
        # Of the positions that hold the maximum, the highest priority wins. NumPy's argmax is far slower.
        priority = xp.arange(area, 0, -1, dtype=np.min_scalar_type(area)).reshape(area, 1, 1, 1)
        s = priority == (priority * (y == X)).max(axis=1, keepdims=True)
        return y[:, 0].transpose(3, 0, 1, 2), Cache(s, x.shape)
