"""Programs for the backend's primitives on plain arrays, each planned once for a shape and strides.

The products could be left to BLAS, but its idle threads spin, and would fight ours for the cores.
"""

from functools import lru_cache

import numpy as np

from minidl.backends.numba import elementwise, moves
from minidl.backends.numba.code import LINE
from minidl.backends.numba.products import multiply
from minidl.backends.numba.program import Call, Program, argument, offsets, pairs, spans
from minidl.interfaces import Shape

PANEL = 2**19
"""Bytes of b that are multiplied at a time: about half of a core's own cache."""


@lru_cache(128)
def matmul(M: int, K: int, N: int, a_strides: Shape, b_strides: Shape | None, itemsize: int) -> Program:
    """c = ab for the arrays (c, a, b), with strides in reals; one of b's must be 1.

    b_strides = None stands for b = aᵀ, and then only the blocks that touch the lower triangle are written.
    """
    L = LINE // itemsize
    p, (c, a, b) = Program(itemsize, N), map(argument, (1, 2, 3))
    lower, b_strides = L if b_strides is None else 0, b_strides or a_strides[::-1]
    transposed = b_strides[1] != 1
    depth = min(K, 16 * M if M < 4 and not transposed else max(256, PANEL // (N * itemsize)))
    # A Gram matrix reads each entry many times, so it pays to copy rows that lie far apart.
    packed = transposed or bool(lower and N * itemsize > 4096)
    panel = p.shared(p.tiles * (depth + 1) * L * packed)
    columns, sequence = offsets((p.tiles, L)), []
    for start in range(0, K, depth):
        k = np.arange(min(depth, K - start))
        source, b_j, b_k = b, columns, (start + k) * b_strides[0]
        left, a_i, a_k = a, offsets((M, a_strides[0])), (start + k) * a_strides[1]
        if packed:
            panel.area.tile_stride = (depth + 1) * L
            if transposed:
                p.each_tile(moves.move_rows(moves.pack, panel, 3, len(k), N, L, b_strides[1], start))
            else:
                rows = k, panel, b + start * b_strides[0], np.array([[0, N]]), b_strides[0], depth + 1
                p.once(Call(moves.cut_into_tiles, rows, {}, len(k) * N))
            source, b_j, b_k = panel, offsets((p.tiles, panel.stride)), k * L
            if lower:  # a is in the panel too
                left, a_i, a_k = panel, offsets((p.tiles, panel.stride), (L, 1))[:M], b_k
        i, j = pairs(offsets((M, N)), a_i), pairs(columns, b_j)
        call = multiply(
            "broadcast",
            c,
            left,
            source,
            i=i,
            j=j,
            k=pairs(a_k, b_k),
            add=start > 0,
            ragged=N % L,
            by_rows=N * len(k) * itemsize <= PANEL and not lower,
            lower=lower,
        )
        if packed:
            p.once(call)
        else:
            sequence.append(call)
    if sequence:
        p.in_turn(sequence)
    return p.finish()


@lru_cache(64)
def find_non_finite(size: int, itemsize: int) -> Program:
    """For the arrays (x, found)."""
    return Program.of_one_call(
        Call(elementwise.find_non_finite, (spans(size), argument(1), argument(2)), {}, size // 4), itemsize
    )


@lru_cache(16)
def take_rows(count: int, width: int, itemsize: int) -> Program:
    """For the arrays (out, source, rows)."""
    arguments = np.arange(count), *map(argument, (1, 2, 3)), np.array([[0, width]]), width
    return Program.of_one_call(Call(moves.take_rows, arguments, {}, count * width), itemsize)


@lru_cache(64)
def outer_rows(R: int, N: int, height: int, width: int, strides: Shape, itemsize: int) -> Program:
    """For the arrays (out, u, v), whose rows have the strides (out's, u's for r, u's for n, v's)."""
    places = pairs(
        offsets((R * N, strides[0])),
        offsets((R, strides[1]), (N, strides[2])),
        offsets((R, 0), (N, strides[3])),
    )
    arguments = places, *map(argument, (1, 2, 3)), np.array([[0, width]]), height, width
    return Program.of_one_call(Call(moves.outer_rows, arguments, {}, R * N * height * width // 4), itemsize)


@lru_cache(64)
def outer_sums(C: int, N: int, height: int, width: int, stride: int, itemsize: int) -> Program:
    """For the arrays (out, u, v). The rows of out have this stride, and u and v are contiguous."""
    places = np.arange(N)[:, None] * [stride, height, width]
    starts = np.arange(C)[:, None] * [N * height, N * width]
    arguments = places, *map(argument, (1, 2, 3)), starts, np.array([[0, width]]), height, width
    cost = C * N * height * (1 + width // 4)
    return Program.of_one_call(Call(moves.outer_sums, arguments, {"terms": C}, cost), itemsize)
