"""Exact products with the Hessian, by second-order backpropagation (Pearlmutter, 1994).

Write Ra for the derivative of any quantity a as the weights move along v. Then Hv = R∇f, so the product
comes from differentiating each line of backpropagation:

    forward     y = y(x, w)                     Ry = (∂y/∂x) Rx + (∂y/∂w) v
    loss        dz = ∇ℓ(z)                      Rdz = ∇²ℓ Rz
    backward    (dx, dw) = backward(dy)         (Rdx, Rdw) = backward(Rdy) + ∇²⟨dy, y⟩ (Rx, v)

The last term is `Layer.hvp`. Without it the same passes give the Gauss-Newton product Gv.
The left column does not depend on v, so it is computed once for all the products at one point.
"""

from typing import Any, NamedTuple

from minidl.curvature.linearization import total
from minidl.interfaces import Array
from minidl.memory import MEMORY, require_memory
from minidl.samples import Samples


class FirstOrder(NamedTuple):
    """The left column, for one chunk of samples."""

    z: Array
    kept: Any


class HessianMatrix:
    """∇²f at one point. With `reuse`, it keeps as many passes as fit in `memory` bytes."""

    def __init__(self, objective: Samples, w: Array, memory: int = MEMORY, reuse: bool = True) -> None:
        self.objective, self.model, self.N = objective, objective.model, len(objective)
        self.w, self.chain = self.model.vector(w, "w").copy(), self.model.network.second_order
        # A pass holds each activation and its gradient. A product adds as much again, for one chunk.
        samples = int(memory) // (2 * self.model.layout(objective.x).activations * self.w.itemsize)
        self.chunks = self.model.chunks(objective.x, max(1, samples // 4))
        self.samples_kept = samples // 2 if reuse else 0
        self.passes: dict[int, FirstOrder] = {}

    def first_order(self, rows: slice) -> FirstOrder:
        if rows.start in self.passes:
            return self.passes[rows.start]
        z, caches = self.chain.forward(self.w, self.objective.x[rows])
        dz = self.objective.criterion.gradients(z, self.objective.y[rows]) / self.N
        part = FirstOrder(z, self.chain.hvp_setup(self.w, caches, dz, first=True)[1])
        if rows.stop <= self.samples_kept:
            self.passes[rows.start] = part
        return part

    def product(self, rows: slice, v: Array) -> Array:
        (z, kept), Hv = self.first_order(rows), self.model.backend.empty(v.shape, v.dtype)
        Rz, tangents = self.chain.hvp_forward(self.w, kept, v, None)
        Rdz = self.objective.criterion.hvp(z, self.objective.y[rows], Rz) / self.N
        self.chain.hvp_backward(self.w, kept, v, tangents, Rdz, Hv, first=True)
        return Hv

    def __matmul__(self, v: Array) -> Array:
        self.objective.counts.products += 1
        v, l2 = self.model.vector(v, "v"), self.objective.l2
        Hv = total(self.product(rows, v) for rows in self.chunks)
        return Hv + l2 * v if l2 else Hv

    def dense(self) -> Array:
        """The whole matrix, from one product per row."""
        xp, P = self.model.backend.xp, self.w.size
        require_memory("the Hessian", (P, P), self.w.dtype, "use hvp or eigenvalues")
        H = xp.empty((P, P), self.w.dtype)
        for i in range(P):
            H[i] = self @ (xp.arange(P) == i)
        # A frozen weight's gradient is always zero. It is a constant, so it has no row here either.
        H *= (H != 0).any(axis=0)[:, None]
        return (H + H.T) / 2
