"""A function of a model's weights that is a mean over samples. `descend` and `check_model` take any of these.

`Objective` is the one for data and a loss, and `Equations` is the one for differential equations.
"""

from abc import ABC, abstractmethod
from typing import Any, Self

from minidl.backends import Backend
from minidl.curvature.gauss_newton import GaussNewtonMatrix
from minidl.curvature.hessian import HessianMatrix
from minidl.curvature.lanczos import largest_eigenvalues
from minidl.interfaces import Array, Scalar
from minidl.model import Sequential
from minidl.samples import Counts
from minidl.validation import require_whole


class Trainable(ABC):
    model: Sequential
    backend: Backend
    counts: Counts
    default_batch_size: int | None = 64

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def batch(self, rows: Array | slice) -> Self: ...

    @abstractmethod
    def value(self, w: Array) -> Scalar: ...

    @abstractmethod
    def value_and_grad(self, w: Array) -> tuple[Scalar, Array]: ...

    @abstractmethod
    def evaluate(self, w: Array) -> tuple[float, float | None]:
        """The loss, and the accuracy if there is one."""

    @abstractmethod
    def loss_and_baseline(self, rows: Array) -> tuple[float, float]:
        """The model's loss on these samples, and that of a model which always gives its mean output."""

    @abstractmethod
    def per_sample_grads(self, w: Array) -> Array: ...

    @abstractmethod
    def gauss_newton(self, w: Array, **options: Any) -> GaussNewtonMatrix: ...

    @abstractmethod
    def hessian_operator(self, w: Array, **options: Any) -> HessianMatrix: ...

    def unflatten(self, v: Array) -> dict[str, Array]:
        return self.model.unflatten(v)

    def hvp(self, w: Array, v: Array) -> Array:
        """The product ∇²f(w) v."""
        return self.hessian_operator(w, reuse=False) @ v

    def hessian(self, w: Array) -> Array:
        """∇²f as a matrix: (P, P)."""
        return self.hessian_operator(w).dense()

    def eigenvalues(self, w: Array, k: int = 1) -> Array:
        """The k largest eigenvalues of ∇²f, in falling order, as a NumPy array."""
        H, P = self.hessian_operator(w), self.model.params.size
        require_whole(1, k=k)
        if k > P:
            raise ValueError(f"k must be at most the number of parameters, {P}, not {k}")
        with self.backend.training():
            return largest_eigenvalues(self.backend, H.__matmul__, H.w, k)
