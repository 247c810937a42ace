"""Layers that only move numbers. The backward pass moves them back."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from minidl.interfaces import Array, ArrayModule, Shape
from minidl.layers.base import PiecewiseLinear, Weights, require_sizes


@dataclass(frozen=True)
class Flatten(PiecewiseLinear):
    """(N, ...) to (N, features)."""

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)

    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, Shape]:
        return x.reshape(len(x), -1), x.shape

    def backward(self, xp: ArrayModule, w: Weights, shape: Shape, dy: Array) -> tuple[Array, Weights]:
        return dy.reshape(shape), {}

    def jvp(self, xp: ArrayModule, w: Weights, x: Array, shape: Shape, dw: Weights, dx: Array) -> Array:
        return dx.reshape(len(dx), -1)


@dataclass(frozen=True)
class ChannelsFirst(PiecewiseLinear):
    """Images to this `shape`, (C, H, W), from (H, W, C), or else from (C, H, W), or from (H, W) if C is 1."""

    shape: Sequence[int]

    def __post_init__(self) -> None:
        C, H, W = self.shape
        require_sizes(self, channels=C, height=H, width=W)
        object.__setattr__(self, "shape", (int(C), int(H), int(W)))

    def output_shape(self, shape: Shape) -> Shape:
        C, H, W = self.shape
        if not self.channels_last(shape) and (C, H, W) not in (shape, (1, *shape)):
            raise ValueError(f"takes images of shape {H, W, C} or {C, H, W}, but gets shape {shape}")
        return C, H, W

    def channels_last(self, shape: Shape) -> bool:
        return shape == (*self.shape[1:], self.shape[0])

    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, Shape]:
        y = x.transpose(0, 3, 1, 2) if self.channels_last(x.shape[1:]) else x.reshape(len(x), *self.shape)
        return y, x.shape

    def backward(self, xp: ArrayModule, w: Weights, shape: Shape, dy: Array) -> tuple[Array, Weights]:
        return dy.transpose(0, 2, 3, 1) if self.channels_last(shape[1:]) else dy.reshape(shape), {}

    def jvp(self, xp: ArrayModule, w: Weights, x: Array, shape: Shape, dw: Weights, dx: Array) -> Array:
        return self.forward(xp, w, dx)[0]
