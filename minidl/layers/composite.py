"""Layers made of other layers. Their derivatives are the chain rule over their parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from minidl.interfaces import Array, ArrayModule, Shape
from minidl.layers.base import Layer, Weights, require_layers
from minidl.layers.guard import guarded
from minidl.layers.tokens import Embedding


class PartCall(NamedTuple):
    """One part's forward pass."""

    prefix: str
    layer: Layer
    w: Weights
    x: Array
    cache: Any


class Composite(Layer):
    def parts(self) -> dict[str, Layer]:
        """The layers in order, each under the prefix of its weights' names."""
        raise NotImplementedError

    def children(self, w: Weights) -> list[tuple[Layer, Weights]]:
        return [(layer, own(prefix, w)) for prefix, layer in self.parts().items()]

    def init(self, rng: np.random.Generator) -> Weights:
        return {prefix + k: a for prefix, layer in self.parts().items() for k, a in layer.init(rng).items()}

    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, list[PartCall]]:
        calls = []
        for prefix, part in self.parts().items():
            layer, weights = guarded(part), own(prefix, w)
            y, cache = layer.forward(xp, weights, x)
            calls.append(PartCall(prefix, layer, weights, x, cache))
            x = y
        return x, calls

    def backward(
        self, xp: ArrayModule, w: Weights, calls: list[PartCall], dy: Array
    ) -> tuple[Array, Weights]:
        dw: Weights = {}
        for prefix, layer, weights, _, cache in reversed(calls):
            dy, grads = layer.backward(xp, weights, cache, dy)
            dw |= {prefix + name: grad for name, grad in grads.items()}
        return dy, dw

    def jvp(
        self, xp: ArrayModule, w: Weights, x: Array, calls: list[PartCall], dw: Weights, dx: Array
    ) -> Array:
        for prefix, layer, weights, x, cache in calls:
            dx = layer.jvp(xp, weights, x, cache, own(prefix, dw), dx)
        return dx

    def hvp(
        self, xp: ArrayModule, w: Weights, x: Array, calls: list[PartCall], dy: Array, vw: Weights, vx: Array
    ) -> tuple[Array, Weights]:
        """The passes of `curvature.hessian`, starting from Rdy = 0."""
        Rxs, Rdy = [vx], xp.zeros_like(dy)
        hw: Weights = {}
        for prefix, layer, weights, x, cache in calls[:-1]:
            Rxs.append(layer.jvp(xp, weights, x, cache, own(prefix, vw), Rxs[-1]))
        for prefix, layer, weights, x, cache in reversed(calls):
            Rdx, Rdw = layer.backward(xp, weights, cache, Rdy)
            hx, more = layer.hvp(xp, weights, x, cache, dy, own(prefix, vw), Rxs.pop())
            hw |= {prefix + name: Rdw[name] + more.get(name, 0) for name in weights}
            dy, Rdy = layer.input_grad(xp, weights, cache, dy), Rdx + hx
        return Rdy, hw

    def per_sample_grads(
        self, xp: ArrayModule, w: Weights, x: Array, calls: list[PartCall], dy: Array
    ) -> Weights:
        dw: Weights = {}
        for prefix, layer, weights, x, cache in reversed(calls):
            dw |= {prefix + k: a for k, a in layer.per_sample_grads(xp, weights, x, cache, dy).items()}
            dy = layer.input_grad(xp, weights, cache, dy)
        return dw


@dataclass(frozen=True)
class Residual(Composite):
    """y = x + f(x), where f is `layers` in order. So dx = dy + (∂f/∂x)ᵀ dy.

    In a model it becomes a `stages.Skip`, which lets the backend run the layers of f in its own way.
    """

    layers: Sequence[Layer]

    def __post_init__(self) -> None:
        object.__setattr__(self, "layers", require_layers(self.layers, "a Residual"))
        if any(isinstance(layer, Embedding) for layer in self.layers):
            raise ValueError("an Embedding must be a model's first layer, and cannot be in a Residual")

    def parts(self) -> dict[str, Layer]:
        return {f"{i}.": layer for i, layer in enumerate(self.layers)}

    def output_shape(self, shape: Shape) -> Shape | None:
        inner: Shape | None = shape
        for layer in self.layers:
            inner = inner and layer.output_shape(inner)
        if inner:
            self.require_same(shape, inner)
        return inner

    def require_same(self, shape: Shape, inner: Shape) -> None:
        if tuple(inner) != shape:
            raise ValueError(f"its layers must keep the shape {shape}, but they give {inner}")

    def forward(self, xp: ArrayModule, w: Weights, x: Array) -> tuple[Array, list[PartCall]]:
        f, calls = super().forward(xp, w, x)
        return x + f, calls

    def backward(
        self, xp: ArrayModule, w: Weights, calls: list[PartCall], dy: Array
    ) -> tuple[Array, Weights]:
        dx, dw = super().backward(xp, w, calls, dy)
        return dy + dx, dw

    def jvp(
        self, xp: ArrayModule, w: Weights, x: Array, calls: list[PartCall], dw: Weights, dx: Array
    ) -> Array:
        return dx + super().jvp(xp, w, x, calls, dw, dx)

    # The term x has no weights and no second derivative, so these are those of f.
    hvp, per_sample_grads = Composite.hvp, Composite.per_sample_grads


def own(prefix: str, w: Weights) -> Weights:
    return {name.removeprefix(prefix): a for name, a in w.items() if name.startswith(prefix)}


def nested(layers: Sequence[Layer]) -> Iterator[Layer]:
    """These layers in order, with each Residual followed by the layers in it."""
    for layer in layers:
        yield layer
        if isinstance(layer, Residual):
            yield from nested(layer.layers)
