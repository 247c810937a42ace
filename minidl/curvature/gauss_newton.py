"""The Gauss-Newton matrix of an objective, and three ways to solve with it.

Let J have the rows S ∂z/∂w of every sample and r their residuals (see `losses`). Then

    ∇f = Jᵀr/N + l2·w        G = JᵀJ/N + l2·I        (G + λI)p = −∇f

With m rows and P parameters, the step p comes from whichever system is smaller:

    parameter space   P × P   (JᵀJ/N + (l2 + λ)I) p = −∇f
    sample space      m × m   p = −Jᵀ(JJᵀ + NλI)⁻¹r, since Jᵀ(JJᵀ + μI) = (JᵀJ + μI)Jᵀ
    conjugate gradients       only products Gv, when neither matrix fits in memory
"""

import weakref
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from minidl.curvature.budget import Budget
from minidl.curvature.linear import Solver, conjugate_gradients, factor_shifted
from minidl.curvature.linearization import Linearization, StreamedJacobian, total
from minidl.interfaces import Array, Scalar
from minidl.memory import MEMORY, require_memory
from minidl.samples import Samples
from minidl.validation import require_whole

SOLVERS = ("auto", "sample", "parameter", "cg")


class System(NamedTuple):
    """G + λD, or JJᵀ + NλI in sample space, ready to be solved."""

    damping: float
    scale: Array | None
    D: Array
    in_sample_space: bool
    solve: Solver


