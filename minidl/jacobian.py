"""A network's Jacobian J, kept as one block of columns a layer and never formed whole.

J has R rows for each of N samples; row r of sample n is row rN + n. Whatever Levenberg-Marquardt
needs is a sum or a concatenation over the blocks:

    JJᵀ = Σ JₗJₗᵀ        Jv = Σ Jₗvₗ        Jᵀz = (J₁ᵀz, J₂ᵀz, ...)

A dense layer holds most of the weights, yet its block is tiny: each row is the outer product of
that row's sensitivities δ and that sample's inputs a, followed by δ for the bias. So

    JₗJₗᵀ = (AAᵀ + 1) ∘ (ΔΔᵀ)
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import TYPE_CHECKING, Any, TypeAlias

from minidl.interfaces import Array

if TYPE_CHECKING:
    from minidl.backends import Backend


@dataclass
class Rows:
    """A block that is stored as it is."""

    J: Array  # (R·N, weights)

    @property
    def columns(self) -> int:
        return int(self.J.shape[1])

    def write(self, backend: Backend, out: Array) -> None:
        out[...] = self.J

    def gram(self, backend: Backend) -> Array:
        return backend.gram(self.J)

    def times(self, backend: Backend, v: Array) -> Array:
        return self.J @ v

    def transpose_times(self, backend: Backend, z: Array) -> list[Array]:
        return [backend.matmul(z[None, :], self.J)]

    def squared_column_norms(self, backend: Backend) -> list[Array]:
        return [(self.J**2).sum(axis=0)]


@dataclass
class Outer:
    """A dense layer's block, stored as its two factors."""

    delta: Array  # (R, N, outputs)
    a: Array  # (N, inputs)

    @property
    def columns(self) -> int:
        return int(self.delta.shape[2] * (self.a.shape[1] + 1))

    def write(self, backend: Backend, out: Array) -> None:
        outputs = self.delta.shape[2]
        backend.outer_rows(self.delta, self.a, out[:, :-outputs])
        out[:, -outputs:] = self.delta.reshape(-1, outputs)

    def gram(self, backend: Backend) -> Array:
        R, N, _ = self.delta.shape
        inputs = backend.gram(self.a) if R == 1 else backend.matmul(self.a, self.a.T)
        inputs += 1
        gram = backend.gram(self.delta.reshape(R * N, -1)).reshape(R, N, R, N)
        gram *= inputs[:, None, :]
        return gram.reshape(R * N, R * N)

    def times(self, backend: Backend, v: Array) -> Array:
        outputs = self.delta.shape[2]
        dy = backend.matmul(self.a, v[:-outputs].reshape(outputs, -1).T) + v[-outputs:]
        return (self.delta * dy).sum(axis=2).reshape(-1)

    def transpose_times(self, backend: Backend, z: Array) -> list[Array]:
        dy = (self.delta * z.reshape(len(self.delta), -1, 1)).sum(axis=0)
        return [backend.matmul(dy.T, self.a), dy.sum(axis=0)]

    def squared_column_norms(self, backend: Backend) -> list[Array]:
        squares = (self.delta**2).sum(axis=0)
        return [backend.matmul(squares.T, self.a**2), squares.sum(axis=0)]


Block: TypeAlias = Rows | Outer


@dataclass
class Jacobian:
    backend: Backend
    blocks: list[Block]
    rows: int
    dtype: Any

    def placed(self) -> list[tuple[Block, slice]]:
        stops = accumulate(block.columns for block in self.blocks)
        return [(block, slice(stop - block.columns, stop)) for block, stop in zip(self.blocks, stops)]

    def dense(self) -> Array:
        J = self.backend.xp.empty((self.rows, sum(block.columns for block in self.blocks)), self.dtype)
        for block, columns in self.placed():
            block.write(self.backend, J[:, columns])
        return J

    def gram(self) -> Array:
        """The lower triangle of JJᵀ."""
        gram = self.blocks[0].gram(self.backend)
        for block in self.blocks[1:]:
            gram += block.gram(self.backend)
        return gram

    def times(self, v: Array) -> Array:
        """Jv."""
        return sum(block.times(self.backend, v[columns]) for block, columns in self.placed())

    def transpose_times(self, z: Array) -> Array:
        """Jᵀz."""
        return self.joined(block.transpose_times(self.backend, z) for block in self.blocks)

    def squared_column_norms(self) -> Array:
        """The diagonal of JᵀJ."""
        return self.joined(block.squared_column_norms(self.backend) for block in self.blocks)

    def joined(self, blocks: Iterable[list[Array]]) -> Array:
        return self.backend.xp.concatenate([part.reshape(-1) for parts in blocks for part in parts])
