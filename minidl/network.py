"""A network as a function z(w, x) of one flat parameter vector, with its derivatives.

Nothing here checks its arguments. `Sequential` and `Objective` do that once, on the way in.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from minidl.backends import Backend
from minidl.curvature.jacobian import Jacobian
from minidl.interfaces import Array
from minidl.layers import ChannelsFirst, Flatten, Layer, Rescale, Weights
from minidl.stages import Chain, LayerStage, layer_stages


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
        head = [LayerStage(backend.xp, *layers[i], exact=i + 1 < start) for i in range(start)]
        tail = [LayerStage(backend.xp, *pair, exact=True) for pair in layers[stop:]]
        self.chain = self.second_order = Chain([*head, *backend.stages(layers[start:stop]), *tail])
        self.infer, self.forward = self.chain.infer, self.chain.forward
        if not all(hasattr(stage, "hvp_setup") for stage in self.chain.leaves()):  # as in a user's backend
            self.second_order = Chain([*head, *layer_stages(backend.xp, layers[start:stop]), *tail])

    def fuses(self, layer: Layer) -> bool:
        """Whether the backend runs this layer with kernels of its own."""
        return all(stage.layer is not layer for stage in self.chain.leaves() if isinstance(stage, LayerStage))

    def vjp(self, w: Array, caches: list[Any], u: Array) -> Array:
        """Jᵀu, by backpropagation."""
        dw = self.backend.empty(w.shape, w.dtype)
        self.chain.backward(w, caches, u, dw, first=True)
        return dw

    def jvp(self, w: Array, caches: list[Any], v: Array) -> Array:
        """Jv, by pushing the tangent forward."""
        return self.chain.jvp(w, caches, v, None)

    def jacobian(self, w: Array, caches: list[Any], us: list[Array]) -> Jacobian:
        """The rows u[n]ᵀ ∂zₙ/∂w, by one backward pass for each u."""
        _, blocks = self.chain.jacobian(w, caches, us, first=True)
        return Jacobian(self.backend, blocks, len(us) * len(us[0]), w.dtype)
