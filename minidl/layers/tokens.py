"""The two learned tables at the start of a sequence model. t counts the tokens of sample n.

Embedding   y[n, t] = W[x[n, t]]         dW[i] = Σ dy[n, t], over the tokens with x[n, t] = i
Positions   y[n, t] = x[n, t] + W[t]     dW[t] = Σₙ dy[n, t]        dx = dy
"""

from dataclasses import dataclass

import numpy as np

from minidl.interfaces import Array, ArrayModule, Shape
from minidl.layers.base import PiecewiseLinear, Weights, require_sizes

MOST_IDS = 2**24
"""Ids travel in the model's own type, and float32 holds every whole number up to this one."""


@dataclass(frozen=True)
class Embedding(PiecewiseLinear):
    """Token ids (N, T) to (N, T, features). It must be a model's first layer."""

    count: int
    features: int

    def __post_init__(self) -> None:
        require_sizes(self, count=self.count, features=self.features)
        if self.count > MOST_IDS:
            raise ValueError(f"Embedding: count must be at most {MOST_IDS:,}, not {self.count:,}")

    def init(self, rng: np.random.Generator) -> Weights:
        return {"weight": rng.standard_normal((self.count, self.features))}

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 1:
            raise ValueError(f"takes one row of token ids per sample, but gets shape {shape}")
        return shape[0], self.features

    def check_input(self, x: Array) -> None:
        wrong = (x < 0) | (x >= self.count) | (x != np.floor(x))
        if wrong.any():
            n, t = divmod(int(wrong.argmax()), x.shape[1])
            last = self.count - 1
            raise ValueError(
                f"token ids must be whole numbers from 0 to {last}, but x[{n}, {t}] is {x[n, t]}"
            )

    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, Array]:
        ids = xp.floor(x.astype("float64") + 0.5).astype("int64")
        return w["weight"][ids], ids

    def backward(self, xp: ArrayModule, w: Weights, ids: Array, dy: Array) -> tuple[Array, Weights]:
        dW = xp.zeros(w["weight"].shape, dy.dtype)
        xp.add.at(dW, ids, dy)  # dW[ids] += dy would count a repeated id only once
        return xp.zeros(ids.shape, dy.dtype), {"weight": dW}

    def jvp(self, xp: ArrayModule, w: Weights, x: Array, ids: Array, dw: Weights, dx: Array) -> Array:
        return dw["weight"][ids]

    def per_sample_grads(self, xp: ArrayModule, w: Weights, x: Array, ids: Array, dy: Array) -> Weights:
        dW = xp.zeros((len(x), *w["weight"].shape), dy.dtype)
        xp.add.at(dW, (xp.arange(len(x))[:, None], ids), dy)
        return {"weight": dW}


@dataclass(frozen=True)
class Positions(PiecewiseLinear):
    """Adds a learned vector for each position to (N, T, features), for any T up to `length`."""

    length: int
    features: int

    def __post_init__(self) -> None:
        require_sizes(self, length=self.length, features=self.features)

    def init(self, rng: np.random.Generator) -> Weights:
        return {"weight": rng.standard_normal((self.length, self.features))}

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 2 or shape[0] > self.length or shape[1] != self.features:
            raise ValueError(
                f"takes up to {self.length} tokens of {self.features} features, but gets {shape}"
            )
        return shape

    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, None]:
        return x + w["weight"][: x.shape[1]], None

    def backward(self, xp: ArrayModule, w: Weights, cache: None, dy: Array) -> tuple[Array, Weights]:
        return dy, {"weight": self.padded(xp, dy.sum(axis=0))}

    def jvp(self, xp: ArrayModule, w: Weights, x: Array, cache: None, dw: Weights, dx: Array) -> Array:
        return dx + dw["weight"][: x.shape[1]]

    def per_sample_grads(self, xp: ArrayModule, w: Weights, x: Array, cache: None, dy: Array) -> Weights:
        return {"weight": self.padded(xp, dy)}

    def padded(self, xp: ArrayModule, dW: Array) -> Array:
        """With zeros for the positions that the sequence does not reach."""
        full = xp.zeros((*dW.shape[:-2], self.length, self.features), dW.dtype)
        full[..., : dW.shape[-2], :] = dW
        return full
