"""The `numba` backend: the reference's operations, run as kernels where that is faster."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from itertools import groupby
from typing import Any

import numpy as np

from minidl.backends.numba import blas, cholesky, losses, matrices, program, recycling, updates
from minidl.backends.numba.compiler import CLOCK
from minidl.backends.numba.fused import FusedStage
from minidl.backends.numba.layers.base import has_twin
from minidl.backends.numba.patches import PatchingStage
from minidl.backends.reference import Backend
from minidl.interfaces import Array, Shape
from minidl.layers import Layer
from minidl.losses import CrossEntropy
from minidl.stages import Stage

SMALL = 4096
"""On arrays below this size, a call to NumPy is over before a kernel has started."""
REALS = np.dtype(np.float32), np.dtype(np.float64)


def suits_kernels(a: Array, least: int = SMALL) -> bool:
    return isinstance(a, np.ndarray) and a.size >= least and a.dtype in REALS and a.flags.c_contiguous


def strides(a: Array) -> Shape:
    return tuple(stride // a.itemsize for stride in a.strides)


class NumbaBackend(Backend):
    name = "numba"
    chunk_activations = 24_000_000

    @property
    def compile_seconds(self) -> float:
        return CLOCK.seconds

    def stages(self, layers: Sequence[tuple[Layer, dict[str, Array]]]) -> list[Stage]:
        stages: list[Stage] = []
        for fuse, group in groupby(layers, lambda pair: has_twin(pair[0])):
            run = list(group)
            sizes = [sum(a.size for a in weights.values()) for _, weights in run]
            stages += [PatchingStage([layer for layer, _ in run], sizes)] if fuse else super().stages(run)
        return stages

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        return recycling.empty(shape, dtype)

    def release(self) -> None:
        program.IDLE_SCRATCH.clear()
        for plans in (
            FusedStage.plan,
            PatchingStage.stage,
            matrices.matmul,
            matrices.outer_rows,
            matrices.outer_sums,
            losses.program,
            cholesky.factor,
        ):
            plans.cache_clear()
        recycling.release()

    def take(self, a: Array, rows: Array) -> Array:
        width, rows = a[:1].size, np.asarray(rows)
        large = rows.dtype == np.int64 and rows.ndim == 1 and len(rows) * width >= 16 * SMALL
        if not (large and suits_kernels(a) and rows.min() >= 0 and rows.max() < len(a)):
            return a[rows]
        out = self.empty((len(rows), *a.shape[1:]), a.dtype)
        matrices.take_rows(len(rows), width, a.itemsize)(out, a, np.ascontiguousarray(rows))
        return out

    def all_finite(self, a: Array) -> bool:
        if not suits_kernels(a):
            return super().all_finite(a)
        found = np.zeros(1, a.dtype)
        matrices.find_non_finite(a.size, a.itemsize)(a, found)
        return not found[0]

    def apply(self, update: Callable[..., None], *arguments: Any) -> None:
        if not (arguments and suits_kernels(arguments[0]) and updates.run_fused(update, arguments)):
            update(*arguments)

    def loss_kernel(self, loss: object, z: Array, y: Array, scale: float) -> tuple[Array, Array] | None:
        if (
            type(loss) is not CrossEntropy
            or not suits_kernels(z, 1)
            or (y.shape, y.dtype) != (z.shape[:1], np.int64)
        ):
            return None
        in_range = y.view(np.uint64).max() < z.shape[1]  # as unsigned, a negative label is huge
        return losses.cross_entropy(z, y, scale) if in_range else None

    def training(self) -> AbstractContextManager[None]:
        return blas.one_thread()

    def matmul(self, a: Array, b: Array, out: Array | None = None) -> Array:
        if a.size * b.shape[1] < 16 * SMALL or a.dtype != b.dtype or b.itemsize not in b.strides:
            return np.matmul(a, b, out=out)
        c = self.empty((len(a), b.shape[1]), a.dtype) if out is None else out
        matrices.matmul(*a.shape, b.shape[1], strides(a), strides(b), a.itemsize)(c, a, b)
        return c

    def gram(self, a: Array) -> Array:
        if a.size * len(a) < 16 * SMALL or a.itemsize not in a.strides:
            return a @ a.T
        c = self.empty((len(a), len(a)), a.dtype)
        c[...] = 0
        matrices.matmul(*a.shape, len(a), strides(a), None, a.itemsize)(c, a, a)
        return c

    def outer_rows(self, u: Array, v: Array, out: Array) -> None:
        if out.size < 16 * SMALL or v.shape[1] < 8 or any(a.strides[-1] != out.itemsize for a in (u, v, out)):
            return super().outer_rows(u, v, out)
        row_strides = strides(out)[0], *strides(u)[:2], strides(v)[0]
        matrices.outer_rows(*u.shape, v.shape[1], row_strides, out.itemsize)(out, u, v)

    def outer_sums(self, u: Array, v: Array, out: Array) -> None:
        plain = all(suits_kernels(a, 1) and a.dtype == out.dtype for a in (u, v))
        if not (plain and len(u) <= 16 and out.size >= SMALL and out.strides[1] == out.itemsize):
            return super().outer_sums(u, v, out)
        matrices.outer_sums(*u.shape, v.shape[2], strides(out)[0], out.itemsize)(out, u, v)

    def cholesky(self, a: Array) -> Callable[[Array], Array] | None:
        if a.size < SMALL:
            return super().cholesky(a)
        if suits_kernels(a) and a.dtype == np.float64 and len(a) in cholesky.SIZES:
            from scipy.linalg.lapack import dpotrs

            cholesky.factor(len(a), a.itemsize)(a)
            return (lambda b: dpotrs(a.T, b)[0]) if np.isfinite(a.trace()) else None
        with self.training():
            return super().cholesky(a)
