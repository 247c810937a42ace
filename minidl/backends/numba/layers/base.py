"""What a twin is: one layer at one place in a network, which adds its kernel calls to a pass.

A tile of images is stored as (C, H, W, lanes), and a tile of features as (features, lanes). dx is the
gradient of the loss in x, and Rx is the derivative of x as the weights move along a direction v.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from minidl.backends.numba.passes import DW, Pass
from minidl.backends.numba.program import Buffer, Program, argument
from minidl.interfaces import Array, Shape
from minidl.layers import Layer

TWINS: dict[type, type[Twin]] = {}

Sample = tuple[Buffer, Array]
"""One sample's activations, and the offset of each of them in that buffer."""


class Twin:
    weights = 0
    curved = False
    """Whether it has second derivatives. If so, its `hvp` can recall "dy" and "Rx"."""
    outer = False
    """Whether its block of the Jacobian is kept as the two factors dy and x. If so, it must keep "x"."""

    def __init_subclass__(cls, of: type | None = None) -> None:
        if of:
            TWINS[of] = cls

    def __init__(self, layer: Any, shape: Shape, start: int, L: int) -> None:
        """For samples of this shape, in vectors of L lanes. `start` weights come before its own."""
        self.layer, self.shape, self.start, self.L = layer, shape, start, L
        self.out_shape: Shape = layer.output_shape(shape)
        self.inputs, self.outputs = math.prod(shape), math.prod(self.out_shape)

    @classmethod
    def supports(cls, layer: Any) -> bool:
        return True

    def absorbs(self, neighbour: Twin) -> bool:
        """Take over the work of the twin just before or after this one, if that saves time."""
        return False

    def own(self, slot: int) -> Buffer:
        """Its weights' place in the vector in that slot."""
        return argument(slot) + self.start

    def forward(self, p: Pass, x: Buffer, /) -> Buffer:
        raise NotImplementedError

    def single(self, p: Program, x: Buffer, where: Array) -> Sample | None:
        """The forward pass of one sample (see `single`), or None to send it through the tiles."""
        return None

    def tangent(self, p: Pass, Rx: Any, /) -> Buffer:
        """Ry, from Rx and the direction in slot V. With weights, Rx may be None, meaning zero."""
        raise NotImplementedError

    def input_grad(self, p: Pass, dy: Buffer, /) -> Buffer:
        raise NotImplementedError

    def weight_grad(self, p: Pass, dy: Buffer) -> None:
        """Write the batch's gradient to slot DW."""
        raise NotImplementedError

    def sample_grads(self, p: Pass, dy: Buffer) -> Buffer:
        """A tile of each sample's own gradient."""
        raise NotImplementedError

    def hvp(self, p: Pass, Rdy: Buffer) -> Buffer | None:
        """Write its part of Hv to slot DW, and return Rdx. The default suits layers with no curvature."""
        if self.weights:
            self.weight_grad(p, Rdy)
        return self.input_grad(p, Rdy) if self.needs_dx(p) else None

    def needs_dx(self, p: Pass) -> bool:
        """Whether any weights come before it. If none do, Rx is zero too."""
        return self.start > 0 or not p.first

    def backward(self, p: Pass, dy: Buffer) -> Buffer | None:
        """Write what the pass asks for, and return dx if it is needed."""
        if self.curved and self.needs_dx(p):
            p.keep(self, dy=dy)
        if self.weights and p.kind == "gradient":
            self.weight_grad(p, dy)
        elif self.weights and p.kind == "jacobian":
            factor, columns = dy if self.outer else self.sample_grads(p, dy), p.columns[self]
            p.unpack(factor, DW, columns.stop - columns.start, p.width, columns.start)
        return self.input_grad(p, dy) if self.needs_dx(p) else None


def has_twin(layer: Layer) -> bool:
    return type(layer) in TWINS and TWINS[type(layer)].supports(layer)


def make_twins(layers: Sequence[Layer], shape: Shape, start: int, L: int) -> list[Twin]:
    twins: list[Twin] = []
    for layer in layers:
        twin = TWINS[type(layer)](layer, shape, start, L)
        shape, start = twin.out_shape, start + twin.weights
        if twins and twin.absorbs(twins[-1]):
            twins[-1] = twin
        elif not (twins and twins[-1].absorbs(twin)):
            twins.append(twin)
    return twins
