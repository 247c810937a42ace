"""Layers that treat each number on its own, so that all their derivatives are diagonal.

    backward   dx = y′·dy        jvp   dy = y′·dx        hvp   y″·vx·dy

ReLU      y = max(x, 0)                     y′ = 1 where y > 0, else 0     y″ = 0
Tanh      y = tanh x                        y′ = 1 − y²                    y″ = −2y·y′
Sigmoid   y = 1/(1 + e⁻ˣ)                   y′ = y(1 − y)                  y″ = (1 − 2y)·y′
SiLU      y = xσ, with σ = Sigmoid(x)       y′ = σ + y(1 − σ)              y″ = σ(1 − σ)(2 + x(1 − 2σ))
Rescale   y = scale·(x − centre) + shift    y′ = scale                     y″ = 0
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from minidl.interfaces import Array, ArrayModule, Shape
from minidl.layers.base import Layer, PiecewiseLinear, Weights


class Elementwise(Layer):
    """A layer whose forward pass caches its slope y′."""

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def backward(self, xp: ArrayModule, w: Weights, slope: Array, dy: Array) -> tuple[Array, Weights]:
        return slope * dy, {}

    def jvp(self, xp: ArrayModule, w: Weights, x: Array, slope: Array, dw: Weights, dx: Array) -> Array:
        return slope * dx


@dataclass(frozen=True)
class ReLU(Elementwise, PiecewiseLinear):
    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, Array]:
        y = xp.maximum(x, 0)
        return y, y > 0


@dataclass(frozen=True)
class Tanh(Elementwise):
    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, Array]:
        y = xp.tanh(x)
        return y, 1 - y**2

    def hvp(
        self, xp: ArrayModule, w: Weights, x: Array, slope: Array, dy: Array, vw: Weights, vx: Array
    ) -> tuple[Array, Weights]:
        return -2 * xp.tanh(x) * slope * vx * dy, {}


@dataclass(frozen=True)
class Sigmoid(Elementwise):
    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, Array]:
        y = sigmoid(xp, x)
        return y, y * (1 - y)

    def hvp(
        self, xp: ArrayModule, w: Weights, x: Array, slope: Array, dy: Array, vw: Weights, vx: Array
    ) -> tuple[Array, Weights]:
        return (1 - 2 * sigmoid(xp, x)) * slope * vx * dy, {}


@dataclass(frozen=True)
class SiLU(Elementwise):
    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, Array]:
        sigma = sigmoid(xp, x)
        y = x * sigma
        return y, sigma + y * (1 - sigma)

    def hvp(
        self, xp: ArrayModule, w: Weights, x: Array, slope: Array, dy: Array, vw: Weights, vx: Array
    ) -> tuple[Array, Weights]:
        sigma = sigmoid(xp, x)
        return sigma * (1 - sigma) * (2 + x * (1 - 2 * sigma)) * vx * dy, {}


@dataclass(frozen=True)
class Rescale(Elementwise, PiecewiseLinear):
    """A fixed change of units: one number, or one for each channel or feature. Nothing here is trained.

    It computes in float64, and subtracts first, so that it keeps the digits of inputs such as 1.7e9 ± 30.
    """

    scale: float | Sequence[float]
    shift: float | Sequence[float] = 0.0
    centre: float | Sequence[float] = 0.0
    axis: int = 1
    """Where the channels or features are: 1, or -1 for the last axis, as in a sequence."""

    def __post_init__(self) -> None:
        if self.axis not in (1, -1):
            raise ValueError(f"Rescale: axis must be 1 or -1, not {self.axis!r}")
        for name in ("scale", "shift", "centre"):
            object.__setattr__(self, name, tuple(np.ravel(getattr(self, name)).astype(float).tolist()))

    def __repr__(self) -> str:
        return "Rescale(...)"

    def output_shape(self, shape: Shape) -> Shape:
        for count in map(np.size, (self.scale, self.shift, self.centre)):
            if count not in (1, shape[0 if self.axis == 1 else -1]):
                raise ValueError(f"takes {count} channels or features, but gets shape {shape}")
        return shape

    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, Array]:
        along_channels = (-1,) + (1,) * (x.ndim - 2 if self.axis == 1 else 0)
        settings = self.scale, self.shift, self.centre
        scale, shift, centre = (xp.asarray(a, dtype="float64").reshape(along_channels) for a in settings)
        return scale * (x - centre) + shift, scale


def sigmoid(xp: ArrayModule, x: Array) -> Array:
    return 1 / (1 + xp.exp(-xp.maximum(x, -80)))  # e⁸⁰ still fits in float32
