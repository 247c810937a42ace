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
    """What the passes so far have kept: one array for each pass in `KEEPING`."""

    plan: Plan
    x: Array
    kept: tuple[Array, ...] = ()

    def with_room_for(self, kind: str, first: bool = False) -> "Activations":
        return Activations(self.plan, self.x, (*self.kept, self.plan.get(kind, first).kept.allocate()))

    def run(self, kind: str, first: bool, w: Array, v: Array, *arrays: Array) -> None:
        """Run a pass. The arrays are those from slot OUTPUT on, and w stands in for any that is not used."""
        kept = (*self.kept, w, w, w)[:3]
        self.plan.get(kind, first)(*kept, w, v, ONES[w.itemsize], self.x, *arrays)

    def forward(self, kind: str, w: Array, v: Array, Rx: Array | None) -> Array:
        Ry = np.empty(self.plan.output_shape, w.dtype)
        self.run(kind, Rx is None, w, v, Ry, w, w if Rx is None else as_planned(Rx, self.x.shape, w.dtype))
        return Ry

    def backward(self, kind: str, w: Array, v: Array, dy: Array, dw: Array, first: bool) -> Array:
        dx = w if first else np.empty_like(self.x)
        self.run(kind, first, w, v, as_planned(dy, self.plan.output_shape, w.dtype), dw, dx)
        return None if first else dx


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
                plan.single(w, w, w, w, w, w, x[n], y[n])
        else:
            Activations(plan, x).run("infer", False, w, w, y)
        return y

    def forward(self, w: Array, x: Array) -> tuple[Array, Activations]:
        x, plan = np.ascontiguousarray(x, w.dtype), self.plan(x.shape, w.itemsize)
        cache, y = Activations(plan, x).with_room_for("forward"), np.empty(plan.output_shape, w.dtype)
        cache.run("forward", False, w, w, y)
        return y, cache

    def backward(self, w: Array, cache: Activations, dy: Array, dw: Array, first: bool) -> Array:
        return cache.backward("gradient", w, w, dy, dw, first)

    def jvp(self, w: Array, cache: Activations, dw: Array, dx: Array | None) -> Array:
        return cache.forward("tangent", w, dw, dx)

    def hvp_setup(self, w: Array, cache: Activations, dy: Array, first: bool) -> tuple[Array, Activations]:
        kept = cache.with_room_for("hvp setup", first)
        return kept.backward("hvp setup", w, w, dy, w, first), kept

    def hvp_forward(
        self, w: Array, kept: Activations, v: Array, Rx: Array | None
    ) -> tuple[Array, Activations]:
        tangents = kept.with_room_for("hvp forward", Rx is None)
        return tangents.forward("hvp forward", w, v, Rx), tangents

    def hvp_backward(
        self, w: Array, kept: Activations, v: Array, tangents: Activations, Rdy: Array, Hv: Array, first: bool
    ) -> Array:
        return tangents.backward("hvp backward", w, v, Rdy, Hv, first)

    def jacobian(
        self, w: Array, cache: Activations, dys: list[Array], first: bool
    ) -> tuple[list[Array], list[Block]]:
        plan = cache.plan
        factors = recycling.empty((len(dys), plan.N, plan.width), w.dtype)
        dxs = [cache.backward("jacobian", w, w, dy, out, first) for dy, out in zip(dys, factors)]
        inputs = recycling.empty((plan.N, plan.outer_width), w.dtype)
        if plan.outer:
            cache.run("outer inputs", False, w, w, inputs)
        return [] if first else dxs, plan.blocks(factors, inputs)


def as_planned(a: Array, shape: Shape, dtype: np.dtype[np.generic]) -> Array:
    """The last check before the kernels, on arrays that a user's layer or loss has made."""
    if a.shape != shape:
        raise ValueError(f"a layer or a loss gave a derivative of shape {a.shape}, where {shape} is needed")
    return np.ascontiguousarray(a, dtype)
