"""The Cholesky factor A = CCᵀ on all threads. LAPACK would have only one, since BLAS is held to one thread.

Tile t holds L rows of the matrix in its lanes. The columns are found L at a time, from left to right:

    s = A[i, j] − Σₖ C[i, k]·C[j, k] over k < j        C[j, j] = √s        C[i, j] = s / C[j, j]

Most of the sum is over earlier blocks of columns, and that part is one call of `product`.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from minidl.backends.numba import moves
from minidl.backends.numba.code import Code, IntTable, Memory
from minidl.backends.numba.pool import THREADS
from minidl.backends.numba.products import multiply
from minidl.backends.numba.program import Call, Program, argument, offsets, pairs

SIZES = range(256, 1500)
"""Beyond these, the factor falls out of the cache."""


def finish_columns(code: Code, places: IntTable, C: Memory, sums: Memory) -> None:
    """For each (place in C, place in sums), finish L columns of a tile. The first holds the diagonal."""
    L, diagonal = code.lanes, C + places[0]
    inverses: list[Any] = []
    for j in range(L):
        s = diagonal[j * L] - (sums + places[1])[j * L]
        for k in range(j):
            s = s - diagonal[k * L] * diagonal.broadcast(code.int(k * L + j))
        diagonal[j * L] = s
        inverses.append(1 / np.sqrt(diagonal.broadcast(code.int(j * L + j))))
        diagonal[j * L] = s * inverses[j]
    for row in code.range(1, places.rows):
        tile, earlier = C + places[row * 2], sums + places[row * 2 + 1]
        columns: list[Any] = []
        for j in range(L):
            s = tile[j * L] - earlier[j * L]
            for k, column in enumerate(columns):
                s = code.math("fmuladd", -column, diagonal.broadcast(code.int(k * L + j)), s)
            columns.append(s * inverses[j])
            tile[j * L] = columns[j]


@lru_cache(4)
def factor(n: int, itemsize: int) -> Program:
    """For the array a, whose lower triangle becomes C. It has NaN unless a is positive definite."""
    p = Program(itemsize, n)
    L, tiles = p.lanes, np.arange(p.tiles)
    stride = (p.tiles * L + 1) * L
    C, sums = p.shared(p.tiles * stride), p.shared(p.tiles * L * L)

    def move(kernel: Callable[..., None]) -> Iterator[Call]:
        for t in range(p.tiles):
            columns = np.array([[0, min(n, (t + 1) * L)]])
            yield Call(
                kernel, (columns, C + t * stride, argument(1) + t * L * n, n, n - t * L), {}, 8 * t * L
            )

    p.once(*move(moves.pack))
    lanes, k = np.arange(L), pairs(offsets((n, L)), offsets((n, L)))
    in_sums, in_C = tiles * L * L, tiles * stride
    for t in range(p.tiles):
        i, j = pairs(lanes * L, t * stride + lanes), pairs(in_sums[t:], in_C[t:])
        call = multiply("broadcast", sums, C, C, i=i, j=j, k=k[: t * L])
        p.in_parallel([[piece] for piece in call.split(THREADS)])
        p.in_parallel([[Call(finish_columns, (pairs(in_C[t:] + t * L * L, in_sums[t:]), C, sums), {}, 0)]])
    p.once(*move(moves.unpack))
    return p.finish()
