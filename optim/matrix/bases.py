"""The eigenvectors in which a layer's matrix is preconditioned."""

from typing import NamedTuple

import numpy as np

from minidl.interfaces import Array, Operations

LARGEST_SIDE = 640
"""A longer side of a matrix is scaled by its diagonal alone: its eigenvectors would take too long."""


def averaged_square(backend: Operations, mean: Array | None, G: Array, beta: float) -> Array:
    """β mean + (1 − β) GGᵀ, starting from the first GGᵀ; or, if that would be too large, its diagonal."""
    square = backend.matmul(G, G.T) if len(G) <= LARGEST_SIDE else (G * G).sum(axis=1)
    return square if mean is None else beta * mean + (1 - beta) * square


class Eigenbasis(NamedTuple):
    """A symmetric matrix as Q diag(values) Qᵀ. For a diagonal one, Q is None."""

    values: Array
    Q: Array | None


def eigenbasis(backend: Operations, A: Array) -> Eigenbasis:
    """Of a semidefinite matrix, or of its diagonal. If A is not finite, neither are the values."""
    if A.ndim == 1 or not backend.all_finite(A):
        return Eigenbasis(A if A.ndim == 1 else A.diagonal() * np.nan, None)
    values, Q = np.linalg.eigh(backend.to_host(A))
    return Eigenbasis(backend.asarray(np.maximum(values, 0)), backend.asarray(Q))


def rotated(backend: Operations, left: Eigenbasis, M: Array, right: Eigenbasis) -> Array:
    """Q_Lᵀ M Q_R: M in the two eigenbases."""
    M = M if left.Q is None else backend.matmul(left.Q.T, M)
    return M if right.Q is None else backend.matmul(M, right.Q)


def rotated_back(backend: Operations, left: Eigenbasis, M: Array, right: Eigenbasis) -> Array:
    """Q_L M Q_Rᵀ."""
    M = M if left.Q is None else backend.matmul(left.Q, M)
    return M if right.Q is None else backend.matmul(M, right.Q.T)


def is_due(t: int, every: int) -> bool:
    """Whether to find new eigenvectors at step t. They change fastest at first: at steps 1, 2, 4, 8, ..."""
    return t % every == 0 or (t < every and t.bit_count() == 1)
