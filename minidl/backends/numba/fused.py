"""A run of built-in layers as one stage, which goes forward or backward in a single call."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from minidl.backends.numba import recycling
from minidl.backends.numba.code import LINE
from minidl.backends.numba.plan import Plan
from minidl.curvature.jacobian import Block
from minidl.interfaces import Array, Shape
from minidl.layers import Layer

ONES = {np.dtype(kind).itemsize: np.ones(LINE, kind) for kind in (np.float32, np.float64)}


class Activations(NamedTuple):
    """What a forward pass has kept."""

    plan: Plan
    x: Array
    kept: Array

    def run(self, kind: str, first: bool, w: Array, *arrays: Array) -> None:
        """Run a pass. The arrays are those from slot OUTPUT on."""
        self.plan.get(kind, first)(self.kept, w, ONES[w.itemsize], self.x, *arrays)


class FusedStage:
    def __init__(self, layers: Sequence[Layer], size: int) -> None:
        self.layers, self.size = layers, size

    @lru_cache(32)  # noqa: B019  (one bound on the plans of all models; a stage holds no weights)
    def plan(self, batch_shape: Shape, itemsize: int) -> Plan:
        return Plan(self.layers, batch_shape, itemsize)

    def infer(self, w: Array, x: Array) -> Array:
        x, plan = np.ascontiguousarray(x, w.dtype), self.plan(x.shape, w.itemsize)
        y = np.empty(plan.output_shape, w.dtype)
        if len(x) <= 2 and plan.single:
            for n in range(len(x)):
                plan.single(w, w, w, x[n], y[n])
        else:
            Activations(plan, x, w).run("infer", False, w, y)
        return y

    def forward(self, w: Array, x: Array) -> tuple[Array, Activations]:
        x, plan = np.ascontiguousarray(x, w.dtype), self.plan(x.shape, w.itemsize)
        cache, y = (
            Activations(plan, x, plan.get("forward").kept.allocate()),
            np.empty(plan.output_shape, w.dtype),
        )
        cache.run("forward", False, w, y)
        return y, cache

    def backward(
        self, w: Array, cache: Activations, dy: Array, dw: Array, first: bool, kind: str = "gradient"
    ) -> Array:
        dy, dx = (
            as_planned(dy, cache.plan.output_shape, w.dtype),
            cache.x if first else np.empty_like(cache.x),
        )
        cache.run(kind, first, w, dy, dw, dx)
        return None if first else dx

    def jvp(self, w: Array, cache: Activations, dw: Array, dx: Array | None) -> Array:
        plan, x, _ = cache
        if dx is None and self.size == 0:
            return np.zeros(plan.output_shape, w.dtype)
        dy = np.empty(plan.output_shape, w.dtype)
        cache.run("tangent", dx is None, w, dy, dw, x if dx is None else as_planned(dx, x.shape, w.dtype))
        return dy

    def jacobian(
        self, w: Array, cache: Activations, dys: list[Array], first: bool
    ) -> tuple[list[Array], list[Block]]:
        plan = cache.plan
        factors = recycling.empty((len(dys), plan.N, plan.width), w.dtype)
        dxs = [self.backward(w, cache, dy, out, first, "jacobian") for dy, out in zip(dys, factors)]
        inputs = recycling.empty((plan.N, plan.outer_width), w.dtype)
        if plan.outer:
            cache.run("outer inputs", False, w, inputs)
        return [] if first else dxs, plan.blocks(factors, inputs)


def as_planned(a: Array, shape: Shape, dtype: np.dtype[np.generic]) -> Array:
    """The last check before the kernels, on arrays that a user's layer or loss has made."""
    if a.shape != shape:
        raise ValueError(f"a layer or a loss gave a derivative of shape {a.shape}, where {shape} is needed")
    return np.ascontiguousarray(a, dtype)
