"""Pooling. Both kinds are a weighted sum over the positions t of a window:

    y = Σₜ sₜ xₜ        dxₜ = sₜ dy

For the average, every coefficient sₜ is 1/k². For the maximum, it is 1 at the largest input and 0 elsewhere;
a tie goes to the first position in reading order, as in PyTorch.
"""

from dataclasses import dataclass
from functools import reduce
from types import EllipsisType
from typing import NamedTuple

from minidl.interfaces import Array, ArrayModule, Shape
from minidl.layers.base import PiecewiseLinear, Weights, require_sizes
from minidl.layers.windows import taps, window_counts


class Cache(NamedTuple):
    x: Array
    coefficients: list[Array]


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

    def taps(self, x: Array) -> list[tuple[EllipsisType, slice, slice]]:
        return taps(x.shape[1:], self.kernel_size, self.step)

    def output_shape(self, shape: Shape) -> Shape:
        down, across = window_counts(shape, self.kernel_size, self.step)
        return shape[0], down, across

    def backward(self, xp: ArrayModule, w: Weights, cache: Cache, dy: Array) -> tuple[Array, Weights]:
        dx = xp.zeros_like(cache.x)
        for tap, s in zip(self.taps(dx), cache.coefficients):
            dx[tap] += s * dy
        return dx, {}

    def jvp(self, xp: ArrayModule, w: Weights, x: Array, cache: Cache, dw: Weights, dx: Array) -> Array:
        return sum(s * dx[tap] for tap, s in zip(self.taps(dx), cache.coefficients))


@dataclass(frozen=True)
class AvgPool2d(Pool2d):
    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, Cache]:
        area = int(self.kernel_size) ** 2
        return sum(x[tap] for tap in self.taps(x)) / area, Cache(x, [1 / area] * area)


@dataclass(frozen=True)
class MaxPool2d(Pool2d):
    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, Cache]:
        y = reduce(xp.maximum, (x[tap] for tap in self.taps(x)))
        coefficients, undecided = [], xp.ones_like(y, dtype=bool)
        for tap in self.taps(x):
            coefficients.append(undecided & (x[tap] == y))
            undecided &= ~coefficients[-1]
        return y, Cache(x, coefficients)
