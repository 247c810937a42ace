"""Each built-in layer as kernel calls on tiles. The equations are those of `minidl.layers`.

A tile of images is stored as (C, H, W, lanes) and a tile of features as (features, lanes): Flatten is free.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from minidl import layers
from minidl.backends.numba import elementwise, moves
from minidl.backends.numba.elementwise import apply, zero
from minidl.backends.numba.products import multiply
from minidl.backends.numba.program import Buffer, Call, Program, argument, offsets, pairs, spans
from minidl.interfaces import Array, Shape

WEIGHTS, ONES, INPUT, OUTPUT, DW, DX = range(2, 8)
"""The slots of a network's programs. OUTPUT and the last two are read or written, as the program needs."""

LARGE, BAND = 2**21, 32
"""Past this many weights, a dense layer is read this many rows at a time."""

ACTIVATIONS: dict[type, tuple[Any, Any]] = {
    layers.ReLU: (elementwise.relu, elementwise.relu_slope),
    layers.Tanh: (elementwise.tanh, elementwise.tanh_slope),
    layers.Sigmoid: (elementwise.sigmoid, elementwise.sigmoid_slope),
}


def move_rows(
    kernel: Any, tile: Buffer, slot: int, columns: int, N: int, L: int, stride: int = 0, start: int = 0
) -> Call:
    """Pack or unpack some columns of the matrix in that slot, which has a row for each of N samples."""
    rows = argument(slot, L * (stride or columns)) + start
    return Call(kernel, (spans(columns, 256), tile, rows, stride or columns, N), {}, 8 * columns)


class Lowered:
    """A layer at one place in a network, for batches of N samples in vectors of L lanes."""

    weights = 0

    def __init__(self, layer: Any, shape: Shape, start: int, N: int, L: int) -> None:
        self.layer, self.shape, self.start, self.N, self.L = layer, shape, start, N, L
        self.out_shape: Shape = layer.output_shape(shape)
        self.inputs, self.outputs = math.prod(shape), math.prod(self.out_shape)

    def forward(self, p: Program, x: Buffer, y: Buffer) -> None:
        raise NotImplementedError

    def push(self, p: Program, y: Any, dx: Buffer) -> Buffer:
        """The tangent dy, for a layer without weights. y is the output, if the plan has kept it."""
        raise NotImplementedError

    def input_grad(self, p: Program, y: Any, dy: Buffer) -> Buffer:
        raise NotImplementedError


class Activation(Lowered):
    def forward(self, p: Program, x: Buffer, y: Buffer) -> None:
        p.each_tile(apply(ACTIVATIONS[type(self.layer)][0], self.inputs * self.L, y, x))

    def push(self, p: Program, y: Any, dx: Buffer) -> Buffer:
        return self.input_grad(p, y, dx)

    def input_grad(self, p: Program, y: Any, dy: Buffer) -> Buffer:
        p.each_tile(apply(ACTIVATIONS[type(self.layer)][1], self.inputs * self.L, dy, y))
        return dy


def window_call(
    kernel: Any, small: Buffer, large: Buffer, tables: tuple[Array, ...], *more: Buffer, **options: Any
) -> Call:
    planes, pixels, taps = tables
    return Call(kernel, (planes, small, large, pixels, taps, *more), options, 4 * math.prod(map(len, tables)))


def window_tables(small: Shape, large: Shape, size: int, stride: int, L: int) -> tuple[Array, Array, Array]:
    """The planes, pixels and taps of the kernels in `moves`."""
    (C, h, w), (_, H, W) = small, large
    planes = pairs(offsets((C, h * w * L)), offsets((C, H * W * L)))
    pixels = pairs(offsets((h * w, L)), offsets((h, stride * W * L), (w, stride * L)))
    return planes, pixels, pairs(np.arange(size**2), offsets((size, W * L), (size, L)))


class Pool(Lowered):
    winners: tuple[Buffer, ...] = ()
    """Where max pooling keeps them."""
    relu = False
    """Whether it does the work of a ReLU next to it as well."""

    @property
    def tables(self) -> tuple[Array, ...]:
        return window_tables(self.out_shape, self.shape, self.layer.kernel_size, self.layer.step, self.L)

    def forward(self, p: Program, x: Buffer, y: Buffer) -> None:
        if self.winners:
            p.each_tile(window_call(moves.max_pool, y, x, self.tables, *self.winners, relu=self.relu))
        else:
            p.each_tile(window_call(moves.gather, y, x, self.tables))

    def push(self, p: Program, y: Any, dx: Buffer) -> Buffer:
        dy = p.temporary(self.outputs * self.L)
        p.each_tile(window_call(moves.gather, dy, dx, self.tables, *self.winners))
        return dy

    def input_grad(self, p: Program, y: Any, dy: Buffer) -> Buffer:
        dx, size = p.temporary(self.inputs * self.L), self.layer.kernel_size
        overlap = self.layer.step < size
        if overlap or self.outputs * size**2 != self.inputs:
            p.each_tile(apply(zero, self.inputs * self.L, dx))
        p.each_tile(window_call(moves.scatter, dy, dx, self.tables, *self.winners, add=overlap))
        return dx


