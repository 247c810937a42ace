"""The matrices S, one per sample, with SᵀS = ∇²ℓ (see `losses`). Only their products are needed.

With K outputs, S has K² entries. The built-in losses never form it, so thousands of classes cost little.
"""

from typing import NamedTuple, Protocol

from minidl.interfaces import Array, Scalar, Shape


class Factor(Protocol):
    @property
    def size(self) -> int:
        """How many numbers it stores."""

    def times(self, v: Array) -> Array:
        """Sv for each sample: (N, K) to (N, R)."""

    def transpose_times(self, u: Array) -> Array:
        """Sᵀu for each sample: (N, R) to (N, K)."""


class Matrices(NamedTuple):
    S: Array  # (N, R, K)

    @property
    def size(self) -> int:
        return int(self.S.size)

    def times(self, v: Array) -> Array:
        return (self.S @ v[:, :, None])[:, :, 0]

    def transpose_times(self, u: Array) -> Array:
        return u * self.S[:, 0] if u.shape[1] == 1 else (u[:, None, :] @ self.S)[:, 0]


class Deviations(NamedTuple):
    """S = diag(d)(I − 1qᵀ): row k measures how far output k moves from a weighted mean of the outputs."""

    d: Array  # (N, K)
    q: Array  # (N, K)

    @property
    def size(self) -> int:
        return int(self.d.size + self.q.size)

    def times(self, v: Array) -> Array:
        return self.d * (v - (self.q * v).sum(axis=1, keepdims=True))

    def transpose_times(self, u: Array) -> Array:
        du = self.d * u
        return du - self.q * du.sum(axis=1, keepdims=True)


class Scaling(NamedTuple):
    """S = dI."""

    d: Scalar
    size: int = 1

    def times(self, v: Array) -> Array:
        return self.d * v

    def transpose_times(self, u: Array) -> Array:
        return self.d * u


class Sequences(NamedTuple):
    """A multiple of S, for outputs of shape (N, T, K) that S sees as a matrix of so many rows."""

    S: Factor
    rows: int
    shape: Shape
    multiple: float

    @property
    def size(self) -> int:
        return self.S.size

    def times(self, v: Array) -> Array:
        return self.multiple * self.S.times(v.reshape(self.rows, -1)).reshape(len(v), -1)

    def transpose_times(self, u: Array) -> Array:
        return self.multiple * self.S.transpose_times(u.reshape(self.rows, -1)).reshape(self.shape)
