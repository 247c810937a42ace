"""The `numpy` backend: every operation in its plainest form. The other backends replace some of them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from minidl.interfaces import Array, ArrayModule, Scalar, Shape
from minidl.layers import Layer
from minidl.stages import Stage, layer_stages


class Backend:
    """Arrays, and the few operations on them that are worth a kernel of their own."""

    name = "numpy"
    xp: ArrayModule = np
    asynchronous = False
    """Whether reading a result makes the host wait for a device."""
    chunk_activations = 2_500_000
    """How many activations to hold at once; a larger batch is streamed in chunks."""

    @property
    def compile_seconds(self) -> float:
        """Time spent so far on compiling or loading kernels, which training clocks leave out."""
        return 0.0

    def __repr__(self) -> str:
        return f"<{self.name} backend>"

    # Moving data

    def asarray(self, a: Any, dtype: Any = None) -> Array:
        return self.xp.asarray(a, dtype=dtype, order="C")

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        return self.xp.empty(shape, dtype)

    def release(self) -> None:
        """Give back any memory that is held only to be used again."""

    def to_host(self, a: Any) -> Array:
        return np.asarray(a)

    def floats(self, *scalars: Scalar) -> list[float]:
        """Read several scalars with one wait for the device."""
        return [float(scalar) for scalar in scalars]

    def synchronize(self) -> None:
        """Wait until all queued work is done."""

    def take(self, a: Array, rows: Array) -> Array:
        """a[rows], for row numbers that are known to be in range."""
        return a[self.xp.asarray(rows)]

    def all_finite(self, a: Array) -> bool:
        return bool(self.xp.isfinite(a).all())

    # Networks and optimizers

    def stages(self, layers: Sequence[tuple[Layer, dict[str, Array]]]) -> list[Stage]:
        """The stages that run these layers. Each layer comes with weights of the right shapes."""
        return layer_stages(self.xp, layers, self.stages)

    def loss_kernel(self, loss: object, z: Array, y: Array, scale: float) -> tuple[Array, Array] | None:
        """The losses of the rows of z, and `scale` times their gradients; None if it has no such kernel."""
        return None

    def apply(self, update: Callable[..., None], *arguments: Any) -> None:
        """Run an in-place, elementwise update of equally long vectors, followed by plain numbers."""
        update(*arguments)

    def training(self) -> AbstractContextManager[None]:
        """The context in which a long run of steps is fastest."""
        return nullcontext()

    # Linear algebra

    def matmul(self, a: Array, b: Array, out: Array | None = None) -> Array:
        """ab; if `out` is given, it is contiguous."""
        return self.xp.matmul(a, b, out=out)

    def gram(self, a: Array) -> Array:
        """aaᵀ. Only the lower triangle is promised: the rest may be any finite numbers."""
        return a @ a.T

    def outer_rows(self, u: Array, v: Array, out: Array) -> None:
        """Row rN + n of `out` becomes the outer product of u[r, n] and v[n], flattened."""
        self.xp.multiply(u[:, :, :, None], v[:, None, :], out=out.reshape(*u.shape, v.shape[1]))

    def outer_sums(self, u: Array, v: Array, out: Array) -> None:
        """Row n of `out` becomes the sum over c of the outer products of u[c, n] and v[c, n], flattened."""
        self.xp.matmul(u.transpose(1, 2, 0), v.transpose(1, 0, 2), out=out.reshape(*u.shape[1:], -1))

    def cholesky(self, a: Array) -> Callable[[Array], Array] | None:
        """b ↦ a⁻¹b, from a's lower triangle, which it may overwrite. None unless a is positive definite."""
        from scipy.linalg import get_lapack_funcs

        potrf, potrs = get_lapack_funcs(["potrf", "potrs"], [a])
        upper, info = potrf(a.T, clean=False, overwrite_a=True)  # a.T is in LAPACK's order: no copy
        return (lambda b: potrs(upper, b)[0]) if info == 0 and np.isfinite(upper.trace()) else None
