"""Convolution on tiles."""

import math
from typing import Any

import numpy as np

from minidl.backends.numba.images import Image, PatchConv2d
from minidl.backends.numba.layers.base import Sample
from minidl.backends.numba.layers.linear import LinearTwin
from minidl.backends.numba.layers.windows import window_tables
from minidl.backends.numba.moves import copy_pixels
from minidl.backends.numba.passes import DW, WEIGHTS, Pass
from minidl.backends.numba.products import in_rounds, multiply
from minidl.backends.numba.program import Buffer, Call, Program, offsets, pairs
from minidl.backends.numba.single import unfolded
from minidl.interfaces import Array, Shape

CACHED = 5000
"""Vectors that easily stay in a core's own cache."""
LEAST_PIXELS = 64
"""A shorter sum does not pay for storing its result."""


class ConvTwin(LinearTwin):
    """The matrix X of windows is never built: entry (tap, pixel) is x[taps[tap] + pixels[pixel]]."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        layer, C, L = self.layer, self.shape[0], self.L
        pad, size, stride = layer.padding, layer.kernel_size, layer.stride
        whole = (Image(shape[1:], shape[1:]) for shape in (self.shape, self.out_shape))
        self.image, self.out_image = (layer.image, layer.out_image) if type(layer) is PatchConv2d else whole
        sides = zip(self.shape[1:], self.out_shape[1:])
        self.padded_shape = C, *(max(pad + before, (after - 1) * stride + size) for before, after in sides)
        planes, self.pixels, window = window_tables(self.out_shape, self.padded_shape, size, stride, L)
        self.taps = (offsets((C, math.prod(self.padded_shape[1:]) * L))[:, None] + window[:, 1]).ravel()
        self.planes, self.plane = planes[:, 0], len(self.pixels) * L
        self.units, self.fan_in = self.out_shape[0], len(self.taps)
        self.weights = self.units * (self.fan_in + 1)

    def sources(self, shape: Shape, pad: int) -> Array:
        """The rows (to, from, lanes) that fill a plane of this shape with x, after this much padding."""
        rows, columns = (np.arange(side) - pad for side in shape[1:])
        found = self.image.lookup(rows[:, None], columns, self.L).reshape(-1, 2)
        return pairs(offsets((len(found), self.L)), *found.T)

    def copy(self, p: Pass, out: Buffer, x: Buffer, pixels: Array, add: bool = False) -> Buffer:
        C = self.shape[0]
        planes = pairs(offsets((C, out.area.size // C)), offsets((C, x.area.size // C)))
        p.each_tile(Call(copy_pixels, (planes, out, x, pixels), {"add": add}, 4 * C * len(pixels)))
        return out

    def padded(self, p: Pass, x: Buffer) -> Buffer:
        if self.padded_shape == self.shape:
            return x
        padded = p.temporary(math.prod(self.padded_shape) * self.L)
        return self.copy(p, padded, x, self.sources(self.padded_shape, self.layer.padding))

    def unpadded(self, p: Pass, padded: Buffer) -> Buffer:
        """The transpose of `padded`. What a patch has borrowed from its neighbours is added to theirs."""
        if self.padded_shape == self.shape:
            return padded
        L, pad, (_, H, W) = self.L, self.layer.padding, self.shape
        to, _, lanes = self.sources(self.padded_shape, pad).T
        rows, columns = (index - pad for index in np.divmod(to // L, self.padded_shape[2]))
        shift = rows // H * self.image.grid[1] + columns // W
        moved = np.where(shift > 0, lanes << abs(shift), lanes >> abs(shift))
        pixels = pairs((rows % H * W + columns % W) * L, to - shift, moved)
        inside = (rows // H == 0) & (columns // W == 0)
        dx = self.copy(p, p.temporary(self.inputs * L), padded, pixels[inside])
        borrowed = pixels[~inside & (lanes != 0)]
        return self.copy(p, dx, padded, borrowed, add=True) if len(borrowed) else dx

    def cleared(self, p: Pass, dx: Buffer) -> Buffer:
        """dx with zeros where the patches reach past the image."""
        if not self.image.has_margin:
            return dx
        pixels = self.sources(self.shape, 0)
        return self.copy(p, dx, dx, pixels[pixels[:, 2] != 2**self.L - 1])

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
        return self.unpadded(p, padded)

    def outer_sum(self, p: Pass, terms: list[tuple[Buffer, Buffer]]) -> None:
        out = p.partial_sums(self.own(DW), self.weights)
        for n, (x, dy) in enumerate(terms):
            self.sum_over_pixels(p, "dot", out, x, dy, add=n > 0)

    def sample_grads(self, p: Pass, dy: Buffer) -> Buffer:
        grads = p.temporary(self.weights * self.L)
        self.sum_over_pixels(p, "lanes", grads, p.recall(self, "x"), dy, add=False)
        return grads

    def sum_over_pixels(self, p: Pass, kind: str, out: Buffer, x: Buffer, dy: Buffer, add: bool) -> None:
        """x and dy are read many times, so take no more pixels at a time than stay in the cache."""
        planes = offsets((self.units, self.plane))
        calls = self.gradients(kind, out, self.padded(p, x), dy, planes, self.taps, self.pixels, add)
        rounds = max(1, min((self.inputs + self.outputs) // CACHED, len(self.pixels) // LEAST_PIXELS))
        p.each_tile_in_rounds(list(zip(*(in_rounds(call, rounds) for call in calls))))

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
