"""Two-dimensional convolution (cross-correlation, as in PyTorch).

Copy each window of the input into a column of a matrix X, and a convolution is a dense layer:

    Y = WX + b        dX = WᵀdY        dW = dY Xᵀ        db = Σ dY

W is (filters, C·k·k), and X and Y have a column for each window of each sample. dx is dX with every
entry added back to the pixel that it was copied from.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minidl.interfaces import Array, ArrayModule, Shape
from minidl.layers.base import Layer, Weights, require_sizes, uniform_init
from minidl.layers.windows import fold, window_counts, windows, zero_images


class Cache(NamedTuple):
    X: Array
    input_shape: Shape


@dataclass(frozen=True)
class Conv2d(Layer):
    in_channels: int
    out_channels: int
    kernel_size: int
    stride: int = 1
    padding: int = 0

    def __post_init__(self) -> None:
        require_sizes(self, in_channels=self.in_channels, out_channels=self.out_channels)
        require_sizes(self, kernel_size=self.kernel_size, stride=self.stride)
        require_sizes(self, least=0, padding=self.padding)

    def init(self, rng: np.random.Generator) -> Weights:
        return uniform_init(rng, (self.out_channels, self.in_channels, self.kernel_size, self.kernel_size))

    def output_shape(self, shape: Shape) -> Shape:
        down, across = window_counts(shape, self.kernel_size, self.stride, self.padding)
        if shape[0] != self.in_channels:
            raise ValueError(f"takes {self.in_channels} channels (channels first), but gets shape {shape}")
        return self.out_channels, down, across

    def cache_size(self, shape: Shape) -> int:
        down, across = window_counts(shape, self.kernel_size, self.stride, self.padding)
        return self.in_channels * self.kernel_size**2 * down * across

    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, Cache]:
        X = self.unfold(xp, x)
        Y = matrix(w) @ X + w["bias"][:, None]
        return self.as_images(Y, x.shape), Cache(X, x.shape)

    def backward(self, xp: ArrayModule, w: Weights, cache: Cache, dy: Array) -> tuple[Array, Weights]:
        return Conv2d.input_grad(self, xp, w, cache, dy), Conv2d.weight_grads(self, xp, w, cache, dy)

    def input_grad(self, xp: ArrayModule, w: Weights, cache: Cache, dy: Array) -> Array:
        dX = matrix(w).T @ as_columns(dy)
        return self.fold(xp, dX, cache.input_shape)

    def weight_grads(self, xp: ArrayModule, w: Weights, cache: Cache, dy: Array) -> Weights:
        dY = as_columns(dy)
        return {"weight": (dY @ cache.X.T).reshape(w["weight"].shape), "bias": dY.sum(axis=1)}

    def jvp(self, xp: ArrayModule, w: Weights, x: Array, cache: Cache, dw: Weights, dx: Array) -> Array:
        dY = matrix(w) @ self.unfold(xp, dx) + matrix(dw) @ cache.X + dw["bias"][:, None]
        return self.as_images(dY, x.shape)

    def hvp(
        self, xp: ArrayModule, w: Weights, x: Array, cache: Cache, dy: Array, vw: Weights, vx: Array
    ) -> tuple[Array, Weights]:
        dY = as_columns(dy)
        hW = dY @ self.unfold(xp, vx).T
        return self.fold(xp, matrix(vw).T @ dY, x.shape), {"weight": hW.reshape(w["weight"].shape)}

    def per_sample_grads(self, xp: ArrayModule, w: Weights, x: Array, cache: Cache, dy: Array) -> Weights:
        N = len(x)
        dY = xp.ascontiguousarray(dy).reshape(N, self.out_channels, -1)  # (N, filters, windows)
        Xt = xp.ascontiguousarray(cache.X.reshape(len(cache.X), -1, N).T)  # (N, windows, C·k·k)
        return {"weight": (dY @ Xt).reshape(N, *w["weight"].shape), "bias": dY.sum(axis=2)}

    def unfold(self, xp: ArrayModule, x: Array) -> Array:
        """Images (N, C, H, W) to X."""
        padded = zero_images(xp, self.padded(x.shape), x.dtype)
        self.inside(padded)[...] = x
        X = windows(xp, padded, self.kernel_size, self.stride)
        return X.reshape(self.in_channels * self.kernel_size**2, -1)

    def fold(self, xp: ArrayModule, dX: Array, shape: Shape) -> Array:
        """The transpose of `unfold`."""
        k, counts = self.kernel_size, window_counts(shape[1:], self.kernel_size, self.stride, self.padding)
        parts = dX.reshape(self.in_channels, k, k, *counts, shape[0])
        return self.inside(fold(xp, parts, self.padded(shape), self.stride))

    def padded(self, shape: Shape) -> Shape:
        return *shape[:2], shape[2] + 2 * self.padding, shape[3] + 2 * self.padding

    def inside(self, padded: Array) -> Array:
        p = self.padding
        return padded[:, :, p : -p or None, p : -p or None]

    def as_images(self, Y: Array, input_shape: Shape) -> Array:
        down, across = window_counts(input_shape[1:], self.kernel_size, self.stride, self.padding)
        return Y.reshape(len(Y), down, across, input_shape[0]).transpose(3, 0, 1, 2)


def as_columns(y: Array) -> Array:
    return y.transpose(1, 2, 3, 0).reshape(y.shape[1], -1)


def matrix(w: Weights) -> Array:
    return w["weight"].reshape(len(w["weight"]), -1)
