"""The Gauss-Newton matrix of an objective, and three ways to solve with it.

Let J have the rows S ∂z/∂w of every sample and r their residuals (see `losses`). Then

    ∇f = Jᵀr/N + l2·w        G = JᵀJ/N + l2·I        (G + λI)p = −∇f

With m rows and P parameters, the step p comes from whichever system is smaller:

    parameter space   P × P   (JᵀJ/N + (l2 + λ)I) p = −∇f
    sample space      m × m   p = −Jᵀ(JJᵀ + NλI)⁻¹r, since Jᵀ(JJᵀ + μI) = (JᵀJ + μI)Jᵀ
    conjugate gradients       only products Gv, when neither matrix fits in memory
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from minidl.curvature.jacobian import Jacobian
from minidl.curvature.linear import conjugate_gradients, solve_shifted
from minidl.interfaces import Array, Scalar
from minidl.layers import Dense
from minidl.memory import require_memory
from minidl.samples import Samples
from minidl.validation import require_whole

SOLVERS = ("auto", "sample", "parameter", "cg")
MEMORY = 512 * 2**20
DENSE_CHUNK = 4_000_000
"""Entries of J that are formed at once on the way to JᵀJ."""


class Pass(NamedTuple):
    """The forward pass over one chunk of samples."""

    loss: Scalar
    caches: list[Any]
    S: Array
    r: Array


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
        self.residuals = objective.loss.one_residual if one_row else objective.loss.residuals
        self.N, self.l2 = len(objective), objective.l2

        layout = self.model.layout(objective.x)
        _, r = self.residuals(self.xp, self.xp.zeros((1, *layout.output_shape), w.dtype), objective.y[:1])
        self.rows = self.N * r.shape[1]
        self.pass_bytes = self.N * (layout.activations + r.shape[1] * layout.output_shape[0]) * w.itemsize
        self.solver = self.choose_solver() if solver == "auto" else solver

    # Choosing a solver

    def choose_solver(self) -> str:
        if self.rows < self.w.size and self.sample_space_bytes() <= self.memory:
            return "sample"
        return self.solver_in_parameters()

    def solver_in_parameters(self) -> str:
        return "parameter" if 3 * self.w.size**2 * self.w.itemsize <= self.memory else "cg"

    def sample_space_bytes(self) -> int:
        """The Gram matrix and two working copies, J's blocks, and the forward pass."""
        dense = [layer for layer in self.model.layers if type(layer) is Dense]
        stored_columns = self.w.size - sum(layer.in_features * layer.out_features for layer in dense)
        return int(self.rows * (3 * self.rows + stored_columns) * self.w.itemsize + self.pass_bytes)

    # Passes over the data

    def forward(self, rows: slice) -> Pass:
        z, caches = self.model.network.forward(self.w, self.objective.x[rows])
        y = self.objective.y[rows]
        return Pass(self.objective.loss.losses(self.xp, z, y).sum(), caches, *self.residuals(self.xp, z, y))

    @cached_property
    def chunks(self) -> list[slice]:
        if self.solver == "sample":
            return [slice(None)]
        most = DENSE_CHUNK * self.N // (self.rows * self.w.size) + 1 if self.solver == "parameter" else None
        return self.model.chunks(self.objective.x, most)

    @cached_property
    def kept_passes(self) -> list[Pass]:
        return [self.forward(rows) for rows in self.chunks]

    def passes(self) -> Iterable[Pass]:
        """One for each chunk: kept if they fit in memory, and otherwise computed afresh each time."""
        keep = len(self.chunks) == 1 or self.pass_bytes <= self.memory / 4
        return self.kept_passes if keep else map(self.forward, self.chunks)

    def jacobians(self) -> Iterator[Jacobian]:
        return (self.model.network.jacobian(self.w, part.caches, part.S) for part in self.passes())

    def transpose_times(self, part: Pass, u: Array) -> Array:
        """Jᵀu/N over one chunk, for u of shape (samples, R)."""
        return self.model.network.vjp(self.w, part.caches, (u[:, None, :] @ part.S)[:, 0] / self.N)

    # G and the quadratic model

    @cached_property
    def value(self) -> Scalar:
        return sum(part.loss for part in self.passes()) / self.N + self.objective.penalty(self.w)

    @cached_property
    def gradient(self) -> Array:
        if self.solver == "sample":
            g = self.J.transpose_times(self.r / self.N)
        else:
            g = total(self.transpose_times(part, part.r) for part in self.passes())
        return g + self.l2 * self.w if self.l2 else g

    @cached_property
    def residual_variance(self) -> Scalar:
        return sum((part.r**2).sum() for part in self.passes()) / self.rows / self.N

    def __matmul__(self, v: Array) -> Array:
        self.objective.counts.products += 1
        v, network = self.model.vector(v, "v"), self.model.network
        Gv = total(
            self.transpose_times(part, (part.S @ network.jvp(self.w, part.caches, v)[:, :, None])[:, :, 0])
            for part in self.passes()
        )
        return Gv + self.l2 * v if self.l2 else Gv

    def diagonal(self) -> Array:
        return total(J.squared_column_norms() for J in self.jacobians()) / self.N + self.l2

    def dense(self) -> Array:
        lower = self.xp.tril(self.JtJ) / self.N
        return lower + self.xp.tril(lower, -1).T + self.l2 * self.xp.eye(self.w.size, dtype=self.w.dtype)

    @cached_property
    def JtJ(self) -> Array:
        """Its lower triangle."""
        require_memory("the Gauss-Newton matrix", (self.w.size,) * 2, self.w.dtype, "use G @ v or G.solve")
        return total(self.backend.gram(J.dense().T) for J in self.jacobians())

    @cached_property
    def J(self) -> Jacobian:
        return next(self.jacobians())

    @cached_property
    def r(self) -> Array:
        return self.kept_passes[0].r.T.reshape(-1)

    @cached_property
    def JJt(self) -> Array:
        """Its lower triangle."""
        require_memory("the Gram matrix", (self.rows,) * 2, self.w.dtype, 'use solver="cg"')
        return self.J.gram()

    # The step

    def solve(self, damping: float, scale: Array | None = None, centre: Array | None = None) -> Array:
        """See `Curvature.solve`."""
        if not damping >= 0:
            raise ValueError(f"damping must be ≥ 0, not {damping!r}")
        damping, solver = float(damping), self.solver
        c = None if centre is None else self.model.vector(centre, "centre")
        if solver == "sample" and scale is None:
            return self.solve_in_sample_space(damping, c)
        if solver == "sample":  # a diagonal does not pass through the factors of a dense layer
            solver = self.solver_in_parameters()
        D = 1.0 if scale is None else self.model.vector(scale, "scale")
        b = -self.gradient if c is None else damping * D * c - self.gradient
        if solver == "parameter":
            return solve_shifted(self.backend, self.JtJ, self.N * (self.l2 + damping * D), self.N * b)
        return conjugate_gradients(
            self.backend, lambda v: self @ v + damping * D * v, b, D, self.cg_iterations
        )

    def solve_in_sample_space(self, damping: float, c: Array | None) -> Array:
        """p = c − Jᵀ(JJᵀ + NλI)⁻¹(r + Jc): start from c, where the residuals are r + Jc."""
        if self.l2:  # the penalty is one more damping, which pulls p towards −w
            c = ((0 if c is None else damping * c) - self.l2 * self.w) / (damping + self.l2)
        r = self.r if c is None else self.r + self.J.times(c)
        p = self.J.transpose_times(solve_shifted(self.backend, self.JJt, self.N * (damping + self.l2), -r))
        return p if c is None else self.xp.add(p, c, out=p)


def total(parts: Iterable[Array]) -> Array:
    """The sum of fresh arrays, added up in the first."""
    parts = iter(parts)
    result = next(parts)
    for part in parts:
        result += part
    return result
