"""What a twin is: one layer at one place in a network, which adds its kernel calls to a pass.

A tile has the shape of one sample, followed by the lanes; only a sequence has gaps (see `passes.pitch`).
dx is the gradient of the loss in x, and Rx is the derivative of x as the weights move along a direction v.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minidl.backends.numba.passes import Pass, vectors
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
        self.out_shape: Shape = layer.output_shape(shape) if layer else shape
        self.inputs, self.outputs = vectors(shape), vectors(self.out_shape)

    @classmethod
    def create(cls, layer: Any, shape: Shape, start: int, L: int) -> list[Twin]:
        """The twins that do this layer's work, in order."""
        return [cls(layer, shape, start, L)]

    @classmethod
    def supports(cls, layer: Any) -> bool:
        return True

    def absorbs(self, neighbour: Twin, follows: bool) -> bool:
        """Take over the work of the twin that `follows` this one, or else precedes it, if that saves time."""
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

    def hvp(self, p: Pass, Rdy: Buffer, /) -> Buffer | None:
        """Write its part of Hv to slot DW, and return Rdx. The default suits layers with no curvature."""
        if self.weights:
            self.weight_grad(p, Rdy)
        return self.input_grad(p, Rdy) if self.needs_dx(p) else None

    def needs_dx(self, p: Pass) -> bool:
        """Whether any weights come before it. If none do, Rx is zero too."""
        return self.start > 0 or not p.first

    def backward(self, p: Pass, dy: Buffer) -> Buffer | None:
        """Write what the pass asks for, and return dx if it is needed."""
        if self.weights and p.kind == "gradient":
            self.weight_grad(p, dy)
        elif self.weights and p.kind == "jacobian":
            p.write_factor(self, dy if self.outer else self.sample_grads(p, dy))
        return self.input_grad(p, dy) if self.needs_dx(p) else None


def has_twin(layer: Layer) -> bool:
    return type(layer) in TWINS and TWINS[type(layer)].supports(layer)


def make_twins(layers: Sequence[Layer], shape: Shape, start: int, L: int) -> list[Twin]:
    twins: list[Twin] = []
    for layer in layers:
        for twin in TWINS[type(layer)].create(layer, shape, start, L):
            shape, start = twin.out_shape, start + twin.weights
            if twins and twin.absorbs(twins[-1], follows=False):
                twins[-1] = twin
            elif not (twins and twins[-1].absorbs(twin, follows=True)):
                twins.append(twin)
    return twins
