"""The chain rule: a network as a function z(w, x) of one flat parameter vector, with its derivatives.

Nothing here checks its arguments. `Sequential` and `Objective` do that once, on the way in.
"""

from collections.abc import Sequence
from itertools import accumulate, takewhile
from typing import Any

from minidl.backends import Backend
from minidl.curvature.jacobian import Block, Jacobian
from minidl.interfaces import Array
from minidl.layers import ChannelsFirst, Flatten, Layer, Rescale, Weights
from minidl.stages import LayerStage, Stage


class Network:
    def __init__(self, backend: Backend, layers: Sequence[tuple[Layer, Weights]]) -> None:
        self.backend = backend
        # Raw inputs and outputs may have more digits than the model's type. They stay exact on the far side
        # of a Rescale at either end, so those layers do not go to the backend.
        kinds = [type(layer) for layer, _ in layers]
        leading = takewhile(lambda kind: kind in (ChannelsFirst, Flatten, Rescale), kinds)
        start = max((i + 1 for i, kind in enumerate(leading) if kind is Rescale), default=0)
        self.exact_inputs = start > 0
        self.exact_outputs = kinds[-1] is Rescale and start < len(layers)
        stop = len(layers) - self.exact_outputs
        stages: list[Stage] = [
            *(LayerStage(backend.xp, *layers[i], exact=i + 1 < start) for i in range(start)),
            *backend.stages(layers[start:stop]),
            *(LayerStage(backend.xp, *pair, exact=True) for pair in layers[stop:]),
        ]
        stops = accumulate(stage.size for stage in stages)
        self.stages = [(stage, slice(stop - stage.size, stop)) for stage, stop in zip(stages, stops)]

    def fuses(self, layer: Layer) -> bool:
        """Whether the backend runs this layer with kernels of its own."""
        return not any(isinstance(stage, LayerStage) and stage.layer is layer for stage, _ in self.stages)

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

    def jacobian(self, w: Array, caches: list[Any], us: list[Array]) -> Jacobian:
        """The rows u[n]ᵀ ∂zₙ/∂w, by one backward pass for each u."""
        rows = len(us) * len(us[0])
        blocks: list[Block] = []
        for (stage, own), cache in zip(reversed(self.stages), reversed(caches)):
            if own.stop > 0:
                us, new = stage.jacobian(w[own], cache, us, own.start == 0)
                blocks[:0] = new
        return Jacobian(self.backend, blocks, rows, w.dtype)
