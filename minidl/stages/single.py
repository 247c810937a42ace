"""What a stage does, and the stage that runs a single layer."""

import math
from typing import Any, Protocol

from minidl.curvature.jacobian import Block
from minidl.interfaces import Array, ArrayModule, Shape
from minidl.layers import Layer, Weights
from minidl.layers.guard import guarded


class Stage(Protocol):
    """Where `first` is true, no weights come before this stage, so nobody needs its input's gradient."""

    size: int

    def infer(self, w: Array, x: Array) -> Array:
        """The output alone."""

    def forward(self, w: Array, x: Array) -> tuple[Array, Any]:
        """The output, and a cache that stays good for any number of calls to the methods below."""

    def backward(self, w: Array, cache: Any, dy: Array, dw: Array, first: bool) -> Array:
        """Write the weights' gradient into dw, and return the input's."""

    def jvp(self, w: Array, cache: Any, dw: Array, dx: Array | None) -> Array:
        """The output's tangent; dx = None stands for zero."""

    def jacobian(
        self, w: Array, cache: Any, dys: list[Array], first: bool
    ) -> tuple[list[Array], list[Block]]:
        """For each dy, the input's gradient; and the Jacobian's blocks, with a row for each dy and sample."""

    # Hessian products: `curvature.hessian` explains the notation. Rx is None where `first` is true.

    def hvp_setup(self, w: Array, cache: Any, dy: Array, first: bool) -> tuple[Array, Any]:
        """The input's gradient, and what to keep for any number of products."""

    def hvp_forward(self, w: Array, kept: Any, v: Array, Rx: Array | None) -> tuple[Array, Any]:
        """Ry, and the tangents that `hvp_backward` needs."""

    def hvp_backward(
        self, w: Array, kept: Any, v: Array, tangents: Any, Rdy: Array, Hv: Array, first: bool
    ) -> Array:
        """Write Rdw into Hv, and return Rdx."""


def split(v: Array, shapes: dict[str, Shape]) -> Weights:
    """Consecutive views of the last axis of v, with these names and shapes."""
    views, start = {}, 0
    for name, shape in shapes.items():
        stop = start + math.prod(shape)
        views[name] = v[..., start:stop].reshape(v.shape[:-1] + shape)
        start = stop
    return views


class LayerStage:
    """One layer, run through its own methods. Its output has the weights' type, unless it is `exact`."""

    def __init__(self, xp: ArrayModule, layer: Layer, weights: Weights, exact: bool = False) -> None:
        self.xp, self.layer, self.exact = xp, guarded(layer), exact
        self.name = type(layer).__name__
        self.shapes = {name: array.shape for name, array in weights.items()}
        self.size = sum(array.size for array in weights.values())

    def infer(self, w: Array, x: Array) -> Array:
        return self.forward(w, x)[0]

    def forward(self, w: Array, x: Array) -> tuple[Array, Any]:
        y, cache = self.layer.forward(self.xp, split(w, self.shapes), x)
        return y if self.exact else y.astype(w.dtype, copy=False), (x, cache)

    def backward(self, w: Array, cache: Any, dy: Array, dw: Array, first: bool) -> Array:
        arguments = self.xp, split(w, self.shapes), cache[1], dy.astype(w.dtype, copy=False)
        dx, grads = (None, self.layer.weight_grads(*arguments)) if first else self.layer.backward(*arguments)
        for name, view in split(dw, self.shapes).items():
            view[...] = grads[name]
        if dx is None and not first:
            raise ValueError(f"{self.name}.backward: the input's gradient is None")
        return None if dx is None else dx.astype(w.dtype, copy=False)

    def jvp(self, w: Array, cache: Any, dw: Array, dx: Array | None) -> Array:
        x, cache = cache
        dx = self.xp.zeros_like(x) if dx is None else dx
        dy = self.layer.jvp(self.xp, split(w, self.shapes), x, cache, split(dw, self.shapes), dx)
        return dy.astype(w.dtype, copy=False)

    def jacobian(
        self, w: Array, cache: Any, dys: list[Array], first: bool
    ) -> tuple[list[Array], list[Block]]:
        (x, cache), weights = cache, split(w, self.shapes)
        dys = [dy.astype(w.dtype, copy=False) for dy in dys]
        blocks = [self.layer.jacobian_block(self.xp, weights, x, cache, dys)] if self.size else []
        dxs = [] if first else [self.layer.input_grad(self.xp, weights, cache, dy) for dy in dys]
        return [dx.astype(w.dtype, copy=False) for dx in dxs], blocks

    def hvp_setup(self, w: Array, cache: Any, dy: Array, first: bool) -> tuple[Array, Any]:
        dy = dy.astype(w.dtype, copy=False)
        dx = None if first else self.layer.input_grad(self.xp, split(w, self.shapes), cache[1], dy)
        return dx, (cache, dy)

    def hvp_forward(self, w: Array, kept: Any, v: Array, Rx: Array | None) -> tuple[Array, Any]:
        cache, _ = kept
        Rx = self.xp.zeros_like(cache[0]) if Rx is None else Rx
        return self.jvp(w, cache, v, Rx), Rx

    def hvp_backward(
        self, w: Array, kept: Any, v: Array, Rx: Any, Rdy: Array, Hv: Array, first: bool
    ) -> Array:
        (x, cache), dy = kept
        Rdx = self.backward(w, (x, cache), Rdy, Hv, first)
        hx, hw = self.layer.hvp(self.xp, split(w, self.shapes), x, cache, dy, split(v, self.shapes), Rx)
        for name, view in split(Hv, self.shapes).items():
            view += hw.get(name, 0)
        return None if first else (Rdx + hx).astype(w.dtype, copy=False)
