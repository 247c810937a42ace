"""Convolution on tiles."""

import math
from typing import Any

import numpy as np

from minidl.backends.numba.layers.base import Sample
from minidl.backends.numba.layers.linear import LinearTwin
from minidl.backends.numba.layers.windows import gather, scatter, window_call, window_tables
from minidl.backends.numba.passes import DW, WEIGHTS, Pass
from minidl.backends.numba.products import multiply
from minidl.backends.numba.program import Buffer, Program, offsets, pairs
from minidl.backends.numba.single import unfolded
from minidl.interfaces import Array
from minidl.layers import Conv2d


class ConvTwin(LinearTwin, of=Conv2d):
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

    def copy_inside(self, p: Pass, kernel: Any, plain: Buffer, padded: Buffer, **options: Any) -> None:
        corner = self.layer.padding * (self.padded_shape[2] + 1) * self.L
        tables = window_tables(self.shape, self.padded_shape, 1, 1, self.L)
        p.each_tile(window_call(kernel, plain, padded + corner, tables, **options))

    def padded(self, p: Pass, x: Buffer) -> Buffer:
        if not self.layer.padding:
            return x
        padded = p.zeros(math.prod(self.padded_shape) * self.L)
        self.copy_inside(p, scatter, x, padded, add=False)
        return padded

    def affine(self, p: Pass, slot: int, x: Buffer, y: Buffer, add: bool) -> None:
        i, k = (
            pairs(self.planes, offsets((self.units, self.fan_in))),
            pairs(np.arange(self.fan_in), self.taps),
        )
        W, bias = self.own(slot), None if add else self.bias(slot)
        p.each_tile(
            multiply("broadcast", y, W, self.padded(p, x), i=i, j=self.pixels, k=k, bias=bias, add=add)
        )

    def transposed(self, p: Pass, terms: list[tuple[int, Buffer]]) -> Buffer:
        padded = p.zeros(math.prod(self.padded_shape) * self.L)
        # Windows overlap, so threads may share this work only by whole channels.
        by_channel = pairs(self.taps, np.arange(self.fan_in)).reshape(self.shape[0], -1, 2)
        groups = [group.reshape(-1, 2) for group in np.array_split(by_channel, min(p.parts, len(by_channel)))]
        j, k = self.pixels[:, ::-1], pairs(offsets((self.units, self.fan_in)), self.planes)
        for slot, dy in terms:
            calls = (
                multiply("broadcast", padded, self.own(slot), dy, i=i, j=j, k=k, add=True) for i in groups
            )
            p.each_tile(*calls, divisible=False)
        if not self.layer.padding:
            return padded
        dx = p.temporary(self.inputs * self.L)
        self.copy_inside(p, gather, dx, padded)
        return dx

    def outer_sum(self, p: Pass, terms: list[tuple[Buffer, Buffer]]) -> None:
        out = p.partial_sums(self.own(DW), self.weights)
        for n, (x, dy) in enumerate(terms):
            x = self.padded(p, x)
            p.each_tile(*self.gradients("dot", out, x, dy, self.plane, self.taps, self.pixels, add=n > 0))

    def sample_grads(self, p: Pass, dy: Buffer) -> Buffer:
        x, grads = self.padded(p, p.recall(self, "x")), p.temporary(self.weights * self.L)
        p.each_tile(*self.gradients("lanes", grads, x, dy, self.plane, self.taps, self.pixels))
        return grads

    def single(self, p: Program, x: Buffer, where: Array) -> Sample | None:
        if not (columns := unfolded(p, x, where, self.layer, self.out_shape)):
            return None
        X, row, (y, where) = columns
        i = pairs(offsets((self.units, row)), offsets((self.units, self.fan_in)))
        j, k = (
            pairs(*[np.arange(0, row, self.L)] * 2),
            pairs(np.arange(self.fan_in), offsets((self.fan_in, row))),
        )
        p.once(multiply("broadcast", y, self.own(WEIGHTS), X, i=i, j=j, k=k, bias=self.bias(WEIGHTS)))
        return y, where
