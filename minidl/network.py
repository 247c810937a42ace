"""The chain rule: a network as a function z(w, x) of one flat parameter vector, with its derivatives.

Nothing here checks its arguments. `Sequential` and `Objective` do that once, on the way in.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from minidl.backends import Backend
from minidl.curvature.jacobian import Block, Jacobian
from minidl.interfaces import Array
from minidl.layers import Layer, Weights


class Network:
    def __init__(self, backend: Backend, layers: Sequence[tuple[Layer, Weights]]) -> None:
        self.backend = backend
        stages = backend.stages(layers)
        stops = accumulate(stage.size for stage in stages)
        self.stages = [(stage, slice(stop - stage.size, stop)) for stage, stop in zip(stages, stops)]

    def infer(self, w: Array, x: Array) -> Array:
        for stage, own in self.stages:
            x = stage.infer(w[own], x)
        return x

    def forward(self, w: Array, x: Array) -> tuple[Array, list[Any]]:
        """z, and the caches that the derivatives need."""
        caches = []
        for stage, own in self.stages:
            x, cache = stage.forward(w[own], x)
            caches.append(cache)
        return x, caches

    def vjp(self, w: Array, caches: list[Any], u: Array) -> Array:
        """Jᵀu, by backpropagation."""
        dw = self.backend.empty(w.shape, w.dtype)
        for (stage, own), cache in zip(reversed(self.stages), reversed(caches)):
            if own.stop > 0:
                u = stage.backward(w[own], cache, u, dw[own], own.start == 0)
        return dw

    def jvp(self, w: Array, caches: list[Any], v: Array) -> Array:
        """Jv, by pushing the tangent forward."""
        dx = None
        for (stage, own), cache in zip(self.stages, caches):
            dx = stage.jvp(w[own], cache, v[own], dx)
        return dx

    def jacobian(self, w: Array, caches: list[Any], S: Array) -> Jacobian:
        """The rows S[n, r]ᵀ ∂zₙ/∂w, by one backward pass for each r."""
        us = [S[:, r] for r in range(S.shape[1])]
        blocks: list[Block] = []
        for (stage, own), cache in zip(reversed(self.stages), reversed(caches)):
            if own.stop > 0:
                us, new = stage.jacobian(w[own], cache, us, own.start == 0)
                blocks[:0] = new
        return Jacobian(self.backend, blocks, S.shape[0] * S.shape[1], w.dtype)
