"""Activations on tiles. Each has its function and its slope, written in array notation."""

from typing import Any

import numpy as np

from minidl.backends.numba.elementwise import apply, expm1
from minidl.backends.numba.layers.base import Sample, Twin
from minidl.backends.numba.passes import Pass
from minidl.backends.numba.program import Buffer, Program
from minidl.interfaces import Array
from minidl.layers import Flatten, ReLU, Sigmoid, Tanh


class ActivationTwin(Twin):
    function: Any
    """Takes (y, x), and writes y."""
    slope: Any
    """Takes (dx, dy, y), and writes dx = y′·dy."""
    cost = 4
    """The function's work, beside that of a copy."""

    def forward(self, p: Pass, x: Buffer) -> Buffer:
        y = p.overwrite(x)
        p.each_tile(apply(self.function, self.inputs * self.L, y, x, cost=self.cost))
        p.keep(self, y=y)
        return y

    def input_grad(self, p: Pass, dy: Buffer) -> Buffer:
        dx = p.overwrite(dy)
        p.each_tile(apply(self.slope, self.inputs * self.L, dx, dy, p.recall(self, "y")))
        return dx

    tangent = input_grad

    def single(self, p: Program, x: Buffer, where: Array) -> Sample:
        size = int(where.flat[-1]) + 1
        p.once(apply(self.function, size, y := p.shared(size), x, cost=self.cost))
        return y, where


class ReLUTwin(ActivationTwin, of=ReLU):
    cost = 1

    @staticmethod
    def function(y: Any, x: Any) -> None:
        y[...] = np.maximum(x, 0)

    @staticmethod
    def slope(dx: Any, dy: Any, y: Any) -> None:
        dx[...] = y.code.where(y > 0, dy, 0)


class TanhTwin(ActivationTwin, of=Tanh):
    @staticmethod
    def function(y: Any, x: Any) -> None:
        e = expm1(2 * x)
        y[...] = e / (e + 2)

    @staticmethod
    def slope(dx: Any, dy: Any, y: Any) -> None:
        dx[...] = dy * (1 - y * y)


class SigmoidTwin(ActivationTwin, of=Sigmoid):
    @staticmethod
    def function(y: Any, x: Any) -> None:
        y[...] = 1 / (2 + expm1(-x))

    @staticmethod
    def slope(dx: Any, dy: Any, y: Any) -> None:
        dx[...] = dy * (y * (1 - y))


class FlattenTwin(Twin, of=Flatten):
    """A tile is flat already."""

    def forward(self, p: Pass, x: Buffer) -> Buffer:
        return x

    tangent = input_grad = forward

    def single(self, p: Program, x: Buffer, where: Array) -> Sample:
        return x, where.ravel()
