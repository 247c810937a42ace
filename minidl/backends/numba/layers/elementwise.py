"""Activations on tiles. Each has its function and two derivatives, written in array notation."""

from typing import Any

import numpy as np

from minidl.backends.numba.elementwise import apply, copy, exp
from minidl.backends.numba.layers.base import Sample, Twin
from minidl.backends.numba.passes import Pass, rows
from minidl.backends.numba.program import Buffer, Program
from minidl.interfaces import Array
from minidl.layers import Flatten, ReLU, Sigmoid, SiLU, Tanh


def sigmoid(x: Any) -> Any:
    return 1 / (1 + exp(-x))


def evaluate(y: Any, x: Any, f: Any) -> None:
    y[...] = f(x)


def chain_rule(dx: Any, dy: Any, y: Any, slope: Any) -> None:
    dx[...] = slope(y) * dy


def second_order(Rdx: Any, Rdy: Any, y: Any, Rx: Any, dy: Any, slope: Any, curvature: Any) -> None:
    Rdx[...] = slope(y) * Rdy + curvature(y) * Rx * dy


class ActivationTwin(Twin):
    function: Any
    slope: Any
    curvature: Any
    """The last two give y′ and y″ from y or, if it `keeps_x`, from x."""
    keeps_x = False
    curved = True
    cost = 4
    """The function's work, as a multiple of a copy's."""

    def forward(self, p: Pass, x: Buffer) -> Buffer:
        if self.keeps_x:
            p.keep(self, kept=x)
        y = p.overwrite(x)
        p.each_tile(apply(evaluate, self.inputs * self.L, y, x, cost=self.cost, f=self.function))
        if not self.keeps_x:
            p.keep(self, kept=y)
        return y

    def input_grad(self, p: Pass, dy: Buffer) -> Buffer:
        dx = p.overwrite(dy)
        p.each_tile(apply(chain_rule, self.inputs * self.L, dx, dy, p.recall(self, "kept"), slope=self.slope))
        return dx

    tangent = input_grad

    def hvp(self, p: Pass, Rdy: Buffer) -> Buffer | None:
        if not (self.curved and self.needs_dx(p)):
            return super().hvp(p, Rdy)
        Rdx = p.overwrite(Rdy)
        buffers = Rdx, Rdy, *(p.recall(self, name) for name in ("kept", "Rx", "dy"))
        p.each_tile(
            apply(second_order, self.inputs * self.L, *buffers, slope=self.slope, curvature=self.curvature)
        )
        return Rdx

    def single(self, p: Program, x: Buffer, where: Array) -> Sample:
        size = int(where.flat[-1]) + 1
        p.once(apply(evaluate, size, y := p.shared(size), x, cost=self.cost, f=self.function))
        return y, where


class ReLUTwin(ActivationTwin, of=ReLU):
    function = staticmethod(lambda x: np.maximum(x, 0))
    slope = staticmethod(lambda y: y.code.where(y > 0, 1, 0))
    curved, cost = False, 1


class TanhTwin(ActivationTwin, of=Tanh):
    function = staticmethod(lambda x: (e := exp(2 * x, minus=1)) / (e + 2))
    slope = staticmethod(lambda y: 1 - y * y)
    curvature = staticmethod(lambda y: -2 * y * (1 - y * y))


class SigmoidTwin(ActivationTwin, of=Sigmoid):
    function = staticmethod(sigmoid)
    slope = staticmethod(lambda y: y * (1 - y))
    curvature = staticmethod(lambda y: y * (1 - y) * (1 - 2 * y))


class SiLUTwin(ActivationTwin, of=SiLU):
    function = staticmethod(lambda x: x / (1 + exp(-x)))
    slope = staticmethod(lambda x: (s := sigmoid(x)) * (1 + x * (1 - s)))
    curvature = staticmethod(lambda x: (s := sigmoid(x)) * (1 - s) * (2 + x * (1 - 2 * s)))
    keeps_x = True


class FlattenTwin(Twin, of=Flatten):
    """A tile is flat already, unless there are gaps between its tokens."""

    def copy_tokens(self, p: Pass, source: Buffer, flatten: bool) -> Buffer:
        if self.inputs == self.outputs:
            return source
        out, size = p.temporary((self.outputs if flatten else self.inputs) * self.L), self.shape[-1] * self.L
        places = [(n * size, row)[:: 1 if flatten else -1] for n, row in enumerate(rows(self.shape, self.L))]
        p.each_tile(*(apply(copy, size, out + to, source + origin) for to, origin in places))
        return out

    def forward(self, p: Pass, x: Buffer) -> Buffer:
        return self.copy_tokens(p, x, flatten=True)

    tangent = forward

    def input_grad(self, p: Pass, dy: Buffer) -> Buffer:
        return self.copy_tokens(p, dy, flatten=False)

    def single(self, p: Program, x: Buffer, where: Array) -> Sample:
        return x, where.ravel()
