"""The Gauss-Newton matrix and the Hessian of f = ½‖ρ‖², for the residuals ρ of differential equations.

    ∇f = Jᵀρ        G = JᵀJ

The solvers are those of `curvature.gauss_newton`. This file gives them J, which is kept as the factors of its
blocks. Its rows are formed only on the way to JᵀJ or JJᵀ, a few at a time.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple, cast

from minidl.curvature.budget import DENSE_PIECE, Budget
from minidl.curvature.gauss_newton import GaussNewtonMatrix
from minidl.curvature.hessian import HessianMatrix
from minidl.curvature.jacobian import Jacobian
from minidl.curvature.linearization import total
from minidl.equations.blocks import OuterSum
from minidl.equations.parts import Part, value_and_grad
from minidl.interfaces import Array, Scalar
from minidl.memory import MEMORY, require_memory

DIFFERENCE = 1e-4
"""How far the weights move for the second difference in r_pp, as a fraction of ‖w‖."""


class Rows(NamedTuple):
    """One row for each point of a chunk: that of the combination r = Σₖ sₖρₖ of the point's residuals."""

    s: Array
    r: Array
    J: Jacobian


class ChunkedJacobian:
    """J and r at w, a chunk at a time. Chunks are kept if `keep`, and otherwise computed for each use."""

    def __init__(self, chunks: Sequence[Part], w: Array, one_row: bool, keep: bool) -> None:
        self.chunks, self.w, self.one_row, self.xp = chunks, w, one_row, chunks[0].model.backend.xp
        self.kept = [self.linearize(chunk) for chunk in chunks] if keep else None

    def linearize(self, chunk: Part) -> list[Rows]:
        xp, (rho, jacobian) = self.xp, chunk.forward(self.w)
        if self.one_row and chunk.R > 1:  # r = ‖ρ‖, which keeps f and its gradient
            combinations = [rho / xp.maximum(xp.linalg.norm(rho, axis=0), 1e-300)]
        else:
            combinations = list(xp.eye(chunk.R)[:, :, None])
        return [Rows(s, (s * rho).sum(axis=0), jacobian(s)) for s in combinations]

    def by_chunk(self) -> Iterator[list[Rows]]:
        return iter(self.kept) if self.kept else map(self.linearize, self.chunks)

    def __iter__(self) -> Iterator[Rows]:
        return (rows for chunk in self.by_chunk() for rows in chunk)

    def times(self, v: Array) -> Array:
        return self.xp.concatenate([rows.J.times(v) for rows in self])

    def transpose_times(self, z: Array) -> Array:
        product, start = self.xp.zeros_like(self.w), 0
        for _, r, J in self:
            product += J.transpose_times(z[start : start + len(r)])
            start += len(r)
        return product

    def moved(self, w: Array) -> Array:
        """r at other weights."""
        pairs = zip((chunk.forward(w)[0] for chunk in self.chunks), self.by_chunk())
        return self.xp.concatenate([(rows.s * rho).sum(axis=0) for rho, chunk in pairs for rows in chunk])


class EquationsMatrix(GaussNewtonMatrix):
    def __init__(
        self,
        objective: Any,
        w: Array,
        *,
        one_row: bool = False,
        solver: str = "auto",
        memory: int = MEMORY,
        cg_iterations: int = 50,
    ) -> None:
        w = objective.model.vector(w, "w").copy()
        self.objective, self.w, self.memory, self.cg_iterations = objective, w, memory, cg_iterations
        self.backend, self.xp, self.model = objective.backend, objective.backend.xp, objective.model
        self.N, self.l2, self.last = 1, 0.0, None
        chunks = objective.chunks
        self.rows = sum(len(chunk.x) * (1 if one_row else chunk.R) for chunk in chunks)
        size = max(len(chunk.carrier.orders) for chunk in chunks) * self.model.layout(chunks[0].x).activations
        self.budget = Budget(int(memory) // w.itemsize, self.rows, 1, w.size, size, size)
        self.solver = self.budget.solver(cg_iterations) if solver == "auto" else solver
        self.J = ChunkedJacobian(chunks, w, one_row, keep=self.rows * size <= self.budget.numbers // 3)

    @cached_property
    def r(self) -> Array:
        return self.xp.concatenate([rows.r for rows in self.J])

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
        return total(rows.J.transpose_times(rows.J.times(v)) for rows in self.J)

    def diagonal(self) -> Array:
        return total((rows.J.dense() ** 2).sum(axis=0) for rows in self.J)

    @cached_property
    def JtJ(self) -> Array:
        require_memory("the Gauss-Newton matrix", (self.w.size,) * 2, self.w.dtype, "use G @ v or G.solve")
        return total(self.backend.gram(rows.J.dense().T) for rows in self.J)

    @cached_property
    def JJt(self) -> Array:
        """The sum over the columns of J, for a few units of one layer at a time."""
        require_memory("the Gram matrix", (self.rows,) * 2, self.w.dtype, 'use solver="cg"')
        return total(map(self.backend.gram, self.columns()))

    def columns(self) -> Iterator[Array]:
        layers: Iterator[Any] = zip(*(rows.J.blocks for rows in self.J))
        for blocks in layers:
            outputs = blocks[0].delta.shape[2]
            step = max(1, DENSE_PIECE * outputs // (self.rows * blocks[0].columns))
            for start in range(0, outputs, step):
                pieces = [OuterSum(delta[:, :, start : start + step], a) for delta, a in blocks]
                out = self.backend.empty((self.rows, pieces[0].columns), self.w.dtype)
                for piece, stop in zip(pieces, accumulate(piece.a.shape[1] for piece in pieces)):
                    piece.write(self.backend, out[stop - piece.a.shape[1] : stop])
                yield out

    def r_pp(self, p: Array) -> Array:
        """From r(w + hp) ≈ r + hJp + ½h²r_pp. The move hp has a fixed length, however short p is."""
        norm = self.xp.linalg.norm
        h = DIFFERENCE * (1 + norm(self.w)) / (norm(p) + 1e-100)
        return 2 / h * ((self.J.moved(self.w + h * p) - self.r) / h - self.J.times(p))

    def Jt_r_pp(self, p: Array) -> Array:
        return self.J.transpose_times(self.r_pp(p))


class EquationsHessian(HessianMatrix):
    """Products by a complex step: ∇f(w + ihv) = ∇f(w) + ihHv + O(h²).

    Nothing is subtracted, so h can be tiny and Hv is exact up to rounding (Squire and Trapp, 1998).
    """

    def __init__(self, objective: Any, w: Array) -> None:
        self.objective, self.model, self.chunks = objective, objective.model, objective.chunks
        self.w = self.model.vector(w, "w").copy()

    def __matmul__(self, v: Array) -> Array:
        self.objective.counts.products += 1
        v, parts = self.model.vector(v, "v"), cast(list[Part], self.chunks)
        h = 1e-30 / (abs(v).max() + 1e-200)
        return value_and_grad(parts, self.w + 1j * h * v)[1].imag / h
