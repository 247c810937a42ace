"""A run of built-in layers as one stage, which goes forward or backward in a single call."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from minidl import layers
from minidl.backends.numba import recycling
from minidl.backends.numba.code import LINE
from minidl.backends.numba.lowering import LOWERED, Conv
from minidl.backends.numba.plan import Plan
from minidl.backends.numba.program import Program
from minidl.backends.numba.single import Single, single_plan
from minidl.curvature.jacobian import Block, Outer, Rows
from minidl.interfaces import Array, Shape

ONES = {np.dtype(kind).itemsize: np.ones(LINE, kind) for kind in (np.float32, np.float64)}


def fusable(layer: layers.Layer) -> bool:
    too_many_taps = type(layer) is layers.MaxPool2d and layer.kernel_size**2 >= 2**15
    return (type(layer) in LOWERED or type(layer) is layers.Flatten) and not too_many_taps


class Cache:
    """One forward pass."""

    def __init__(self, plan: Plan, x: Array) -> None:
        self.plan, self.x, self.kept = plan, x, plan.kept.allocate()

    def run(self, program: Program, w: Array, *arrays: Array) -> None:
        """The arrays are those from slot OUTPUT on."""
        program(self.kept, w, ONES[w.itemsize], self.x, *arrays)


class FusedStage:
    def __init__(self, run: Sequence[layers.Layer], size: int) -> None:
        self.run, self.size = run, size

    @lru_cache(32)  # noqa: B019
    def plan(self, batch_shape: Shape, itemsize: int) -> Plan:
        return Plan(self.run, batch_shape, itemsize)

    @lru_cache(8)  # noqa: B019
    def single(self, shape: Shape, itemsize: int) -> Single | None:
        return single_plan(self.run, shape, itemsize)

    def infer(self, w: Array, x: Array) -> Array:
        if len(x) > 2 or not (single := self.single(x.shape[1:], w.itemsize)):
            return self.forward(w, x)[0]
        x, y = np.ascontiguousarray(x, w.dtype), np.empty((len(x), *single.output_shape), w.dtype)
        for n in range(len(x)):
            single.program(w, w, w, x[n], y[n])
        return y

    def forward(self, w: Array, x: Array) -> tuple[Array, Cache]:
        x, plan = np.ascontiguousarray(x, w.dtype), self.plan(x.shape, w.itemsize)
        cache, y = Cache(plan, x), np.empty(plan.output_shape, w.dtype)
        cache.run(plan.forward, w, y)
        return y, cache

    def backward(self, w: Array, cache: Cache, dy: Array, dw: Array, first: bool) -> Array:
        return self.pull("gradient", w, cache, dy, dw, first)

    def pull(self, kind: str, w: Array, cache: Cache, dy: Array, out: Array, first: bool) -> Array:
        plan, x = cache.plan, cache.x
        dy, dx = as_planned(dy, plan.output_shape, w.dtype), x if first else np.empty_like(x)
        cache.run(plan.derivative(kind, first), w, dy, out, dx)
        return None if first else dx

    def jvp(self, w: Array, cache: Cache, dw: Array, dx: Array | None) -> Array:
        plan, x = cache.plan, cache.x
        if dx is None and self.size == 0:
            return np.zeros(plan.output_shape, w.dtype)
        dy, given = (
            np.empty(plan.output_shape, w.dtype),
            x if dx is None else as_planned(dx, x.shape, w.dtype),
        )
        cache.run(plan.derivative("tangent", dx is None), w, dy, dw, given)
        return dy

    def jacobian(
        self, w: Array, cache: Cache, dys: list[Array], first: bool
    ) -> tuple[list[Array], list[Block]]:
        plan = cache.plan
        factors = recycling.empty((len(dys), plan.N, plan.width), w.dtype)
        dxs = [self.pull("jacobian", w, cache, dy, out, first) for dy, out in zip(dys, factors)]

        # Convolutions always come before dense layers, so all their rows make one block.
        stop = max(
            (columns.stop for step, columns in plan.columns.items() if isinstance(step, Conv)), default=0
        )
        blocks: list[Block] = [Rows(factors.reshape(-1, plan.width)[:, :stop])] if stop else []
        if plan.dense:
            inputs = recycling.empty((plan.N, sum(step.inputs for step in plan.dense)), w.dtype)
            cache.run(plan.dense_inputs, w, inputs)
            for step in plan.dense:
                blocks.append(Outer(factors[:, :, plan.columns[step]], inputs[:, : step.inputs]))
                inputs = inputs[:, step.inputs :]
        return [] if first else dxs, blocks


def as_planned(a: Array, shape: Shape, dtype: np.dtype[np.generic]) -> Array:
    """The last check before the kernels, on arrays that a user's layer or loss has made."""
    if a.shape != shape:
        raise ValueError(f"a layer or a loss gave a derivative of shape {a.shape}, where {shape} is needed")
    return np.ascontiguousarray(a, dtype)
