"""The dense layer on tiles."""

from itertools import product
from typing import Any

import numpy as np

from minidl.backends.numba import moves
from minidl.backends.numba.layers.base import Sample, Twin
from minidl.backends.numba.layers.linear import LinearTwin
from minidl.backends.numba.passes import DW, WEIGHTS, Pass, rows, vectors
from minidl.backends.numba.products import in_rounds, multiply
from minidl.backends.numba.program import Buffer, Call, Program, offsets, pairs, spans
from minidl.backends.numba.single import flat
from minidl.interfaces import Array, Shape
from minidl.layers import Dense

LARGE, BAND = 2**21, 32
"""Past this many weights, a dense layer is read this many rows at a time. Past an eighth of them, it pays
to move a few samples out of their tile."""
FEW = 4
"""Samples that are better multiplied one by one."""


class DenseTwin(LinearTwin, of=Dense):
    """Its products run over all tiles at once, so that W is read once for several of them."""

    outer = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.units, self.fan_in, self.weights = self.outputs, self.inputs, self.outputs * (self.inputs + 1)
        self.row = (-(-self.fan_in // self.L) | 1) * self.L
        """The room for one sample's features, where they fill the lanes."""

    @classmethod
    def create(cls, layer: Any, shape: Shape, start: int, L: int) -> list[Twin]:
        return [(DenseTwin if len(shape) == 1 else TokenDenseTwin)(layer, shape, start, L)]

    def times(
        self, p: Pass, W: Buffer, y: Buffer, x: Buffer, i: tuple[int, int], k: tuple[int, int], **more: Any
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

    def affine(self, p: Pass, slot: int, x: Buffer, y: Buffer, add: bool) -> None:
        """For a few samples and a large W, the features fill the lanes, except for the last few."""
        L, W, bias, i = self.L, self.own(slot), None if add else self.bias(slot), (self.units, self.fan_in)
        whole = self.fan_in // L * L if self.weights > LARGE // 8 and p.N <= FEW else 0
        p.once(self.times(p, W + whole, y, x + whole * L, i, (self.fan_in - whole, 1), bias=bias, add=add))
        if whole:
            samples, k = self.as_rows(p, x), pairs(*[np.arange(0, whole, L)] * 2)
            rows, j = (
                pairs(offsets((self.units, L)), offsets(i)),
                pairs(np.arange(p.N), offsets((p.N, self.row))),
            )
            p.once(multiply("dot", y, W, samples, i=rows, j=j, k=k, add=True))

    def transposed(self, p: Pass, terms: list[tuple[int, Buffer]]) -> Buffer:
        dx = p.temporary(self.inputs * self.L)
        if self.weights > LARGE // 8 and p.N < self.L:
            return self.transposed_by_features(p, dx, terms)
        # This goes down the columns of W. In a large W, only a few rows at a time can be fetched ahead.
        band = BAND if self.weights > LARGE and p.tiles < 32 else self.units
        calls: list[Call] = []
        for (slot, dy), row in product(terms, range(0, self.units, band)):
            W, k = self.own(slot) + row * self.fan_in, (min(band, self.units - row), self.fan_in)
            calls.append(self.times(p, W, dx, dy + row * self.L, (self.fan_in, 1), k, add=bool(calls)))
        p.in_turn(calls)
        return dx

    def transposed_by_features(self, p: Pass, dx: Buffer, terms: list[tuple[int, Buffer]]) -> Buffer:
        """With the features in the lanes, a few samples read W along its rows, and no lane is wasted."""
        L, samples, calls = self.L, p.temporary(self.L * self.row), list[Call]()
        i, j = pairs(offsets((p.N, self.row)), np.arange(p.N)), pairs(*[np.arange(0, self.fan_in, L)] * 2)
        k, ragged = pairs(offsets((self.units, L)), offsets((self.units, self.fan_in))), self.fan_in % L
        for slot, dy in terms:
            call = multiply(
                "broadcast", samples, dy, self.own(slot), i=i, j=j, k=k, add=bool(calls), ragged=ragged
            )
            calls += in_rounds(call, -(-2 * self.units // BAND))
        p.in_turn(calls)
        self.move(p, moves.pack, dx, samples)
        return dx

    def move(self, p: Pass, kernel: Any, tile: Buffer, samples: Buffer) -> None:
        p.each_tile(
            Call(kernel, (spans(self.fan_in, 256), tile, samples, self.row, p.N), {}, 8 * self.fan_in)
        )

    def as_rows(self, p: Pass, x: Buffer) -> Buffer:
        self.move(p, moves.unpack, x, samples := p.temporary(self.L * self.row))
        return samples

    def outer_sum(self, p: Pass, terms: list[tuple[Buffer, Buffer]]) -> None:
        L, out = self.L, self.own(DW)
        for n, (x, dy) in enumerate(terms):
            tiles = pairs(offsets((p.tiles, dy.stride)), offsets((p.tiles, x.stride)))
            units, inputs = offsets((self.units, L)), offsets((self.fan_in, L))
            dW, *db = self.gradients("dot", out, x, dy, units, inputs, tiles, add=n > 0)
            p.once(self.by_features(p, x, dy, add=n > 0) if p.tiles < 16 and self.fan_in >= L else dW, *db)

    def by_features(self, p: Pass, x: Buffer, dy: Buffer, add: bool) -> Call:
        """dW with the features in the lanes, for when there are too few tiles to pay for adding up lanes."""
        L, count = self.L, -(-self.fan_in // self.L)
        samples, row = self.as_rows(p, x), self.row
        i = pairs(offsets((self.units, self.fan_in)), offsets((self.units, L)))
        j = pairs(offsets((count, L)), offsets((count, L)))
        k = pairs(offsets((p.tiles, dy.stride), (L, 1)), offsets((p.tiles, samples.stride), (L, row)))[: p.N]
        ragged = self.fan_in % L
        return multiply(
            "broadcast", self.own(DW), dy, samples, i=i, j=j, k=k, add=add, ragged=ragged, by_rows=True
        )

    def single(self, p: Program, x: Buffer, where: Array) -> Sample:
        """The features fill the lanes, except for the last few."""
        x, y, W = flat(p, x, where), p.shared(self.units), self.own(WEIGHTS)
        i, j = pairs(np.arange(self.units), offsets((self.units, self.fan_in))), np.zeros((1, 2), int)
        whole = self.fan_in - self.fan_in % self.L
        starts, rest = np.arange(0, whole, self.L), np.arange(whole, self.fan_in)
        p.once(
            multiply("broadcast", y, W, x, i=i, j=j, k=pairs(rest, rest), bias=self.bias(WEIGHTS), ragged=1)
        )
        if whole:
            p.once(multiply("dot", y, W, x, i=i, j=j, k=pairs(starts, starts), add=True))
        return y, np.arange(self.units)


class TokenDenseTwin(LinearTwin):
    """A dense layer on each token of a sequence. One tile has enough tokens to pay for reading W."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.units, self.fan_in = self.out_shape[-1], self.shape[-1]
        self.weights, self.by_rows = self.units * (self.fan_in + 1), self.fan_in <= self.units
        self.tokens = pairs(rows(self.out_shape, self.L), rows(self.shape, self.L))
        self.features, self.places = offsets((self.fan_in, self.L)), offsets((self.units, self.L))
        """The offset of each input and each output, from the start of its token."""

    def in_groups(self, size: int) -> None:
        """Store the first `size` outputs of all tokens together, then the next `size`, and so on."""
        group, L = (self.shape[0], size), self.L
        self.places = offsets((self.units // size, vectors(group) * L), (size, L))
        self.tokens[:, 0], self.outputs = rows(group, L), self.units // size * vectors(group)

    def affine(self, p: Pass, slot: int, x: Buffer, y: Buffer, add: bool) -> None:
        i = pairs(self.places, offsets((self.units, self.fan_in)))
        k, bias = pairs(np.arange(self.fan_in), self.features), None if add else self.bias(slot)
        p.each_tile(multiply("broadcast", y, self.own(slot), x, i=i, j=self.tokens, k=k, bias=bias, add=add))

    def transposed(self, p: Pass, terms: list[tuple[int, Buffer]]) -> Buffer:
        dx = p.temporary(self.inputs * self.L)
        i, j = pairs(self.features, np.arange(self.fan_in)), self.tokens[:, ::-1]
        k = pairs(offsets((self.units, self.fan_in)), self.places)
        for n, (slot, dy) in enumerate(terms):
            p.each_tile(multiply("broadcast", dx, self.own(slot), dy, i=i, j=j, k=k, add=n > 0))
        return dx

    def outer_sum(self, p: Pass, terms: list[tuple[Buffer, Buffer]]) -> None:
        out = p.partial_sums(self.own(DW), self.weights)
        for n, (x, dy) in enumerate(terms):
            p.each_tile(*self.gradients("dot", out, x, dy, self.places, self.features, self.tokens, n > 0))

    def sample_grads(self, p: Pass, dy: Buffer) -> Buffer:
        x, grads = p.recall(self, "x"), p.temporary(self.weights * self.L)
        p.each_tile(*self.gradients("lanes", grads, x, dy, self.places, self.features, self.tokens))
        return grads
