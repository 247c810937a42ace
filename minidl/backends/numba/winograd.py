"""Kernels for Winograd's convolution, which trades most multiplications for a few additions.

A square of m×m outputs depends on n×n inputs d and k×k weights g, where n = m + k − 1. Multiplying two
polynomials through their values at n points, and transposing that algorithm, gives

    y = Aᵀ [(G g Gᵀ) ⊙ (Bᵀ d B)] A

with n² products in place of m²k². The sum over channels is taken inside the brackets, where it is one matrix
product for each of the n² entries. See Lavin and Gray, "Fast algorithms for convolutional neural networks".

Each kernel here applies one of the matrices to both sides of many squares. On the transformed side, the
entries of a square lie `stride` apart.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from minidl.backends.numba.code import Code, Int, IntTable, Memory, Real
from minidl.backends.numba.moves import some_lanes, transposed

POINTS: dict[int, list[float]] = {4: [1], 6: [2 / 3, 3 / 2], 7: [0.3, 1, 2], 8: [1 / 2, 1, 2]}
"""For each n, the points ±p that round least. The others are ∞ and, for even n, 0."""

Factors = tuple[tuple[tuple[float, ...], ...], ...]
"""Sparse matrices to apply in turn."""


@cache
def matrices(m: int, k: int) -> dict[str, Factors]:
    """A, G, Bᵀ and the transposes of A and G. The rows for p and −p share their even and odd parts."""
    n = m + k - 1
    points = np.array([sign * p for p in POINTS[n] for sign in (1, -1)] + [0] * (1 - n % 2))
    A, G = (np.vstack([np.vander(points, size, increasing=True), np.eye(size)[-1]]) for size in (m, k))
    Bt = np.array([*(np.append(0, np.poly(np.delete(points, i))) for i in range(n - 1)), np.poly(points)])
    G[:-1] /= np.array([np.polyval(row, p) for row, p in zip(Bt, points)])[:, None]
    Bt, butterfly = Bt[:, ::-1], np.eye(n)
    for i in range(0, 2 * len(POINTS[n]), 2):
        butterfly[i : i + 2, i : i + 2] = [[1, 1], [1, -1]]
    factors = {}
    for name, matrix in {"A": A, "G": G, "Bt": Bt}.items():
        parts = np.linalg.solve(butterfly, matrix)
        parts[abs(parts) < 1e-12] = 0
        factors[name], factors[name + "t"] = (parts, butterfly), (butterfly.T, parts.T)
    return {name: tuple(tuple(map(tuple, f.tolist())) for f in both) for name, both in factors.items()}


def combination(code: Code, row: Sequence[float], vectors: Sequence[Real]) -> Real:
    """Σ row[i]·vectors[i]. It starts with a coefficient of 1, if there is one, which saves a product."""
    (first, total), *rest = sorted(((c, v) for c, v in zip(row, vectors) if c), key=lambda term: term[0] != 1)
    total = total * first
    for c, v in rest:
        total = total + v if c == 1 else total - v if c == -1 else code.math("fmuladd", v, c, total)
    return total


def both_sides(code: Code, factors: Factors, load: Any, store: Any) -> None:
    """Store the entries of F S Fᵀ, where F is the product of the factors. Entries go by their numbers."""

    def times(vectors: list[Real]) -> list[Real]:
        for factor in factors:
            vectors = [combination(code, row, vectors) for row in factor]
        return vectors

    before, after = len(factors[0][0]), len(factors[-1])
    columns = [times([load(row * before + column) for row in range(before)]) for column in range(before)]
    for row in range(after):
        for column, value in enumerate(times([column[row] for column in columns])):
            store(row * after + column, value)


def entries(place: Memory, stride: Int) -> tuple[Any, Any]:
    """Load and store for a transformed square."""
    return lambda e: place[stride * e], lambda e, value: (place + stride * e).store(value)


def from_image(
    code: Code, planes: IntTable, out: Memory, image: Memory, pixels: IntTable, stride: Int, *, F: Factors
) -> None:
    """`pixels` has the (offset, lanes that exist) of each square's pixels. The results lie side by side."""
    size = len(F[0][0]) ** 2
    for to, origin in planes:
        for square in code.range(0, pixels.rows // size):

            def load(e: int, plane: Memory = image + origin, first: Int = square * (2 * size)) -> Real:
                return some_lanes(plane + pixels[first + 2 * e], pixels[first + 2 * e + 1])

            both_sides(code, F, load, entries(out + to + square * code.lanes, stride)[1])


def from_image_across_channels(
    code: Code,
    planes: IntTable,
    out: Memory,
    image: Memory,
    pixels: IntTable,
    stride: Int,
    plane: Int,
    room: Memory,
    *,
    F: Factors,
) -> None:
    """The same for a vector's worth of planes at a time, with a result for each lane of each square."""
    L, size = code.lanes, len(F[0][0]) ** 2
    for to, origin in planes:
        for square in code.range(0, pixels.rows // size):
            for e in code.range(0, size):
                offset, lanes = (pixels[(square * size + e) * 2 + n] for n in range(2))
                channels = [some_lanes(image + origin + offset + plane * c, lanes) for c in range(L)]
                for sample, vector in enumerate(transposed(code, channels)):
                    room[(e + sample * size) * L] = vector
            for lane in code.range(0, L):
                load = entries(room + lane * (size * L), code.int(L))[0]
                both_sides(code, F, load, entries(out + to + (square * L + lane) * L, stride)[1])


def to_image(
    code: Code,
    planes: IntTable,
    image: Memory,
    source: Memory,
    corners: IntTable,
    stride: Int,
    down: Int,
    across: Int,
    bias: Memory | None = None,
    *,
    F: Factors,
) -> None:
    """A row of `planes` ends with the channel's number. `down` and `across` lead to the next pixels."""
    m = len(F[-1])
    for to, origin, channel in planes:
        b = bias.broadcast(channel) if bias else None
        for square in code.range(0, corners.rows):
            corner = corners[square]

            def store(e: int, value: Real, start: Memory = image + to + corner, b: Any = b) -> None:
                start[down * (e // m) + across * (e % m)] = value if b is None else value + b

            both_sides(code, F, entries(source + origin + square * code.lanes, stride)[0], store)


def from_weights(
    code: Code, blocks: IntTable, rows: IntTable, U: Memory, W: Memory, stride: Int, step: Int, *, F: Factors
) -> None:
    """Both tables have offsets in (U, W). The lanes of U hold squares of weights that lie `step` apart."""
    L, taps = code.lanes, len(F[0][0]) ** 2
    for u, w in ((U + u0 + u1, W + w0 + w1) for u0, w0 in blocks for u1, w1 in rows):
        g: list[Real] = []
        for tap in range(0, taps, L):
            count = code.int(min(L, taps - tap))
            g += transposed(code, [(w + step * lane + tap).load(count) for lane in range(L)])
        both_sides(code, F, g.__getitem__, entries(u, stride)[1])


def to_weights(
    code: Code, blocks: IntTable, rows: IntTable, U: Memory, W: Memory, stride: Int, step: Int, *, F: Factors
) -> None:
    """The transpose of `from_weights`."""
    L, taps = code.lanes, len(F[-1]) ** 2
    for u, w in ((U + u0 + u1, W + w0 + w1) for u0, w0 in blocks for u1, w1 in rows):
        g: dict[int, Real] = {}
        both_sides(code, F, entries(u, stride)[0], g.__setitem__)
        for tap in range(0, taps, L):
            for lane, row in enumerate(transposed(code, [g[min(tap + n, taps - 1)] for n in range(L)])):
                (w + step * lane + tap).store(row, code.int(min(L, taps - tap)))