class Linear(Lowered):
    """y = Wx + b, where W has `units` rows of `fan_in` weights."""

    units: int
    fan_in: int

    def affine(self, p: Program, slot: int, x: Buffer, y: Buffer, add: bool) -> None:
        """y = Wx + b or, with `add`, y += Wx; for the weights in that slot."""
        raise NotImplementedError

    def weight_grad(self, p: Program, x: Buffer, dy: Buffer) -> list[Call]:
        """Write the gradient to slot DW; the calls that it returns finish the job once all tiles are done."""
        raise NotImplementedError

    def matrix(self, slot: int) -> Buffer:
        return argument(slot) + self.start

    def bias(self, slot: int) -> Buffer:
        return self.matrix(slot) + self.units * self.fan_in

    def forward(self, p: Program, x: Buffer, y: Buffer) -> None:
        self.affine(p, WEIGHTS, x, y, add=False)

    def tangent(self, p: Program, x: Buffer, dx: Buffer | None) -> Buffer:
        """dy, from dx (None stands for zero) and the weights' tangent in slot DW."""
        dy = p.temporary(self.outputs * self.L)
        self.affine(p, DW, x, dy, add=False)
        if dx is not None:
            self.affine(p, WEIGHTS, dx, dy, add=True)
        return dy

    def gradients(
        self, kind: str, out: Buffer, x: Buffer, dy: Buffer, unit: int, inputs: Array, k: Array
    ) -> list[Call]:
        """dW = dy xᵀ and db = dy·1, summed over k. One unit's dy is `unit` reals after the last one's."""
        width, rows = self.L if kind == "lanes" else 1, offsets((self.units, unit))
        i, j = (
            pairs(offsets((self.units, self.fan_in * width)), rows),
            pairs(offsets((self.fan_in, width)), inputs),
        )
        db, bias_i = out + self.units * self.fan_in * width, pairs(offsets((self.units, width)), rows)
        return [
            multiply(kind, out, dy, x, i=i, j=j, k=k, by_rows=True),
            multiply(kind, db, dy, argument(ONES), i=bias_i, j=np.zeros((1, 2), int), k=k * (1, 0)),
        ]


