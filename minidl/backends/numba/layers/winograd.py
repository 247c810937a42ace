"""Convolutions of many channels and stride 1, by Winograd's algorithm (see `winograd`).

With D = BᵀdB for the squares d of an image and U = GgGᵀ, a few squares at a time stay in the cache for

    y = Aᵀ(UD)A                                   where d comes from x
    dx = Aᵀ(UᵀD)A,  dg = Gᵀ(D (AxAᵀ)ᵀ)G           where d comes from dy, and all squares are turned by 180°

Each sample's own gradient is still computed directly.
"""

import itertools
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from minidl.backends.numba import winograd
from minidl.backends.numba.elementwise import add as plus
from minidl.backends.numba.elementwise import apply
from minidl.backends.numba.images import PatchConv2d
from minidl.backends.numba.layers.base import TWINS, Twin
from minidl.backends.numba.layers.conv import ConvTwin
from minidl.backends.numba.passes import DW, WEIGHTS, Pass
from minidl.backends.numba.products import even_runs, multiply
from minidl.backends.numba.program import Buffer, Call, offsets, pairs
from minidl.interfaces import Array, Shape
from minidl.layers import Conv2d

SQUARES = 4
"""How many squares are transformed at a time."""
NOWHERE = -(2**30)
"""A row or column outside of any image."""


