"""Multi-head self-attention (Vaswani et al., 2017): a dense layer, attention itself, and a dense layer.

The first dense layer gives each token a query, a key and a value for each head. For one head of width d,
these are the rows of Q, K and V. With c = 1/√d:

    forward    S = c QKᵀ          A = softmax of each row of S          O = AV
    backward   dV = Aᵀ dO         dA = dO Vᵀ        dS = A ∘ (dA − ⟨A, dA⟩)
               dQ = c dS K        dK = c dSᵀ Q

∘ multiplies entry by entry, and ⟨A, B⟩ is the sum of each row of A ∘ B. A causal layer sets S to −∞ where the
key comes after the query. A is zero there, so the derivatives need no mask.

`jvp` applies the product rule to the forward line, and `hvp` to the backward lines. There, RA stands for the
derivative of A along the given direction, and so on.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from minidl.interfaces import Array, ArrayModule, Shape
from minidl.layers.base import Layer, Weights, require_sizes
from minidl.layers.composite import Composite
from minidl.layers.dense import Dense
from minidl.losses import softmax


@dataclass(frozen=True)
class SelfAttention(Composite):
    """(N, T, features) to the same shape, with the weights of PyTorch's `nn.MultiheadAttention`."""

    features: int
    heads: int
    causal: bool = False
    """Whether a token sees only itself and the tokens before it."""

    def __post_init__(self) -> None:
        require_sizes(self, features=self.features, heads=self.heads)
        if self.features % self.heads:
            raise ValueError(f"SelfAttention: {self.features} features do not split into {self.heads} heads")

    def parts(self) -> dict[str, Layer]:
        F, attention = self.features, Attention(self.heads, self.causal)
        return {"in_proj_": Dense(F, 3 * F), "attention.": attention, "out_proj.": Dense(F, F)}

    def init(self, rng: np.random.Generator) -> Weights:
        """As in PyTorch: Glorot's range for the first matrix, and biases of zero."""
        F, bound = self.features, math.sqrt(6 / (4 * self.features))
        first = {"in_proj_weight": rng.uniform(-bound, bound, (3 * F, F)), "in_proj_bias": np.zeros(3 * F)}
        return super().init(rng) | first | {"out_proj.bias": np.zeros(F)}

    def output_shape(self, shape: Shape) -> Shape:
        if len(shape) != 2 or shape[1] != self.features:
            raise ValueError(f"takes sequences of shape (tokens, {self.features}), but gets shape {shape}")
        return shape

    def cache_size(self, shape: Shape) -> int:
        """Q, K, V and O; and A, with room for the arrays like it that the derivatives make."""
        return 4 * math.prod(shape) + 2 * self.heads * shape[0] ** 2


class Heads(NamedTuple):
    Q: Array  # (N, heads, T, d), like K and V
    K: Array
    V: Array
    A: Array  # (N, heads, T, T)
    c: float


@dataclass(frozen=True)
class Attention(Layer):
    """Q, K and V side by side, (N, T, 3·features), to O: (N, T, features). It has no weights."""

    heads: int
    causal: bool

    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, Heads]:
        Q, K, V = self.split(x, 3)
        c, t = 1 / math.sqrt(Q.shape[-1]), xp.arange(x.shape[1])
        S = c * Q @ T(K)
        A = softmax(xp, xp.where(t <= t[:, None], S, -math.inf) if self.causal else S)
        return self.join(xp, A @ V), Heads(Q, K, V, A, c)

    def backward(self, xp: ArrayModule, w: Weights, cache: Heads, dy: Array) -> tuple[Array, Weights]:
        (Q, K, V, A, c), (dO,) = cache, self.split(dy, 1)
        dA = dO @ T(V)
        dS = A * (dA - dot(A, dA))
        return self.join(xp, c * dS @ K, c * T(dS) @ Q, T(A) @ dO), {}

    def tangents(self, cache: Heads, Rx: Array) -> tuple[Array, Array, Array, Array]:
        (Q, K, _, A, c), (RQ, RK, RV) = cache, self.split(Rx, 3)
        RS = c * (RQ @ T(K) + Q @ T(RK))
        return RQ, RK, RV, A * (RS - dot(A, RS))

    def jvp(self, xp: ArrayModule, w: Weights, x: Array, cache: Heads, dw: Weights, dx: Array) -> Array:
        _, _, RV, RA = self.tangents(cache, dx)
        return self.join(xp, RA @ cache.V + cache.A @ RV)

    def hvp(
        self, xp: ArrayModule, w: Weights, x: Array, cache: Heads, dy: Array, vw: Weights, vx: Array
    ) -> tuple[Array, Weights]:
        (Q, K, V, A, c), (dO,), (RQ, RK, RV, RA) = cache, self.split(dy, 1), self.tangents(cache, vx)
        dA, RdA = dO @ T(V), dO @ T(RV)
        dS = A * (dA - dot(A, dA))
        RdS = RA * (dA - dot(A, dA)) + A * (RdA - dot(RA, dA) - dot(A, RdA))
        return self.join(xp, c * (RdS @ K + dS @ RK), c * (T(RdS) @ Q + T(dS) @ RQ), T(RA) @ dO), {}

    def split(self, x: Array, count: int) -> Array:
        """(N, T, count·features) to (count, N, heads, T, d)."""
        return x.reshape(*x.shape[:2], count, self.heads, -1).transpose(2, 0, 3, 1, 4)

    def join(self, xp: ArrayModule, *arrays: Array) -> Array:
        """The inverse of `split`."""
        x = xp.stack(arrays).transpose(1, 3, 0, 2, 4)
        return x.reshape(*x.shape[:2], -1)


def T(a: Array) -> Array:
    """The transpose of each matrix in a stack."""
    return a.swapaxes(-1, -2)


def dot(a: Array, b: Array) -> Array:
    """⟨a, b⟩ for each row."""
    return (a * b).sum(axis=-1, keepdims=True)
