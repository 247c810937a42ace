"""A network's Jacobian J, kept as one block of columns per layer and never formed whole.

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
from typing import Any, NamedTuple, TypeAlias

from minidl.interfaces import Array, Operations


@dataclass
class Rows:
    """A block that is stored as it is."""

    J: Array  # (R·N, weights)

    @property
    def columns(self) -> int:
        return int(self.J.shape[1])

    def write(self, backend: Operations, out: Array) -> None:
        out[...] = self.J

    def gram(self, backend: Operations) -> Array:
        return backend.gram(self.J)

    def times(self, backend: Operations, v: Array) -> Array:
        return self.J @ v

    def transpose_times(self, backend: Operations, z: Array, out: Array) -> None:
        backend.matmul(z[None, :], self.J, out[None, :])

    def squared_column_norms(self, backend: Operations) -> Array:
        return (self.J**2).sum(axis=0)

    def enlarged(self, backend: Operations, R: int, N: int) -> Rows:
        return Rows(backend.empty((R * N, self.columns), self.J.dtype))

    def insert(self, piece: Any, rows: slice, samples: slice, N: int) -> None:
        place = self.J.reshape(-1, N, self.columns)[rows, samples]
        place[...] = piece.J.reshape(place.shape)


@dataclass
class Outer:
    """A dense layer's block, stored as its two factors."""

    delta: Array  # (R, N, outputs)
    a: Array  # (N, inputs)

    @property
    def columns(self) -> int:
        return int(self.delta.shape[2] * (self.a.shape[1] + 1))

    def write(self, backend: Operations, out: Array) -> None:
        outputs = self.delta.shape[2]
        backend.outer_rows(self.delta, self.a, out[:, :-outputs])
        out[:, -outputs:] = self.delta.reshape(-1, outputs)

    def gram(self, backend: Operations) -> Array:
        R, N, _ = self.delta.shape
        inputs = backend.gram(self.a) if R == 1 else backend.matmul(self.a, self.a.T)
        inputs += 1
        gram = backend.gram(self.delta.reshape(R * N, -1)).reshape(R, N, R, N)
        gram *= inputs[:, None, :]
        return gram.reshape(R * N, R * N)

    def times(self, backend: Operations, v: Array) -> Array:
        outputs = self.delta.shape[2]
        dy = backend.matmul(self.a, v[:-outputs].reshape(outputs, -1).T) + v[-outputs:]
        return (self.delta * dy).sum(axis=2).reshape(-1)

    def transpose_times(self, backend: Operations, z: Array, out: Array) -> None:
        R, N, outputs = self.delta.shape
        dy = (self.delta * z.reshape(R, N, 1)).sum(axis=0)
        backend.matmul(dy.T, self.a, out[:-outputs].reshape(outputs, -1))
        out[-outputs:] = dy.sum(axis=0)

    def squared_column_norms(self, backend: Operations) -> Array:
        squares = (self.delta**2).sum(axis=0)
        return backend.xp.concatenate([backend.matmul(squares.T, self.a**2).ravel(), squares.sum(axis=0)])

    def enlarged(self, backend: Operations, R: int, N: int) -> Outer:
        outputs, inputs, dtype = self.delta.shape[2], self.a.shape[1], self.a.dtype
        return Outer(backend.empty((R, N, outputs), dtype), backend.empty((N, inputs), dtype))

    def insert(self, piece: Any, rows: slice, samples: slice, N: int) -> None:
        self.delta[rows, samples], self.a[samples] = piece.delta, piece.a


Block: TypeAlias = Rows | Outer


class Piece(NamedTuple):
    """Some of the R rows of some of the N samples."""

    rows: slice
    samples: slice
    J: Jacobian


@dataclass
class Jacobian:
    backend: Operations
    blocks: list[Block]
    rows: int
    dtype: Any

    @staticmethod
    def joined(pieces: Iterable[Piece], R: int, N: int) -> Jacobian:
        blocks: list[Block] = []
        for rows, samples, J in pieces:
            if J.rows == R * N:
                return J
            blocks = blocks or [block.enlarged(J.backend, R, N) for block in J.blocks]
            for block, piece in zip(blocks, J.blocks):
                block.insert(piece, rows, samples, N)
        return Jacobian(J.backend, blocks, R * N, J.dtype)

    @property
    def columns(self) -> int:
        return sum(block.columns for block in self.blocks)

    def placed(self) -> list[tuple[Block, slice]]:
        stops = accumulate(block.columns for block in self.blocks)
        return [(block, slice(stop - block.columns, stop)) for block, stop in zip(self.blocks, stops)]

    def dense(self) -> Array:
        J = self.backend.empty((self.rows, self.columns), self.dtype)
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
        product = self.backend.empty((self.columns,), self.dtype)
        for block, columns in self.placed():
            block.transpose_times(self.backend, z, product[columns])
        return product

    def squared_column_norms(self) -> Array:
        """The diagonal of JᵀJ."""
        norms = [block.squared_column_norms(self.backend) for block in self.blocks]
        return self.backend.xp.concatenate(norms)
