"""The forward pass of one sample, as when an agent chooses its action.

A tile would be all but empty, so the lanes hold pixels instead, and in a dense layer features. The reference
layers, run on an image of its own offsets, say where each number goes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from minidl import layers
from minidl.backends.numba import moves
from minidl.backends.numba.code import LINE
from minidl.backends.numba.elementwise import apply, copy
from minidl.backends.numba.lowering import ACTIVATIONS, INPUT, OUTPUT, WEIGHTS, window_call
from minidl.backends.numba.products import multiply
from minidl.backends.numba.program import Buffer, Call, Program, argument, offsets, pairs, spans
from minidl.interfaces import Array, Shape

LARGEST_INDEX = 2**23
"""Entries in one table of offsets. A larger image goes through the tiles."""


class Single(NamedTuple):
    program: Program
    output_shape: Shape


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


def single_plan(run: Sequence[layers.Layer], shape: Shape, itemsize: int) -> Single | None:
    p, L = Program(itemsize), LINE // itemsize
    x, W = argument(INPUT), argument(WEIGHTS)
    where = np.arange(math.prod(shape)).reshape(shape)  # the offset of each activation in x
    for layer in run:
        shape = layer.output_shape(shape) or ()
        units, pixels = shape[0], math.prod(shape[1:])
        if isinstance(layer, layers.Dense):
            x, y, fan_in = flat(p, x, where), p.shared(units), where.size
            i, j, whole = (
                pairs(np.arange(units), offsets((units, fan_in))),
                np.zeros((1, 2), int),
                fan_in - fan_in % L,
            )
            vectors, rest = np.arange(0, whole, L), np.arange(whole, fan_in)
            p.once(
                multiply(
                    "broadcast", y, W, x, i=i, j=j, k=pairs(rest, rest), bias=W + units * fan_in, ragged=1
                )
            )
            if whole:
                p.once(multiply("dot", y, W, x, i=i, j=j, k=pairs(vectors, vectors), add=True))
            x, W, where = y, W + units * (fan_in + 1), np.arange(units)
        elif isinstance(layer, layers.Conv2d | layers.MaxPool2d | layers.AvgPool2d):
            fan_in = len(where) * layer.kernel_size**2
            if fan_in * pixels > LARGEST_INDEX:
                return None
            conv = (
                layer
                if isinstance(layer, layers.Conv2d)
                else layers.Conv2d(units, 1, layer.kernel_size, layer.step)
            )
            X, row = picked(p, x, conv.unfold(np, where[None] + 1) - 1)
            x, planes, j = p.shared(units * row), offsets((units, row)), pairs(*[np.arange(0, row, L)] * 2)
            if layer is conv:
                i, k = (
                    pairs(planes, offsets((units, fan_in))),
                    pairs(np.arange(fan_in), offsets((fan_in, row))),
                )
                p.once(multiply("broadcast", x, W, X, i=i, j=j, k=k, bias=W + units * fan_in))
                W += units * (fan_in + 1)
            else:
                taps = np.arange(layer.kernel_size**2)
                tables = pairs(planes, planes * len(taps)), j, pairs(taps, taps * row)
                if isinstance(layer, layers.MaxPool2d):
                    p.once(window_call(moves.max_pool, x, X, tables, p.shared(units * row), relu=False))
                else:
                    p.once(window_call(moves.gather, x, X, tables))
            where = (planes[:, None] + np.arange(pixels)).reshape(shape)
        elif type(layer) in ACTIVATIONS:
            size = int(where.flat[-1]) + 1
            y = p.shared(size)
            p.once(apply(ACTIVATIONS[type(layer)][0], size, y, x))
            x = y
    p.once(apply(copy, where.size, argument(OUTPUT), flat(p, x, where)))
    return Single(p.finish(), shape)