class GaussNewtonMatrix:
    """G at one point. What one `solve` builds is kept for the next, so a rejected step is cheap.

    `one_row` takes one Jacobian row per sample (`Loss.one_residual`), not one per output. `solver` is
    "auto", which picks by size within `memory` bytes, or one of the three. Conjugate gradients stop after
    `cg_iterations` products at the latest; the step that they have by then still goes downhill.
    """

    def __init__(
        self,
        objective: Samples,
        w: Array,
        *,
        one_row: bool = False,
        solver: str = "auto",
        memory: int = MEMORY,
        cg_iterations: int = 50,
    ) -> None:
        if solver not in SOLVERS:
            raise ValueError(f"unknown solver {solver!r}: choose from {', '.join(SOLVERS)}")
        require_whole(1, cg_iterations=cg_iterations)
        w = objective.model.vector(w, "w").copy()
        self.objective, self.w, self.memory, self.cg_iterations = objective, w, memory, cg_iterations
        self.backend, self.xp, self.model = objective.backend, objective.backend.xp, objective.model
        self.one_row, self.budget = one_row, self.measure(one_row, int(memory) // w.itemsize)
        self.solver = self.budget.solver(cg_iterations) if solver == "auto" else solver
        self.last: System | None = None

    def measure(self, one_row: bool, numbers: int) -> Budget:
        """Find the sizes of the problem, and plan the use of memory for so many numbers."""
        objective, w = self.objective, self.w
        self.N, self.l2 = len(objective), objective.l2
        layout = self.model.layout(objective.x)
        z = self.xp.zeros((1, *layout.output_shape), w.dtype)
        S, r = objective.criterion.residuals(z, objective.y[:1], one_row)
        self.R, self.rows = r.size, self.N * r.size
        pass_size = layout.activations + S.size + 3 * z.size
        return Budget(numbers, self.N, self.R, w.size, pass_size, layout.row_size)

    @cached_property
    def linear(self) -> Linearization:
        return Linearization(self.objective, self.w, self.one_row, self.budget, self.solver)

    # G and the quadratic model

    @cached_property
    def value(self) -> Scalar:
        _ = self.J if self.solver == "sample" else self.gradient  # their passes find the losses too
        return sum(part.loss for part in self.linear.summaries()) / self.N + self.objective.penalty(self.w)

    @cached_property
    def gradient(self) -> Array:
        if self.solver == "sample":
            g = self.J.transpose_times(self.r / self.N)
        else:
            g = total(self.linear.transpose_times(part, part.r / self.N) for part in self.linear.passes())
        return g + self.l2 * self.w if self.l2 else g

    @cached_property
    def residual_variance(self) -> Scalar:
        return sum(part.squares for part in self.linear.summaries()) / self.rows / self.N

    def __matmul__(self, v: Array) -> Array:
        self.objective.counts.products += 1
        v, J = self.model.vector(v, "v"), self.linear
        Gv = total(J.transpose_times(part, J.times(part, v) / self.N) for part in J.passes())
        return Gv + self.l2 * v if self.l2 else Gv

    def diagonal(self) -> Array:
        return total(piece.J.squared_column_norms() for piece in self.linear.pieces()) / self.N + self.l2

    def dense(self) -> Array:
        lower = self.xp.tril(self.JtJ) / self.N
        return lower + self.xp.tril(lower, -1).T + self.l2 * self.xp.eye(self.w.size, dtype=self.w.dtype)

    @cached_property
    def JtJ(self) -> Array:
        """Its lower triangle."""
        require_memory("the Gauss-Newton matrix", (self.w.size,) * 2, self.w.dtype, "use G @ v or G.solve")
        return total(self.backend.gram(piece.J.dense().T) for piece in self.linear.pieces(dense=True))

    # Sample space

    @cached_property
    def J(self) -> Any:
        """J as stored blocks or, if those do not fit, as passes over the data. Both give Jv and Jᵀz."""
        return self.linear.stored() if self.budget.groups() == 1 else StreamedJacobian(self.linear)

    @cached_property
    def r(self) -> Array:
        return self.linear.by_row([part.r for part in self.linear.summaries()])

    @cached_property
    def JJt(self) -> Array:
        """Its lower triangle. If J cannot be stored, it is filled in from each pair of groups of samples."""
        require_memory("the Gram matrix", (self.rows,) * 2, self.w.dtype, 'use solver="cg"')
        if self.budget.groups() == 1:
            return self.J.gram()
        JJt = self.xp.zeros((self.rows, self.rows), self.w.dtype)
        for pair in combinations(np.array_split(np.arange(self.N), self.budget.groups()), 2):
            samples = self.backend.asarray(np.concatenate(pair))
            rows = (self.N * self.xp.arange(self.R)[:, None] + samples).ravel()
            options: dict[str, Any] = {"one_row": self.one_row, "solver": "sample", "memory": self.memory}
            JJt[rows[:, None], rows] = type(self)(self.objective.batch(samples), self.w, **options).JJt
        return JJt

    # The step

    def solve(self, damping: float, scale: Array | None = None, centre: Array | None = None) -> Array:
        """See `Curvature.solve`."""
        system = self.damped(damping, scale, reuse=False)
        c = None if centre is None else self.model.vector(centre, "centre")
        if system.in_sample_space:
            return self.solve_in_sample_space(system, c)
        return system.solve(-self.gradient if c is None else system.damping * system.D * c - self.gradient)

    def solve_in_sample_space(self, system: System, c: Array | None) -> Array:
        """p = c − Jᵀ(JJᵀ + NλI)⁻¹(r + Jc): start from c, where the residuals are r + Jc."""
        if self.l2:  # the penalty is one more damping, which pulls p towards −w
            c = ((0 if c is None else system.damping * c) - self.l2 * self.w) / (system.damping + self.l2)
        p = self.J.transpose_times(system.solve(-(self.r if c is None else self.r + self.J.times(c))))
        return p if c is None else self.xp.add(p, c, out=p)

    def acceleration(self, p: Array, damping: float, scale: Array | None = None) -> Array:
        """See `Curvature.acceleration`. It is the step that residuals r_pp would give, in place of r."""
        system, p = self.damped(damping, scale, reuse=True), self.model.vector(p, "p")
        if system.in_sample_space:
            return self.J.transpose_times(system.solve(-self.r_pp(p)))
        return system.solve(-self.Jt_r_pp(p))

    def r_pp(self, p: Array) -> Array:
        return self.linear.by_row([self.linear.second_derivative(part, p) for part in self.linear.passes()])

    def Jt_r_pp(self, p: Array) -> Array:
        """Jᵀr_pp/N."""
        J = self.linear
        return total(J.transpose_times(part, J.second_derivative(part, p) / self.N) for part in J.passes())

    def damped(self, damping: float, scale: Array | None, reuse: bool) -> System:
        if not damping >= 0:
            raise ValueError(f"damping must be ≥ 0, not {damping!r}")
        D = 1.0 if scale is None else self.model.vector(scale, "scale")
        last, self.last = self.last if reuse else None, None  # the old factor's memory can serve the new one
        if last is None or last.damping != damping or last.scale is not scale:
            solver = self.solver
            if solver == "sample" and scale is not None:  # D does not pass through a dense layer's factors
                solver = self.budget.solver_in_parameters()
            solve = self.factor(solver, float(damping), D)
            last = System(float(damping), scale, D, solver == "sample", solve)
        self.last = last
        return last

    def factor(self, solver: str, damping: float, D: Array) -> Solver:
        backend, N = self.backend, self.N
        if solver == "sample":
            return factor_shifted(backend, self.JJt, N * (self.l2 + damping))
        if solver == "parameter":
            solve = factor_shifted(backend, self.JtJ, N * (self.l2 + damping * D))
            return lambda b: solve(N * b)
        G, iterations = weakref.proxy(self), self.cg_iterations  # a cycle would keep this matrix in memory
        return lambda b: conjugate_gradients(backend, lambda v: G @ v + damping * D * v, b, D, iterations)
