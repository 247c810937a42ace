"""y = x + f(x) on tiles: a fork, the twins of f, and a join. Going backward, the two swap their jobs."""

from typing import Any

from minidl.backends.numba.elementwise import add, apply
from minidl.backends.numba.layers.base import Twin, has_twin, make_twins
from minidl.backends.numba.passes import Pass
from minidl.backends.numba.program import Buffer
from minidl.interfaces import Shape
from minidl.layers import Residual


def fork(_: Twin, p: Pass, x: Buffer) -> Buffer:
    p.skips.append(x)
    return x


def join(twin: Twin, p: Pass, branch: Buffer) -> Buffer:
    if not p.skips:  # a tangent that was still zero at the fork
        return branch
    skip = p.skips.pop()
    total = p.overwrite(branch)
    p.each_tile(apply(add, twin.inputs * twin.L, total, branch, skip))
    return total


class ForkTwin(Twin, of=Residual):
    forward = tangent = fork
    input_grad = join

    @classmethod
    def supports(cls, layer: Any) -> bool:
        return all(map(has_twin, layer.layers))

    @classmethod
    def create(cls, layer: Any, shape: Shape, start: int, L: int) -> list[Twin]:
        branch = make_twins(layer.layers, shape, start, L)
        stop = start + sum(twin.weights for twin in branch)
        return [cls(None, shape, start, L), *branch, JoinTwin(None, shape, stop, L)]


class JoinTwin(Twin):
    forward = tangent = join
    input_grad = fork
