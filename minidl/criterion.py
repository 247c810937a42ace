"""A loss as an objective applies it to a model's outputs.

Outputs of shape (N, T, K) reach the loss as N·T rows, and a sample's loss is the mean over its T tokens.
A user's loss gets its own copies of z and y, which it may change in place, and its results are checked.
"""

import math
from typing import Any, NamedTuple

from minidl.backends import Backend
from minidl.curvature.factors import Factor, Matrices, Sequences
from minidl.interfaces import Array, Scalar, Shape
from minidl.losses import Loss, along


class LeastSquares(NamedTuple):
    """The loss of some samples as ½‖r + S dz‖², plus a constant."""

    S: Factor
    r: Array  # (N, R)


class Criterion:
    def __init__(self, loss: Loss, backend: Backend, dtype: Any) -> None:
        self.loss, self.backend, self.xp, self.dtype = loss, backend, backend.xp, dtype
        self.is_built_in = type(loss).__module__ == Loss.__module__

    def targets(self, y: Array, shape: Shape) -> Array:
        """y as a host array, after a check that it suits outputs of this shape."""
        if len(shape) > 3:
            raise ValueError(
                f"a loss needs outputs (N, K) or (N, T, K), not {shape}: end the model with Flatten()"
            )
        if len(shape) == 2:
            return self.loss.targets(y, shape)
        N, T, K = shape
        if y.shape[:2] != (N, T):
            raise ValueError(f"outputs {shape} need a target for each token, but y has shape {y.shape}")
        try:
            y = self.loss.targets(y.reshape(N * T, *y.shape[2:]), (N * T, K))
        except ValueError as error:
            raise ValueError(f"with each token counted as a sample, {error}") from None
        return y.reshape(N, T, *y.shape[1:])

    def total(self, z: Array, y: Array) -> Scalar:
        """The sum of the samples' losses."""
        rows, y = self.arguments(z, y)
        losses = self.loss.losses(self.xp, rows, y)
        shape = (len(rows), 1) if getattr(losses, "ndim", 0) == 2 else (len(rows),)
        total = self.checked(losses, shape, "losses").sum()
        return total / z.shape[1] if z.ndim == 3 else total

    def gradients(self, z: Array, y: Array) -> Array:
        """The gradient of `total` in z."""
        return self.like(z, self.loss.gradients(self.xp, *self.arguments(z, y)), "gradients")

    def total_and_gradients(self, z: Array, y: Array, N: int) -> tuple[Scalar, Array]:
        """`total`, and its gradient divided by N; in one kernel if the backend has one for this loss."""
        T = z.shape[1] if z.ndim == 3 else 1
        both = self.is_built_in and self.backend.loss_kernel(self.loss, *self.arguments(z, y), 1 / (N * T))
        if both:
            return both[0].sum() / T, both[1].reshape(z.shape)
        return self.total(z, y), self.gradients(z, y) / N

    def hvp(self, z: Array, y: Array, v: Array) -> Array:
        """The Hessian of `total` in z, times v."""
        return self.like(z, self.loss.hvp(self.xp, *self.arguments(z, y), v.reshape(-1, z.shape[-1])), "hvp")

    def residuals(self, z: Array, y: Array, one_row: bool) -> LeastSquares:
        rows, y = self.arguments(z, y)
        S: Factor
        if one_row:
            row, r = self.loss.one_residual(self.xp, rows, y)
            S = Matrices(row)
        else:
            S, r = self.loss.factored_residuals(self.xp, rows, y)
        r = self.checked(r, (len(rows), r.shape[-1]), "residuals: r").astype(self.dtype, copy=False)
        if isinstance(S, Matrices):
            self.checked(S.S, (*r.shape, z.shape[-1]), "residuals: S")
        if z.ndim == 2:
            return LeastSquares(S, r)
        N, T, K = z.shape
        if one_row:  # one row for the whole sequence, along its gradient
            gradients = S.transpose_times(r).reshape(N, T * K) / T
            row, r = along(self.xp, gradients, self.xp.sqrt((r * r).reshape(N, T).mean(axis=1)))
            return LeastSquares(Sequences(Matrices(row), N, z.shape, 1.0), r)
        return LeastSquares(Sequences(S, N * T, z.shape, 1 / math.sqrt(T)), r.reshape(N, -1) / math.sqrt(T))

    def arguments(self, z: Array, y: Array) -> tuple[Array, Array]:
        if z.ndim == 3:
            z, y = z.reshape(-1, z.shape[2]), y.reshape(-1, *y.shape[2:])
        return (z, y) if self.is_built_in else (z.copy(), y.copy())

    def like(self, z: Array, derivative: Array, what: str) -> Array:
        """A derivative of the rows' losses, as one of `total`."""
        derivative = self.checked(derivative, (z.size // z.shape[-1], z.shape[-1]), what)
        derivative = derivative.astype(z.dtype, copy=False)
        return derivative.reshape(z.shape) / z.shape[1] if z.ndim == 3 else derivative

    def checked(self, result: Array, shape: Shape, what: str) -> Array:
        found = getattr(result, "shape", None)
        if found != shape:
            raise ValueError(f"{type(self.loss).__name__}.{what} has shape {found}, not {shape}")
        return result
