"""A loss as an objective applies it to a model's outputs.

A user's loss gets its own copies of z and y, which it may change in place, and its results are checked.
"""

from typing import Any, NamedTuple

from minidl.curvature.factors import Factor, Matrices
from minidl.interfaces import Array, ArrayModule, Scalar, Shape
from minidl.losses import Loss


class Residuals(NamedTuple):
    """The loss of some samples as ½‖r + S dz‖², plus a constant."""

    S: Factor
    r: Array  # (N, R)


class Criterion:
    def __init__(self, loss: Loss, xp: ArrayModule, dtype: Any) -> None:
        self.loss, self.xp, self.dtype = loss, xp, dtype
        self.is_built_in = type(loss).__module__ == Loss.__module__

    def total(self, z: Array, y: Array) -> Scalar:
        """The sum of the samples' losses."""
        losses = self.loss.losses(self.xp, *self.arguments(z, y))
        shape = (len(z), 1) if getattr(losses, "ndim", 0) == 2 else (len(z),)
        return self.checked(losses, shape, "losses").sum()

    def gradients(self, z: Array, y: Array) -> Array:
        """The gradient of `total` in z."""
        gradients = self.loss.gradients(self.xp, *self.arguments(z, y))
        return self.checked(gradients, z.shape, "gradients").astype(z.dtype, copy=False)

    def hvp(self, z: Array, y: Array, v: Array) -> Array:
        """The Hessian of `total` in z, times v."""
        product = self.loss.hvp(self.xp, *self.arguments(z, y), v)
        return self.checked(product, z.shape, "hvp").astype(z.dtype, copy=False)

    def residuals(self, z: Array, y: Array, one_row: bool) -> Residuals:
        S: Factor
        if one_row:
            row, r = self.loss.one_residual(self.xp, *self.arguments(z, y))
            S = Matrices(row)
        else:
            S, r = self.loss.factored_residuals(self.xp, *self.arguments(z, y))
        self.checked(r, (len(z), r.shape[-1]), "residuals: r")
        if isinstance(S, Matrices):
            S = Matrices(self.checked(S.S, (*r.shape, z.shape[1]), "residuals: S"))
        return Residuals(S, r.astype(self.dtype, copy=False))

    def arguments(self, z: Array, y: Array) -> tuple[Array, Array]:
        return (z, y) if self.is_built_in else (z.copy(), y.copy())

    def checked(self, result: Array, shape: Shape, what: str) -> Array:
        found = getattr(result, "shape", None)
        if found != shape:
            raise ValueError(f"{type(self.loss).__name__}.{what} has shape {found}, not {shape}")
        return result
