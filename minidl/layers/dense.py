"""The fully connected layer.

    y = xWᵀ + b        dx = dy W        dW = dyᵀx        db = Σₙ dyₙ

x is (N, in_features), y is (N, out_features) and W is (out_features, in_features).
A sequence (N, T, in_features) is treated as N·T rows: the same W acts on every token.
For a fixed dy, dx is linear in W and dW is linear in x. So `hvp` is the same two products, with vW and vx.
"""

from dataclasses import dataclass

import numpy as np

from minidl.curvature.jacobian import Block, Outer
from minidl.interfaces import Array, ArrayModule, Shape
from minidl.layers.base import Layer, Weights, require_sizes, uniform_init


@dataclass(frozen=True)
class Dense(Layer):
    in_features: int
    out_features: int

    def __post_init__(self) -> None:
        require_sizes(self, in_features=self.in_features, out_features=self.out_features)

    def init(self, rng: np.random.Generator) -> Weights:
        return uniform_init(rng, (self.out_features, self.in_features))

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) > 2 or shape[-1] != self.in_features:
            hint = " (put a Flatten() before it)" if len(shape) > 1 else ""
            raise ValueError(f"takes {self.in_features} features per sample, but gets shape {shape}{hint}")
        return *shape[:-1], self.out_features

    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, Array]:
        return x @ w["weight"].T + w["bias"], x

    def backward(self, xp: ArrayModule, w: Weights, x: Array, dy: Array) -> tuple[Array, Weights]:
        return Dense.input_grad(self, xp, w, x, dy), Dense.weight_grads(self, xp, w, x, dy)

    def input_grad(self, xp: ArrayModule, w: Weights, x: Array, dy: Array) -> Array:
        return dy @ w["weight"]

    def weight_grads(self, xp: ArrayModule, w: Weights, x: Array, dy: Array) -> Weights:
        return {"weight": rows(dy).T @ rows(x), "bias": rows(dy).sum(axis=0)}

    def jvp(self, xp: ArrayModule, w: Weights, x: Array, cache: Array, dw: Weights, dx: Array) -> Array:
        return dx @ w["weight"].T + x @ dw["weight"].T + dw["bias"]

    def hvp(
        self, xp: ArrayModule, w: Weights, x: Array, cache: Array, dy: Array, vw: Weights, vx: Array
    ) -> tuple[Array, Weights]:
        return dy @ vw["weight"], {"weight": rows(dy).T @ rows(vx)}

    def per_sample_grads(self, xp: ArrayModule, w: Weights, x: Array, cache: Array, dy: Array) -> Weights:
        x, dy = (a.reshape(len(a), -1, a.shape[-1]) for a in (x, dy))  # (N, tokens, features)
        return {"weight": dy.transpose(0, 2, 1) @ x, "bias": dy.sum(axis=1)}

    def jacobian_block(self, xp: ArrayModule, w: Weights, x: Array, cache: Array, dys: list[Array]) -> Block:
        # A sequence's row is a sum of outer products, and a subclass may lay out its weights in another way.
        if x.ndim > 2 or list(w) != ["weight", "bias"]:
            return super().jacobian_block(xp, w, x, cache, dys)
        return Outer(xp.stack(dys), x)

    def row_size(self, w: Weights, shape: Shape) -> int:
        return self.in_features + self.out_features if len(shape) == 1 else super().row_size(w, shape)


def rows(a: Array) -> Array:
    """One row for each sample, or for each token."""
    return a.reshape(-1, a.shape[-1])
