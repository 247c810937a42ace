"""The Gauss-Newton matrix and the Hessian of f = ½‖ρ‖², for the residuals ρ of differential equations.

    ∇f = Jᵀρ        G = JᵀJ

The solvers are those of `curvature.gauss_newton`. This file gives them J.
"""

from functools import cached_property
from typing import Any

from minidl.curvature.budget import Budget
from minidl.curvature.gauss_newton import GaussNewtonMatrix
from minidl.curvature.hessian import HessianMatrix
from minidl.curvature.linearization import total
from minidl.equations.jacobian import ChunkedJacobian
from minidl.equations.parts import Part, value_and_grad
from minidl.interfaces import Array, Scalar
from minidl.memory import require_memory

DIFFERENCE = 1e-4
"""How far the weights move for the second difference in r_pp, as a fraction of ‖w‖."""


class EquationsMatrix(GaussNewtonMatrix):
    def __init__(self, objective: Any, w: Array, **options: Any) -> None:
        self.parts: list[Part] = objective.chunks
        super().__init__(objective, w, **options)

    def measure(self, one_row: bool, numbers: int) -> Budget:
        self.N, self.l2 = 1, 0.0  # the means are in the scale of ρ already
        self.rows = sum(len(part.x) * (1 if one_row else part.R) for part in self.parts)
        derivatives = max(len(part.carrier.orders) for part in self.parts)
        factors = derivatives * self.model.layout(self.parts[0].x).activations
        return Budget(numbers, self.rows, 1, self.w.size, factors, factors)

    @cached_property
    def J(self) -> ChunkedJacobian:
        room = self.budget.numbers // 3 // self.rows
        if self.solver != "cg" and self.w.size <= room:
            return ChunkedJacobian(self.parts, self.w, self.one_row, self.rows, keep="rows")
        keep = "factors" if self.budget.row_size <= room else "nothing"
        return ChunkedJacobian(self.parts, self.w, self.one_row, self.rows, keep)

    @cached_property
    def r(self) -> Array:
        return self.J.r

    @cached_property
    def value(self) -> Scalar:
        return self.r @ self.r / 2

    @cached_property
    def gradient(self) -> Array:
        return self.J.transpose_times(self.r)

    @cached_property
    def residual_variance(self) -> Scalar:
        return self.r @ self.r / self.rows

    def __matmul__(self, v: Array) -> Array:
        self.objective.counts.products += 1
        v = self.model.vector(v, "v")
        return total(J.transpose_times(J.times(v)) for J in self.J.pieces())

    def diagonal(self) -> Array:
        return total((rows * rows).sum(axis=0) for rows in self.J.rows())

    @cached_property
    def JtJ(self) -> Array:
        require_memory("the Gauss-Newton matrix", (self.w.size,) * 2, self.w.dtype, "use G @ v or G.solve")
        return total(self.backend.gram(rows.T) for rows in self.J.rows())

    @cached_property
    def JJt(self) -> Array:
        require_memory("the Gram matrix", (self.rows,) * 2, self.w.dtype, 'use solver="cg"')
        return total(map(self.backend.gram, self.J.columns()))

    def r_pp(self, p: Array) -> Array:
        """From r(w + hp) ≈ r + hJp + ½h²r_pp. The move hp has a fixed length, however short p is."""
        norm = self.xp.linalg.norm
        h = DIFFERENCE * (1 + norm(self.w)) / (norm(p) + 1e-100)
        return 2 / h * ((self.J.r_at(self.w + h * p) - self.r) / h - self.J.times(p))

    def Jt_r_pp(self, p: Array) -> Array:
        return self.J.transpose_times(self.r_pp(p))


class EquationsHessian(HessianMatrix):
    """Products by a complex step: ∇f(w + ihv) = ∇f(w) + ihHv + O(h²).

    Nothing is subtracted, so h can be tiny and Hv is exact up to rounding (Squire and Trapp, 1998).
    """

    def __init__(self, objective: Any, w: Array) -> None:
        self.objective, self.model = objective, objective.model
        self.parts: list[Part] = objective.chunks
        self.w = self.model.vector(w, "w").copy()

    def __matmul__(self, v: Array) -> Array:
        self.objective.counts.products += 1
        v = self.model.vector(v, "v")
        h = 1e-30 / (abs(v).max() + 1e-200)
        return value_and_grad(self.parts, self.w + 1j * h * v)[1].imag / h
