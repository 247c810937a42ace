"""Losses. Each is a mean over samples of ℓ(z, y), where z holds one sample's K outputs.
In a sequence each token counts as a sample, so the code here always sees z of shape (N, K).

Gauss-Newton methods see every loss as a sum of squares. `residuals` gives a matrix S and a vector r with

    SᵀS = ∇²ℓ        Sᵀr = ∇ℓ        so that        ℓ(z + dz) ≈ constant + ½‖r + S dz‖²
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from minidl.curvature.factors import Deviations, Factor, Matrices, Scaling
from minidl.differences import derivative_along
from minidl.interfaces import Array, ArrayModule, Shape
from minidl.overrides import reset_outdated

DERIVED_FROM = {
    "hvp": ["gradients"],
    "residuals": ["gradients"],
    "factored_residuals": ["gradients", "residuals"],
}


class Loss:
    """Write `losses` and `gradients`; and `residuals`, if Levenberg-Marquardt is to train it."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        reset_outdated(cls, Loss, "gradients", DERIVED_FROM)

    def targets(self, y: Any, outputs_shape: Shape) -> Array:
        """y as a host array, after a check that it suits outputs of shape (N, K)."""
        return np.asarray(y)

    def losses(self, xp: ArrayModule, z: Array, y: Array) -> Array:
        """ℓ for each sample: (N,)."""
        raise NotImplementedError(f"{type(self).__name__} has no losses(xp, z, y)")

    def gradients(self, xp: ArrayModule, z: Array, y: Array) -> Array:
        """∇ℓ for each sample: (N, K)."""
        raise NotImplementedError(f"{type(self).__name__} has no gradients(xp, z, y)")

    def hvp(self, xp: ArrayModule, z: Array, y: Array, v: Array) -> Array:
        """∇²ℓ v for each sample: (N, K). By default, central differences in float64."""
        return derivative_along(xp, lambda z: [self.gradients(xp, z, y.copy())], [z], [v])[0]

    def residuals(self, xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
        """S and r for each sample: (N, R, K) and (N, R)."""
        raise ValueError(f"{type(self).__name__} has no residuals(xp, z, y), which Gauss-Newton methods need")

    def factored_residuals(self, xp: ArrayModule, z: Array, y: Array) -> tuple[Factor, Array]:
        """`residuals`, with S in a form that may take less memory."""
        S, r = self.residuals(xp, z, y)
        return Matrices(S), r

    def one_residual(self, xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
        """A single row per sample: r = √(2ℓ), as if ℓ were one square, and S = ∇ℓᵀ/r.

        The gradient Sᵀr stays exact. For a squared error, so does the curvature along the gradient.
        """
        e = self.gradients(xp, z.copy(), y.copy())  # a user's loss may change its arguments
        return along(xp, e, xp.sqrt(2 * abs(self.losses(xp, z, y))))


@dataclass(frozen=True)
class MSE(Loss):
    """Squared error: ℓ = ‖z − y‖²/K. Integer labels stand for one-hot targets if K > 1."""

    def targets(self, y: Any, outputs_shape: Shape) -> Array:
        y, (N, K) = np.asarray(y), outputs_shape
        if y.shape == (N,) and K > 1 and y.dtype.kind in "iu":
            return one_hot(np, labels(y, outputs_shape), K, np.float32)
        if y.shape != outputs_shape and (y.shape, K) != ((N,), 1):
            raise ValueError(f"y must have the outputs' shape {outputs_shape}, not {y.shape}")
        return (y.astype(float) if y.dtype.kind in "iub" else y).reshape(N, K)

    def losses(self, xp: ArrayModule, z: Array, y: Array) -> Array:
        return ((z - y) ** 2).sum(axis=1) / z.shape[1]

    def gradients(self, xp: ArrayModule, z: Array, y: Array) -> Array:
        return 2 / z.shape[1] * (z - y)

    def hvp(self, xp: ArrayModule, z: Array, y: Array, v: Array) -> Array:
        return 2 / z.shape[1] * v

    def residuals(self, xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
        return as_matrices(xp, *MSE.factored_residuals(self, xp, z, y))

    def factored_residuals(self, xp: ArrayModule, z: Array, y: Array) -> tuple[Factor, Array]:
        root = math.sqrt(2 / z.shape[1])
        return Scaling(root), root * (z - y)


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """ℓ = −log p_y, with p = softmax(z).   ∇ℓ = p − onehot(y).   ∇²ℓ = diag(p) − ppᵀ."""

    def targets(self, y: Any, outputs_shape: Shape) -> Array:
        return labels(y, outputs_shape)

    def losses(self, xp: ArrayModule, z: Array, y: Array) -> Array:
        z = z - z.max(axis=1, keepdims=True)
        return xp.log(xp.exp(z).sum(axis=1)) - z[xp.arange(len(z)), y]

    def gradients(self, xp: ArrayModule, z: Array, y: Array) -> Array:
        return softmax(xp, z) - one_hot(xp, y, z.shape[1], z.dtype)

    def hvp(self, xp: ArrayModule, z: Array, y: Array, v: Array) -> Array:
        p = softmax(xp, z)
        return p * (v - (p * v).sum(axis=1, keepdims=True))

    def residuals(self, xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
        return as_matrices(xp, *CrossEntropy.factored_residuals(self, xp, z, y))

    def factored_residuals(self, xp: ArrayModule, z: Array, y: Array) -> tuple[Factor, Array]:
        """S = diag(√p)(I − 1pᵀ)."""
        p = softmax(xp, z)
        root = xp.sqrt(xp.maximum(p, 1e-20))  # the floor keeps r finite; it cancels in Sᵀr
        return Deviations(root, p), (p - one_hot(xp, y, z.shape[1], z.dtype)) / root

    def one_residual(self, xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
        """r = ‖∇ℓ‖, which unlike √(2ℓ) stays bounded on a confident mistake."""
        e = self.gradients(xp, z, y)
        return along(xp, e, xp.sqrt((e * e).sum(axis=1)))


@dataclass(frozen=True)
class Hinge(Loss):
    """ℓ = Σₖ mₖᵖ/K over the wrong classes, with margins mₖ = max(0, 1 − z_y + zₖ).

    This is PyTorch's `multi_margin_loss`, but p is 2 by default, because p = 1 has no curvature.
    """

    p: int = 2

    def __post_init__(self) -> None:
        if self.p not in (1, 2):
            raise ValueError(f"Hinge: p must be 1 or 2, not {self.p!r}")

    def targets(self, y: Any, outputs_shape: Shape) -> Array:
        return labels(y, outputs_shape)

    def margins(self, xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
        right = one_hot(xp, y, z.shape[1], z.dtype)
        return xp.maximum(1 - z[xp.arange(len(z)), y][:, None] + z, 0) * (1 - right), right

    def losses(self, xp: ArrayModule, z: Array, y: Array) -> Array:
        m, _ = self.margins(xp, z, y)
        return (m**self.p).sum(axis=1) / z.shape[1]

    def gradients(self, xp: ArrayModule, z: Array, y: Array) -> Array:
        m, right = self.margins(xp, z, y)
        dm = (2 * m if self.p == 2 else xp.sign(m)) / z.shape[1]
        return dm - right * dm.sum(axis=1, keepdims=True)

    def hvp(self, xp: ArrayModule, z: Array, y: Array, v: Array) -> Array:
        if self.p == 1:
            return 0 * v
        S, _ = Hinge.factored_residuals(self, xp, z, y)
        return S.transpose_times(S.times(v))

    def residuals(self, xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
        return as_matrices(xp, *Hinge.factored_residuals(self, xp, z, y))

    def factored_residuals(self, xp: ArrayModule, z: Array, y: Array) -> tuple[Factor, Array]:
        self.require_curvature()
        (m, right), root = self.margins(xp, z, y), math.sqrt(2 / z.shape[1])
        return Deviations(root * xp.sign(m), right), root * m

    def one_residual(self, xp: ArrayModule, z: Array, y: Array) -> tuple[Array, Array]:
        self.require_curvature()
        return super().one_residual(xp, z, y)

    def require_curvature(self) -> None:
        if self.p == 1:
            raise ValueError("Hinge(p=1) has no curvature, which Gauss-Newton methods need: use Hinge(p=2)")


def as_matrices(xp: ArrayModule, S: Factor, r: Array) -> tuple[Array, Array]:
    """S written out, a row at a time, and r."""
    unit_vectors = (xp.zeros_like(r) + (xp.arange(r.shape[1]) == k) for k in range(r.shape[1]))
    return xp.stack([S.transpose_times(e) for e in unit_vectors], axis=1), r


def along(xp: ArrayModule, e: Array, r: Array) -> tuple[Array, Array]:
    """The one row S with Sᵀr = e, and r."""
    return (e / xp.maximum(r, 1e-15)[:, None])[:, None, :], r[:, None]


def softmax(xp: ArrayModule, z: Array) -> Array:
    e = xp.exp(z - z.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def one_hot(xp: ArrayModule, y: Array, classes: int, dtype: Any) -> Array:
    return (y[:, None] == xp.arange(classes)).astype(dtype)


def labels(y: Any, outputs_shape: Shape) -> Array:
    """y as one class number per sample."""
    y, (N, K) = np.asarray(y), outputs_shape
    if y.shape not in ((N,), (N, 1)):
        raise ValueError(f"y must hold one label for each of the {N} samples, not shape {y.shape}")
    if K < 2:
        raise ValueError("a classifier needs an output for each class, but this model has only one")
    y = y.reshape(N)
    if y.dtype.kind not in "iub" and (y.dtype.kind != "f" or (y != np.floor(y)).any()):
        example = y[np.argmax(y != np.floor(y))] if y.dtype.kind == "f" else y[0]
        raise ValueError(f"labels must be whole numbers from 0 to {K - 1}, but y holds {str(example)!r}")
    if y.min() < 0 or y.max() >= K:
        n = np.argmax((y < 0) | (y >= K))
        raise ValueError(f"label {y[n]} of sample {n} is out of range: {K} classes have labels 0 to {K - 1}")
    return y.astype(np.int64, copy=False)
