"""Running a user's layer so that common habits cannot spoil a result.

A network uses some arrays more than once: the data in every epoch, and one cache for many backward passes.
So a user's layer gets its own copy of x and dy, which it may change in place. It also gets a cache only once,
and only from its latest forward pass. So it may overwrite the cache, or keep it in `self`.
"""

from typing import Any, NamedTuple

from minidl.curvature.jacobian import Block
from minidl.interfaces import Array, ArrayModule
from minidl.layers.base import Layer, Weights

UNUSED: dict[int, object] = {}
"""For the id of each layer, the ticket of its latest forward pass, until a derivative uses that pass."""


class Saved(NamedTuple):
    x: Array
    inner: Any
    ticket: object


def guarded(layer: Layer) -> Layer:
    """The layer as a network runs it. minidl's own layers need no guard."""
    return layer if type(layer).__module__.startswith("minidl.layers.") else Guard(layer)


class Guard(Layer):
    def __init__(self, layer: Layer) -> None:
        self.layer = layer

    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, Saved]:
        y, inner = self.layer.forward(xp, w, x.copy())
        ticket = UNUSED[id(self.layer)] = object()
        return y.copy(), Saved(x, inner, ticket)

    def backward(self, xp: ArrayModule, w: Weights, cache: Saved, dy: Array) -> tuple[Array, Weights]:
        if self.has("input_grad") or self.has("weight_grads"):  # these hold wherever the layer stands
            return self.input_grad(xp, w, cache, dy), self.weight_grads(xp, w, cache, dy)
        dx, dw = self.layer.backward(xp, w, self.unused(xp, w, cache), dy.copy())
        dx = None if dx is None else self.checked(dx, cache.x, "the input's gradient")  # None: a first layer
        return dx, self.checked_weights(dw, w)

    def input_grad(self, xp: ArrayModule, w: Weights, cache: Saved, dy: Array) -> Array:
        dx = self.layer.input_grad(xp, w, self.unused(xp, w, cache), dy.copy())
        return self.checked(dx, cache.x, "the input's gradient")

    def weight_grads(self, xp: ArrayModule, w: Weights, cache: Saved, dy: Array) -> Weights:
        return self.checked_weights(self.layer.weight_grads(xp, w, self.unused(xp, w, cache), dy.copy()), w)

    # Where the layer has no method of its own, the default runs on the guarded methods above.

    def jvp(self, xp: ArrayModule, w: Weights, x: Array, cache: Saved, dw: Weights, dx: Array) -> Array:
        if not self.has("jvp"):
            return super().jvp(xp, w, x, cache, dw, dx)
        return self.layer.jvp(xp, w, x.copy(), self.unused(xp, w, cache), dw, dx.copy())

    def hvp(
        self, xp: ArrayModule, w: Weights, x: Array, cache: Saved, dy: Array, vw: Weights, vx: Array
    ) -> tuple[Array, Weights]:
        if not self.has("hvp"):
            return super().hvp(xp, w, x, cache, dy, vw, vx)
        return self.layer.hvp(xp, w, x.copy(), self.unused(xp, w, cache), dy.copy(), vw, vx.copy())

    def per_sample_grads(self, xp: ArrayModule, w: Weights, x: Array, cache: Saved, dy: Array) -> Weights:
        if not self.has("per_sample_grads"):
            return super().per_sample_grads(xp, w, x, cache, dy)
        return self.layer.per_sample_grads(xp, w, x.copy(), self.unused(xp, w, cache), dy.copy())

    def jacobian_block(self, xp: ArrayModule, w: Weights, x: Array, cache: Saved, dys: list[Array]) -> Block:
        if not self.has("jacobian_block"):
            return super().jacobian_block(xp, w, x, cache, dys)
        return self.layer.jacobian_block(xp, w, x, self.unused(xp, w, cache), dys)

    def has(self, method: str) -> bool:
        return getattr(getattr(self.layer, method), "__func__", None) is not getattr(Layer, method)

    def unused(self, xp: ArrayModule, w: Weights, cache: Saved) -> Any:
        """The layer's own cache. The forward pass is repeated unless it was the last thing the layer did."""
        if UNUSED.pop(id(self.layer), None) is cache.ticket:
            return cache.inner
        return self.layer.forward(xp, w, cache.x.copy())[1]

    def checked_weights(self, dw: Weights, w: Weights) -> Weights:
        return {name: self.checked(dw.get(name), w[name], f"the gradient of {name!r}") for name in w}

    def checked(self, gradient: Array, like: Array, what: str) -> Array:
        """A copy of the gradient, because the layer may write its next one into the same array."""
        shape = getattr(gradient, "shape", None)
        if shape != like.shape:
            name = type(self.layer).__name__
            raise ValueError(f"{name}.backward: {what} has shape {shape}, not {like.shape}")
        return gradient.astype(like.dtype)
