"""The Gauss-Newton model of ½‖r‖² from an explicit Jacobian: G = JᵀJ and g = Jᵀr.

Forming JᵀJ would square J's condition number. The singular values of J D^(−½) = U diag(σ) Vᵀ give the
step for every λ without it, and in no more memory than J takes:

    p = −D^(−½) V diag(σ / (σ² + λ)) Uᵀr

To damp towards c instead of zero, start from c, where the residuals are r + Jc.
"""

import numpy as np

from minidl.interfaces import Array


class JacobianCurvature:
    def __init__(self, J: Array, r: Array) -> None:
        self.J, self.r = J, r
        self.value = float(r @ r) / 2
        self.gradient = J.T @ r
        self.residual_variance = float(r @ r) / r.size
        self._root: Array = None
        self._svd: Array = None

    def __matmul__(self, v: Array) -> Array:
        return self.J.T @ (self.J @ v)

    def dense(self) -> Array:
        return self.J.T @ self.J

    def diagonal(self) -> Array:
        return (self.J * self.J).sum(axis=0)

    def solve(self, damping: float, scale: Array | None = None, centre: Array | None = None) -> Array:
        root = 1.0 if scale is None else np.sqrt(scale)
        if not np.array_equal(root, self._root):
            scaled = self.J / root
            if not np.isfinite(scaled).all():
                return np.full_like(self.gradient, np.nan)
            self._root, self._svd = root, np.linalg.svd(scaled, full_matrices=False)
        U, sigma, Vt = self._svd
        # Undamped, a σ that is zero but for rounding is left out: p is then the shortest solution.
        kept = sigma > (0 if damping else np.finfo(sigma.dtype).eps * max(self.J.shape) * sigma[0])
        factors = np.divide(sigma, sigma**2 + damping, out=np.zeros_like(sigma), where=kept)
        c = np.zeros_like(self.gradient) if centre is None else centre
        return c - Vt.T @ (factors * (U.T @ (self.r + self.J @ c))) / root