class Dense(Linear):
    """Its products run over all tiles at once, so that W is read once for several of them."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.units, self.fan_in, self.weights = self.outputs, self.inputs, self.outputs * (self.inputs + 1)

    def times(
        self, p: Program, W: Buffer, y: Buffer, x: Buffer, i: tuple[int, int], k: tuple[int, int], **more: Any
    ) -> Call:
        """y = Ax, where i and k are the (count, stride) of A's rows and columns in W."""
        return multiply(
            "broadcast",
            y,
            W,
            x,
            i=pairs(offsets((i[0], self.L)), offsets(i)),
            j=pairs(offsets((p.tiles, y.stride)), offsets((p.tiles, x.stride))),
            k=pairs(offsets(k), offsets((k[0], self.L))),
            by_rows=p.tiles < 8,
            **more,
        )

    def affine(self, p: Program, slot: int, x: Buffer, y: Buffer, add: bool) -> None:
        W, bias = self.matrix(slot), None if add else self.bias(slot)
        p.once(self.times(p, W, y, x, (self.units, self.fan_in), (self.fan_in, 1), bias=bias, add=add))

    def input_grad(self, p: Program, y: Any, dy: Buffer) -> Buffer:
        dx = p.temporary(self.inputs * self.L)
        # This goes down the columns of W. In a large W, only a few rows at a time can be fetched ahead.
        band, calls = BAND if self.weights > LARGE and p.tiles < 32 else self.units, []
        for row in range(0, self.units, band):
            W, k = self.matrix(WEIGHTS) + row * self.fan_in, (min(band, self.units - row), self.fan_in)
            calls.append(self.times(p, W, dx, dy + row * self.L, (self.fan_in, 1), k, add=row > 0))
        p.in_turn(calls)
        return dx

    def weight_grad(self, p: Program, x: Buffer, dy: Buffer) -> list[Call]:
        L, out = self.L, self.matrix(DW)
        tiles = pairs(offsets((p.tiles, dy.stride)), offsets((p.tiles, x.stride)))
        dW, db = self.gradients("dot", out, x, dy, L, offsets((self.fan_in, L)), tiles)
        if p.tiles < 16 and self.fan_in >= L:
            # Too few tiles to pay for adding up the lanes: put the features in the lanes instead.
            vectors = -(-self.fan_in // L)
            row = (vectors | 1) * L
            rows = p.temporary(L * row)
            p.each_tile(
                Call(moves.unpack, (spans(self.fan_in, 256), x, rows, row, self.N), {}, 8 * self.fan_in)
            )
            dW = multiply(
                "broadcast",
                out,
                dy,
                rows,
                i=pairs(offsets((self.units, self.fan_in)), offsets((self.units, L))),
                j=pairs(offsets((vectors, L)), offsets((vectors, L))),
                k=pairs(offsets((p.tiles, dy.stride), (L, 1)), offsets((p.tiles, rows.stride), (L, row)))[
                    : self.N
                ],
                ragged=self.fan_in % L,
                by_rows=True,
            )
        p.once(dW, db)
        return []


class Conv(Linear):
    """The matrix X of windows is never built: entry (tap, pixel) is x[taps[tap] + pixels[pixel]]."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        (C, H, W), pad, size, L = self.shape, self.layer.padding, self.layer.kernel_size, self.L
        self.padded_shape = C, H + 2 * pad, W + 2 * pad
        planes, self.pixels, window = window_tables(
            self.out_shape, self.padded_shape, size, self.layer.stride, L
        )
        self.taps = (offsets((C, math.prod(self.padded_shape[1:]) * L))[:, None] + window[:, 1]).ravel()
        self.planes, self.plane = planes[:, 0], len(self.pixels) * L
        self.units, self.fan_in = self.out_shape[0], len(self.taps)
        self.weights = self.units * (self.fan_in + 1)

    def zeros(self, p: Program) -> Buffer:
        size = math.prod(self.padded_shape) * self.L
        padded = p.temporary(size)
        p.each_tile(apply(zero, size, padded))
        return padded

    def copy_inside(self, p: Program, kernel: Any, plain: Buffer, padded: Buffer, **options: Any) -> None:
        corner = self.layer.padding * (self.padded_shape[2] + 1) * self.L
        tables = window_tables(self.shape, self.padded_shape, 1, 1, self.L)
        p.each_tile(window_call(kernel, plain, padded + corner, tables, **options))

    def padded(self, p: Program, x: Buffer) -> Buffer:
        if not self.layer.padding:
            return x
        padded = self.zeros(p)
        self.copy_inside(p, moves.scatter, x, padded, add=False)
        return padded

    def affine(self, p: Program, slot: int, x: Buffer, y: Buffer, add: bool) -> None:
        i, k = (
            pairs(self.planes, offsets((self.units, self.fan_in))),
            pairs(np.arange(self.fan_in), self.taps),
        )
        W, bias = self.matrix(slot), None if add else self.bias(slot)
        p.each_tile(
            multiply("broadcast", y, W, self.padded(p, x), i=i, j=self.pixels, k=k, bias=bias, add=add)
        )

    def input_grad(self, p: Program, y: Any, dy: Buffer) -> Buffer:
        padded, W = self.zeros(p), self.matrix(WEIGHTS)
        # Windows overlap, so threads may share this work only by whole channels.
        by_channel = pairs(self.taps, np.arange(self.fan_in)).reshape(self.shape[0], -1, 2)
        groups = [group.reshape(-1, 2) for group in np.array_split(by_channel, min(p.parts, len(by_channel)))]
        j, k = self.pixels[:, ::-1], pairs(offsets((self.units, self.fan_in)), self.planes)
        p.each_tile(
            *(multiply("broadcast", padded, W, dy, i=i, j=j, k=k, add=True) for i in groups), divisible=False
        )
        if not self.layer.padding:
            return padded
        dx = p.temporary(self.inputs * self.L)
        self.copy_inside(p, moves.gather, dx, padded)
        return dx

    def weight_grad(self, p: Program, x: Buffer, dy: Buffer) -> list[Call]:
        out, L = self.matrix(DW), self.L
        shares = out if p.tiles == 1 else p.temporary(self.weights)
        p.each_tile(*self.gradients("dot", shares, self.padded(p, x), dy, self.plane, self.taps, self.pixels))
        if p.tiles == 1:
            return []
        vectors = offsets((-(-self.weights // L), L))
        i, j, k = np.zeros((1, 2), int), pairs(vectors, vectors), pairs(0, offsets((p.tiles, shares.stride)))
        return [multiply("broadcast", out, argument(ONES), shares, i=i, j=j, k=k, ragged=self.weights % L)]

    def sample_grads(self, p: Program, x: Buffer, dy: Buffer) -> Buffer:
        """A tile of each sample's own gradient."""
        grads = p.temporary(self.weights * self.L)
        p.each_tile(
            *self.gradients("lanes", grads, self.padded(p, x), dy, self.plane, self.taps, self.pixels)
        )
        return grads


LOWERED: dict[type, type[Lowered]] = {
    layers.Conv2d: Conv,
    layers.Dense: Dense,
    layers.MaxPool2d: Pool,
    layers.AvgPool2d: Pool,
    **dict.fromkeys(ACTIVATIONS, Activation),
}
