"""The forward pass of one sample, as when an agent chooses its action.

A tile would be all but empty, so the lanes hold pixels instead, and in a dense layer features. The reference
layers, run on an image of its own offsets, say where each number goes.
"""

import math

import numpy as np

from minidl.backends.numba import moves
from minidl.backends.numba.program import Buffer, Call, Program, offsets, spans
from minidl.interfaces import Array, Shape
from minidl.layers import Conv2d

LARGEST_INDEX = 2**23
"""Entries in one table of offsets. A larger image goes through the tiles."""


def picked(p: Program, x: Buffer, where: Array) -> tuple[Buffer, int]:
    """x[where] for a matrix of offsets, with its rows padded to whole vectors; and such a row's length."""
    index = np.pad(where, [(0, 0), (0, -where.shape[1] % p.lanes)], constant_values=-1).astype(
        np.int32, order="C"
    )
    out = p.shared(index.size)
    p.once(Call(moves.pick, (spans(index.size), out, x, index.ravel().view(np.int64)), {}, 2 * index.size))
    return out, index.shape[1]


def flat(p: Program, x: Buffer, where: Array) -> Buffer:
    return x if where.flat[-1] == where.size - 1 else picked(p, x, where.reshape(1, -1))[0]


def unfolded(
    p: Program, x: Buffer, where: Array, conv: Conv2d, shape: Shape
) -> tuple[Buffer, int, tuple[Buffer, Array]] | None:
    """The convolution's matrix X, the length of its rows, and room for an image of `shape` in such rows."""
    pixels = math.prod(shape[1:])
    if len(where) * conv.kernel_size**2 * pixels > LARGEST_INDEX:
        return None
    X, row = picked(p, x, conv.unfold(np, where[None] + 1) - 1)
    return X, row, (p.shared(shape[0] * row), offsets((shape[0], row), (pixels, 1)).reshape(shape))
