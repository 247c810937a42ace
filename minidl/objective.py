"""A model, a loss and some data, as the function that an optimizer minimizes:

    f(w) = (1/N) Σₙ ℓ(z(w, xₙ), yₙ) + ½ l2 ‖w‖²

Any amount of data is streamed through the network in chunks. `model.params` is never touched.
"""

from typing import Any

from minidl.curvature.gauss_newton import GaussNewtonMatrix
from minidl.curvature.hessian import HessianMatrix
from minidl.curvature.kronecker import kronecker_factors
from minidl.interfaces import Array, Scalar
from minidl.memory import MEMORY, require_memory
from minidl.samples import Counts, Samples
from minidl.trainable import Trainable

__all__ = ["Counts", "Objective"]


class Objective(Samples, Trainable):
    def value(self, w: Array) -> Scalar:
        self.counts.values += 1
        w, network = self.model.vector(w, "w"), self.model.network
        # A curvature matrix may hold the rest of the memory budget while its steps are tried.
        total, most = 0, MEMORY // 3 // (self.model.layout(self.x).activations * w.itemsize)
        for rows in self.model.chunks(self.x, max(1, most)):
            total += self.criterion.total(network.infer(w, self.x[rows]), self.y[rows])
        return total / len(self.x) + self.penalty(w)

    def value_and_grad(self, w: Array) -> tuple[Scalar, Array]:
        self.counts.gradients += 1
        w, xp, network, N = self.model.vector(w, "w"), self.backend.xp, self.model.network, len(self.x)
        total, g = 0, self.l2 * w if self.l2 else None
        for rows in self.model.chunks(self.x):
            z, caches = network.forward(w, self.x[rows])
            loss, dz = self.criterion.total_and_gradients(z, self.y[rows], N)
            total += loss
            part = network.vjp(w, caches, dz)
            g = part if g is None else xp.add(g, part, out=g)
        return total / N + self.penalty(w), g

    def evaluate(self, w: Array) -> tuple[float, float | None]:
        """The mean loss without the penalty and, if the targets are classes, the accuracy."""
        w, labels = self.model.vector(w, "w"), self.labels()
        total = right = 0
        for rows in self.model.chunks(self.x):
            z = self.model.network.infer(w, self.x[rows])
            total += self.criterion.total(z, self.y[rows]).astype("float64")
            right += 0 if labels is None else (z.argmax(axis=-1) == labels[rows]).sum()
        return float(total) / len(self.x), None if labels is None else int(right) / labels.size

    def loss_and_baseline(self, rows: Array) -> tuple[float, float]:
        z, y, total = self.model(self.x[rows]), self.y[rows], self.criterion.total
        loss, baseline = self.backend.floats(total(z, y), total(0 * z + z.mean(axis=0), y))
        return loss / len(z), baseline / len(z)

    def per_sample_grads(self, w: Array) -> Array:
        """Each sample's own gradient, penalty included, so that their mean is ∇f: (N, P)."""
        w, network = self.model.vector(w, "w"), self.model.network
        require_memory("the per-sample gradients", (len(self), w.size), w.dtype, "take fewer samples at once")
        self.counts.jacobians += 1
        z, caches = network.forward(w, self.x)
        grads = network.jacobian(w, caches, [self.criterion.gradients(z, self.y)]).dense()
        return grads + self.l2 * w if self.l2 else grads

    def gauss_newton(self, w: Array, **options: Any) -> GaussNewtonMatrix:
        """The Gauss-Newton matrix at w. `GaussNewtonMatrix` explains the options."""
        self.counts.jacobians += 1
        return GaussNewtonMatrix(self, w, **options)

    def kronecker_factors(self, w: Array, seed: int, largest: int) -> tuple[dict[str, list[Array]], Array]:
        """G's blocks as Kronecker products, and its diagonal. `curvature.kronecker` explains them."""
        self.counts.jacobians += 1
        return kronecker_factors(self, self.model.vector(w, "w"), seed, largest)

    def hessian_operator(self, w: Array, **options: Any) -> HessianMatrix:
        """∇²f at w, for many products `H @ v`. `HessianMatrix` explains the options."""
        return HessianMatrix(self, w, **options)