def cheapest(layer: Conv2d, shape: Shape, L: int) -> tuple[float, int]:
    """The cycles that a tile's forward and backward pass take, roughly, and the best m (0 to go direct)."""
    (C, H, W), (K, h, w), k = shape, layer.output_shape(shape), layer.kernel_size
    choices = [(1.5 * C * K * k**2 * h * w, 0)]
    for n in winograd.POINTS:
        if layer.stride == 1 and k > 1 and min(C, K) >= L and 2 <= (m := n - k + 1) <= min(H, W, h, w):
            # A product is less efficient with a single square.
            squares = max(1.5, (-h // m) * (-w // m)) + 2 * max(1.25, (-H // m) * (-W // m))
            choices.append((n**2 * (squares * (0.55 * C * K + n / 2 * (C + K)) + 1.5 * C * K), m))
    return min(choices)


def starts(count: int, length: int) -> Array:
    """Runs of this length that cover range(count). The last may overlap the one before it."""
    return np.minimum(np.arange(0, count, length), count - length)


class WinogradTwin(ConvTwin, of=Conv2d):
    @classmethod
    def create(cls, layer: Any, shape: Shape, start: int, L: int) -> list[Twin]:
        return [(cls if cheapest(layer, shape, L)[1] else ConvTwin)(layer, shape, start, L)]

    def affine(self, p: Pass, slot: int, x: Buffer, y: Buffer, add: bool) -> None:
        sweep = Sweep(self, p, back=False)
        sweep.write(out := p.temporary(y.area.size) if add else y, slot, None if add else self.bias(slot))
        sweep.run([(x, None)])
        if add:
            p.each_tile(apply(plus, y.area.size, y, y, out))

    def transposed(self, p: Pass, terms: list[tuple[int, Buffer]]) -> Buffer:
        dx, *others = (self.sweep_back(p, [(dy, None)], slot) for slot, dy in terms)
        for other in others:
            p.each_tile(apply(plus, dx.area.size, dx, dx, other))
        return dx

    def outer_sum(self, p: Pass, terms: list[tuple[Buffer, Buffer]]) -> None:
        Sweep(self, p, back=True).run([(dy, x) for x, dy in terms])

    def backward(self, p: Pass, dy: Buffer) -> Buffer | None:
        """dx and dW share the transform of dy."""
        if p.kind == "gradient" and self.needs_dx(p):
            return self.sweep_back(p, [(dy, p.recall(self, "x"))], WEIGHTS)
        return super().backward(p, dy)

    def sweep_back(self, p: Pass, terms: list[tuple[Buffer, Any]], slot: int) -> Buffer:
        sweep = Sweep(self, p, back=True)
        sweep.write(dx := p.temporary(self.inputs * self.L), slot, None)
        sweep.run(terms)
        return self.cleared(p, dx)


TWINS[PatchConv2d] = WinogradTwin


class Squares(NamedTuple):
    """A few squares: the pixels of the source that they read, their own pixels, and the first of these."""

    read: Array
    own: Array
    corners: Array


Step = Callable[[Squares, Any, bool], list[Call]]
"""The calls that use D, given the squares, the term's x, and whether they are the first of a task."""


class Sweep:
    """One trip over the squares, from S source channels to T target channels: x to y, or `back`, dy to dx.

    An entry of D has a row for each source channel. An entry of U or dU has a block for each vector of target
    channels, in which each source channel has one vector.
    """

    def __init__(self, twin: ConvTwin, p: Pass, back: bool) -> None:
        self.twin, self.p, self.sign, self.L = twin, p, -1 if back else 1, twin.L
        k, self.m = twin.layer.kernel_size, cheapest(twin.layer, twin.shape, twin.L)[1]
        self.entries, self.F = (self.m + k - 1) ** 2, winograd.matrices(self.m, k)
        self.source, self.target = (twin.image, twin.out_image)[:: self.sign]
        self.S, self.T = (twin.shape[0], twin.units)[:: self.sign]
        self.source_step, self.target_step = (k**2, twin.fan_in)[:: self.sign]  # between weights
        self.vectors, self.squares = starts(self.T, self.L), self.find_squares()
        self.row = max(len(squares.corners) for squares in self.squares) * self.L
        # Threads that share a tile share the target's channels.
        self.shares = np.array_split(np.arange(len(self.vectors)), min(p.parts, len(self.vectors)))
        self.stride = self.odd(max(self.S, len(self.shares[0]) * self.L) * self.row)
        self.M = p.private((self.entries + 1) * self.stride)
        self.D = self.M + self.stride  # an entry of M = UD takes the place of the last entry of D
        self.steps: list[list[Step]] = [[] for _ in self.shares]

    def odd(self, size: int) -> int:
        """An odd number of vectors, against cache conflicts."""
        return (size // self.L | 1) * self.L

    def find_squares(self) -> list[Squares]:
        m, layer, L = self.m, self.twin.layer, self.L
        tops, lefts = (starts(side, m)[:, None] + (m - 1) * (self.sign < 0) for side in self.target.patch)
        reach = self.sign * (np.arange(m + layer.kernel_size - 1) - layer.padding)
        read = self.source.lookup((tops + reach)[:, None, :, None], (lefts + reach)[:, None], L)
        # Where the last square overlaps its neighbour, the pixels must count only once in dW.
        rows, columns = (
            np.where((index := first + self.sign * np.arange(m)) // m == np.c_[: len(first)], index, NOWHERE)
            for first in (tops, lefts)
        )
        own = self.target.lookup(rows[:, None, :, None], columns[:, None], L)
        corners = (tops * self.target.patch[1] + lefts.T).ravel() * L
        read, own = (table.reshape(len(corners), -1, 2) for table in (read, own))
        runs = (slice(start, start + count) for start, count in zip(*even_runs(len(corners), SQUARES)))
        return [Squares(read[run].reshape(-1, 2), own[run].reshape(-1, 2), corners[run]) for run in runs]

    def transform(self, kernel: Any, F: str, repeats: int, work: Array, *arguments: Any) -> Call:
        return Call(kernel, (work, *arguments), {"F": self.F[F]}, 4 * self.entries * len(work) * repeats)

    def move_weights(self, kernel: Any, F: str, vectors: Array, W: Buffer, U: Buffer, stride: int) -> Call:
        blocks = pairs(offsets((len(vectors), self.S * self.L)), vectors * self.target_step)
        sources = pairs(offsets((self.S, self.L)), offsets((self.S, self.source_step)))
        return self.transform(kernel, F, 2 * self.S, blocks, sources, U, W, stride, self.target_step)

    def write(self, out: Buffer, slot: int, bias: Buffer | None) -> None:
        """Have the sweep write Aᵀ(UD)A + bias, for the weights in that slot."""
        S, L, stride = self.S, self.L, self.odd(self.S * len(self.vectors) * self.L)
        U, W = self.p.shared(self.entries * stride), self.twin.own(slot)
        self.p.first_calls.append(self.move_weights(winograd.from_weights, "G", self.vectors, W, U, stride))
        k, batch = (
            pairs(offsets((S, L)), offsets((S, self.row))),
            (self.entries, self.stride, stride, self.stride),
        )
        last = self.stride, self.sign * self.target.patch[1] * L, self.sign * L, *([bias] if bias else [])

        def step(share: Array) -> Step:
            own = np.arange(share[0] * L, min(self.T, (share[-1] + 1) * L))
            i = pairs(offsets((len(own), self.row)), own // L * S * L + own - self.vectors[own // L])
            planes = pairs(own * self.target.pixels * L, i[:, 0], own)

            @cache
            def product(count: int) -> Call:
                j = pairs(*[offsets((count, L))] * 2)
                return multiply("broadcast", self.M, U, self.D, i=i, j=j, k=k, batch=batch, prefetch=True)

            return lambda squares, *_: [
                product(count := len(squares.corners)),
                self.transform(winograd.to_image, "At", count, planes, out, self.M, squares.corners, *last),
            ]

        for steps, share in zip(self.steps, self.shares):
            steps.append(step(share))

    def add_gradient(self, dy: Buffer) -> list[list[Call]]:
        """Have the sweep add up dU. Returns the calls that end each task by turning it into dW."""
        S, L, p, twin, most = self.S, self.L, self.p, self.twin, len(self.shares[0])
        dW, plane = p.partial_sums(twin.own(DW), twin.weights), self.target.pixels * L
        p.each_tile(twin.bias_gradient("dot", dW, dy, offsets((twin.units, twin.plane)), twin.pixels))
        stride, X_stride = self.odd(S * most * L), self.odd(most * self.row * L)
        dU, X, room = map(p.private, (self.entries * stride, self.entries * X_stride, self.m**2 * L * L))
        i, batch = (
            pairs(offsets((S, L)), offsets((S, self.row))),
            (self.entries, stride, self.stride, X_stride),
        )

        def step(share: Array) -> Step:
            j = pairs(offsets((len(share), S * L)), offsets((len(share), self.row * L)))
            planes, kernel = pairs(j[:, 1], self.vectors[share] * plane), winograd.from_image_across_channels

            @cache
            def product(count: int, add: bool) -> Call:
                k = pairs(np.arange(count * L), offsets((count * L, L)))
                return multiply("broadcast", dU, self.D, X, i=i, j=j, k=k, add=add, batch=batch)

            return lambda squares, x, first: [
                self.transform(kernel, "A", self.row, planes, X, x, squares.own, X_stride, plane, room),
                product(len(squares.corners), not first),
            ]

        for steps, share in zip(self.steps, self.shares):
            steps.insert(0, step(share))  # before M overwrites D
        return [
            [self.move_weights(winograd.to_weights, "Gt", self.vectors[share], dW, dU, stride)]
            for share in self.shares
        ]

    def run(self, terms: list[tuple[Buffer, Any]]) -> None:
        """A term is a source, and the x that goes with it if dW is wanted. db comes from the first."""
        endings = self.add_gradient(terms[0][0]) if terms[0][1] else [[] for _ in self.shares]
        planes = pairs(offsets((self.S, self.row)), offsets((self.S, self.source.pixels * self.L)))
        tasks: list[list[Call]] = [[] for _ in self.shares]
        for n, ((source, x), squares) in enumerate(itertools.product(terms, self.squares)):
            arguments = planes, self.D, source, squares.read, self.stride
            transform = self.transform(winograd.from_image, "Bt", len(squares.corners), *arguments)
            for task, steps in zip(tasks, self.steps):
                task += [transform, *(call for step in steps for call in step(squares, x, n == 0))]
        self.p.each_tile_in_turn([task + ending for task, ending in zip(tasks, endings)])
