"""A model, a loss and some data, as the function that an optimizer minimizes:

    f(w) = (1/N) Σₙ ℓ(z(w, xₙ), yₙ) + ½ l2 ‖w‖²

Any amount of data is streamed through the network in chunks. `model.params` is never touched.
"""

from typing import Any

from minidl.curvature.gauss_newton import GaussNewtonMatrix
from minidl.interfaces import Array, Scalar
from minidl.memory import require_memory
from minidl.samples import Counts, Samples

__all__ = ["Counts", "Objective"]


class Objective(Samples):
    def unflatten(self, v: Array) -> dict[str, Array]:
        return self.model.unflatten(v)

    def value(self, w: Array) -> Scalar:
        self.counts.values += 1
        w, network = self.model.vector(w, "w"), self.model.network
        total = 0
        for rows in self.model.chunks(self.x):
            total += self.criterion.total(network.infer(w, self.x[rows]), self.y[rows])
        return total / len(self.x) + self.penalty(w)

    def value_and_grad(self, w: Array) -> tuple[Scalar, Array]:
        self.counts.gradients += 1
        w, xp, network, N = self.model.vector(w, "w"), self.backend.xp, self.model.network, len(self.x)
        total, g = 0, self.l2 * w if self.l2 else None
        for rows in self.model.chunks(self.x):
            z, caches = network.forward(w, self.x[rows])
            y = self.y[rows]
            total += self.criterion.total(z, y)
            part = network.vjp(w, caches, self.criterion.gradients(z, y) / N)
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

    def hessian(self, w: Array) -> Array:
        """∇²f from central differences of the gradient, taken in float64: (P, P)."""
        xp, P = self.backend.xp, self.model.vector(w, "w").size
        require_memory("the Hessian", (P, P), "float64", "use products with gauss_newton(w)")
        exact = self.batch(slice(None))
        exact.model, exact.x = self.model.to(dtype="float64"), self.x.astype("float64")
        w, H, h = exact.model.vector(w, "w"), xp.empty((P, P)), 1e-6
        for i in range(P):
            step = h * (xp.arange(P) == i)
            H[i] = (exact.value_and_grad(w + step)[1] - exact.value_and_grad(w - step)[1]) / (2 * h)
        return ((H + H.T) / 2).astype(self.model.dtype)
