"""The Gauss-Newton model of ½‖r‖² from an explicit Jacobian: G = JᵀJ and g = Jᵀr.

Forming JᵀJ would square J's condition number. The singular values of J D^(−½) = U diag(σ) Vᵀ give the
step for every λ without it, and in no more memory than J takes:

    p = −D^(−½) V diag(σ / (σ² + λ)) Uᵀr

To damp towards c instead of zero, start from c, where the residuals are r + Jc.
"""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from minidl.interfaces import Array
from minidl.optim.functions.differences import EPS
from minidl.optim.functions.rank import Spectrum

PROBE = 0.1  # the fraction of a step at which we measure the second derivative along it


class JacobianCurvature:
    """The model at x. `errors` are the relative errors of J's columns, and `residuals` is x ↦ r."""

    def __init__(
        self, J: Array, r: Array, x: Array, errors: Array, residuals: Callable[[Array], Array]
    ) -> None:
        self.J, self.r, self.x, self.errors, self.residuals = J, r, x, errors, residuals
        self.value = float(r @ r) / 2
        self.gradient = J.T @ r
        self.residual_variance = float(r @ r) / r.size
        self.free = np.ones(x.size, bool)  # the variables that a step may move
        self._root: Array = None
        self._svd: Array = None

    def __matmul__(self, v: Array) -> Array:
        return self.J.T @ (self.J @ v)

    def dense(self) -> Array:
        return self.J.T @ self.J

    def diagonal(self) -> Array:
        return (self.J * self.J).sum(axis=0)

    def with_factor(self, J: Array, r: Array) -> Self:
        """Another model of f at x, with the matrix JᵀJ and the gradient Jᵀr."""
        other = copy(self)
        other.J, other.r, other.gradient, other._root = J, r, J.T @ r, None
        vars(other).pop("spectrum", None)
        return other

    @cached_property
    def spectrum(self) -> Spectrum:
        return Spectrum(self.J * self.free, self.errors)

    @cached_property
    def rounding(self) -> float:
        """How far r moves when x and r are rounded to float64."""
        return EPS * float(np.linalg.norm(self.r) + np.linalg.norm(abs(self.J) @ abs(self.x)))

    def solve(self, damping: float, scale: Array | None = None, centre: Array | None = None) -> Array:
        if centre is None:
            return self._step(self.r, damping, scale)
        return centre + self._step(self.r + self.J @ centre, damping, scale)

    def acceleration(self, p: Array, damping: float, scale: Array | None = None) -> Array:
        """The a with (G + λD)a = −Jᵀr_pp. From r(x + tp) ≈ r + t Jp + ½ t² r_pp, one call gives r_pp."""
        bend = self.residuals(self.x + PROBE * p) - self.r - PROBE * (self.J @ p)
        if np.linalg.norm(bend) <= 10 * self.rounding:
            return np.zeros_like(p)
        return self._step(2 * bend / PROBE**2, damping, scale)

    def damping_for(self, radius: float, scale: Array) -> float:
        """The least λ whose step has √(pᵀDp) ≤ radius, to within a tenth (Moré, 1978).

        1/‖p‖ is nearly a straight line in λ, so Newton's method needs few iterations.
        """
        U, sigma, _ = self._decomposition(scale)
        along, damping = sigma * (U.T @ self.r), 0.0
        for _ in range(30):
            p = along / (sigma**2 + damping)
            length = np.linalg.norm(p)
            if not length > 1.1 * radius:
                break
            damping += (length / radius - 1) / np.sum((p / length) ** 2 / (sigma**2 + damping))
        return float(damping)

    def _step(self, r: Array, damping: float, scale: Array | None) -> Array:
        """The p with (G + λD)p = −Jᵀr. Where J has lost rank and λ = 0, it is the shortest such p."""
        if not np.isfinite(self.gradient).all():
            return np.full_like(self.gradient, np.nan)
        U, sigma, Vt = self._decomposition(scale)
        return -Vt.T @ (sigma / (sigma**2 + damping) * (U.T @ r)) / self._root * self.spectrum.alive

    def _decomposition(self, scale: Array | None) -> tuple[Array, Array, Array]:
        """U, σ and Vᵀ of J D^(−½), without the part of J that is only its error."""
        root = 1.0 if scale is None else np.sqrt(scale)
        if not np.array_equal(root, self._root):
            left, right = self.spectrum.factors()
            # Small singular values keep their accuracy if the large columns come first.
            order = np.argsort(-self.spectrum.norms / root)
            V, sigma, Ut = np.linalg.svd((right / root).T[order], full_matrices=False)
            kept = sigma**2 > 0
            self._root, self._svd = root, (left @ Ut[kept].T, sigma[kept], V[np.argsort(order)].T[kept])
        U, sigma, Vt = self._svd
        return U, sigma, Vt
