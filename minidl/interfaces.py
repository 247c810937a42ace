"""What an optimizer sees of a problem, and what it reports back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

Array: TypeAlias = Any
"""A NumPy or CuPy array."""

Scalar: TypeAlias = Any
"""A number, or a 0-d array that stays on the device until somebody reads it."""

ArrayModule: TypeAlias = Any
"""`numpy` or `cupy`."""

Shape: TypeAlias = tuple[int, ...]


class Operations(Protocol):
    """The part of a backend that optimizers and Jacobians use. `Backend` explains each method."""

    xp: ArrayModule

    def asarray(self, a: Any, dtype: Any = None) -> Array: ...
    def to_host(self, a: Any) -> Array: ...
    def empty(self, shape: Shape, dtype: Any) -> Array: ...
    def floats(self, *scalars: Scalar) -> list[float]: ...
    def all_finite(self, a: Array) -> bool: ...
    def apply(self, update: Callable[..., None], *arguments: Any) -> None: ...
    def matmul(self, a: Array, b: Array, out: Array | None = None) -> Array: ...
    def gram(self, a: Array) -> Array: ...
    def outer_rows(self, u: Array, v: Array, out: Array) -> None: ...


class Curvature(Protocol):
    """The model f(w + p) ≈ value + gradientᵀp + ½ pᵀGp, with G the Gauss-Newton matrix at w."""

    @property
    def value(self) -> Scalar: ...

    @property
    def gradient(self) -> Array: ...

    @property
    def residual_variance(self) -> Scalar:
        """The mean square of the residuals, in G's units: divided by N where G = JᵀJ/N."""

    def __matmul__(self, v: Array) -> Array: ...

    def dense(self) -> Array: ...

    def diagonal(self) -> Array: ...

    def solve(self, damping: float, scale: Array | None = None, centre: Array | None = None) -> Array:
        """The step p with (G + λD)p = −∇f + λDc. It is NaN if G is not finite.

        D is diag(scale) or I. The damping pulls p towards c, which is `centre` or zero.
        """

    def acceleration(self, p: Array, damping: float, scale: Array | None = None) -> Array:
        """The a with (G + λD)a = −Jᵀr_pp, where r_pp is the residuals' second derivative along p.

        It reuses the factorization of the last `solve`, if that had the same damping and scale.
        """


class Hessian(Protocol):
    """∇²f at one point."""

    def __matmul__(self, v: Array) -> Array: ...

    def dense(self) -> Array: ...


class Problem(Protocol):
    """A function of one flat vector: a network's loss on a batch, or Rosenbrock's valley."""

    @property
    def backend(self) -> Operations: ...

    def value(self, w: Array) -> Scalar: ...

    def value_and_grad(self, w: Array) -> tuple[Scalar, Array]:
        """f(w) and ∇f(w). The gradient is the caller's to keep."""

    def gauss_newton(self, w: Array, *, one_row: bool = False) -> Curvature:
        """G at w; with `one_row`, the cheaper G that has one Jacobian row per sample."""

    def hessian_operator(self, w: Array) -> Hessian:
        """∇²f(w), for many products at one point."""

    def hvp(self, w: Array, v: Array) -> Array:
        """The product ∇²f(w) v."""

    def hessian(self, w: Array) -> Array:
        """∇²f(w) as a matrix."""

    def unflatten(self, v: Array) -> dict[str, Array]:
        """A vector like w as named views, for optimizers that treat matrices as matrices."""


@dataclass(slots=True)
class Step:
    """The record of one optimizer step."""

    loss: Scalar
    """f where the step began."""
    step_size: float = 0.0
    accepted: bool = True
    """False if the weights stayed where they were."""
    damping: float | None = None
    trials: int = 0
    """Points that a line search or a damping loop tried."""
    valid: bool = True
    """False if the step could not even be computed, because f or its derivatives were not finite."""


class Stepper(Protocol):
    """An optimizer is any object with this one method."""

    def step(self, objective: Problem, w: Array) -> Step:
        """Move w, in place."""
