"""Plain Python functions as problems that any optimizer can step on.

Calls are counted and held to a budget. The last point is remembered, so the driver and the optimizer
can both ask about it for the price of one call.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minidl.backends import get_backend
from minidl.interfaces import Array, Curvature, Shape
from minidl.optim.functions.jacobian import JacobianCurvature

# Central differences err by h² from truncation and by ε/h from rounding. This h balances the two.
RELATIVE_STEP = float(np.finfo(float).eps) ** (1 / 3)


class OutOfEvaluations(Exception):
    """The next call would exceed the budget."""


def central_differences(fun: Callable[[Array], Array], x: Array, typical: Array = 1.0) -> Array:
    """∂fun/∂x, with x's axis last. Steps are relative to |x|, or to `typical` where that is larger."""
    columns = []
    for i, h in enumerate(RELATIVE_STEP * np.maximum(abs(x), typical)):
        above, below = x.copy(), x.copy()
        above[i] += h
        below[i] -= h
        columns.append((fun(above) - fun(below)) / (above[i] - below[i]))
    return np.stack(columns, axis=-1)


class Counted:
    """`fun` and its derivative. `jac` is a function, True if `fun` returns both, or None for differences."""

    def __init__(
        self,
        fun: Callable[[Array], Any],
        jac: Callable[[Array], Any] | bool | None = None,
        max_evals: float = math.inf,
        typical: Array = 1.0,
    ) -> None:
        if not (jac is None or isinstance(jac, bool) or callable(jac)):
            raise TypeError(f"jac must be a function, True, or None for finite differences, not {jac!r}")
        self.fun, self.jac, self.max_evals, self.typical = fun, jac, max_evals, typical
        self.backend = get_backend("numpy")
        self.nfev = self.njev = 0
        self._x: Array = None
        self._output: Array = None
        self._derivative: Array = None

    def unflatten(self, v: Array) -> dict[str, Array]:
        return {"x": v}

    def output(self, x: Array) -> Array:
        """fun(x)."""
        if not np.array_equal(x, self._x):
            output, derivative = self._call(x)
            self._x, self._output, self._derivative = x.copy(), output, derivative
        return self._output

    def derivative(self, x: Array) -> Array:
        """jac(x), of shape (*fun's shape, len(x))."""
        shape = (*self.output(x).shape, x.size)
        if self._derivative is None:
            if callable(self.jac):
                self._derivative = shaped(self.jac(x.copy()), shape)
            else:
                self._derivative = central_differences(lambda x: self._call(x)[0], x, self.typical)
            self.njev += 1
        return self._derivative

    def checked(self, output: Array) -> Array:
        """fun's output in its proper shape."""
        return output

    def _call(self, x: Array) -> tuple[Array, Array]:
        if self.nfev >= self.max_evals:
            raise OutOfEvaluations
        self.nfev += 1
        returned = self.fun(x.copy())
        output, derivative = returned if self.jac is True else (returned, None)
        if output is None:
            raise TypeError("the function returned None, not a number")
        output = self.checked(np.array(output, dtype=float))
        if self.jac is not True:
            return output, None
        self.njev += 1
        return output, shaped(derivative, (*output.shape, x.size))


def shaped(derivative: Any, shape: Shape) -> Array:
    """A copy of what `jac` returned. Only axes of length 1 may be missing or extra."""
    array = np.array(derivative, dtype=float)
    if array.squeeze().shape != tuple(n for n in shape if n != 1):
        raise ValueError(f"jac must return shape {shape}, not {array.shape}")
    return array.reshape(shape)


class Function(Counted):
    """f(x), where `fun` returns one number."""

    def checked(self, output: Array) -> Array:
        if output.size != 1:
            raise ValueError(f"fun must return one number, not shape {output.shape}: see least_squares")
        return output.reshape(())

    def value(self, w: Array) -> float:
        return float(self.output(w))

    def value_and_grad(self, w: Array) -> tuple[float, Array]:
        return self.value(w), self.derivative(w).copy()

    def gauss_newton(self, w: Array, *, one_row: bool = False) -> Curvature:
        raise TypeError("Gauss-Newton and Levenberg-Marquardt need residuals: use least_squares")


class Residuals(Counted):
    """f(x) = ½‖r‖², where `fun` returns the vector r."""

    def checked(self, output: Array) -> Array:
        if output.ndim > 1 or output.size == 0:
            raise ValueError(f"the residuals must be a vector, not shape {output.shape}")
        return output.reshape(-1)

    def value(self, w: Array) -> float:
        r = self.output(w)
        return float(r @ r) / 2

    def value_and_grad(self, w: Array) -> tuple[float, Array]:
        return self.value(w), self.derivative(w).T @ self.output(w)

    def gauss_newton(self, w: Array, *, one_row: bool = False) -> Curvature:
        return JacobianCurvature(self.derivative(w), self.output(w))
