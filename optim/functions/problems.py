"""Plain Python functions as problems that any optimizer can step on.

Calls are counted and held to a budget. The current iterate and the latest trial point are remembered,
so the driver and the optimizer can both ask about them for the price of one call.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from minidl.backends import get_backend
from minidl.interfaces import Array, Curvature, Shape
from minidl.memory import require_memory
from minidl.optim.functions.jacobian import JacobianCurvature
from minidl.optim.settings import count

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


@dataclass(slots=True)
class Evaluation:
    """What is known at one point so far."""

    key: bytes
    output: Array
    derivative: Array = None
    hessian: Array = None


@dataclass
class HessianOperator:
    """The Hessian at one point. `H @ v` needs no matrix unless the user gave `hess`."""

    product: Callable[[Array], Array]
    dense: Callable[[], Array]

    def __matmul__(self, v: Array) -> Array:
        return self.product(v)


class PlainProblem:
    """A user's function and its derivatives. Each of them is called with x, and then `args`.

    jac: a function, True if `fun` returns its derivative too, or None for finite differences.
    hess, hessp: the Hessian of f, or its product with a vector v as `hessp(x, v)`; None for differences.
    """

    def __init__(
        self,
        fun: Callable[..., Any],
        jac: Callable[..., Any] | bool | None = None,
        *,
        args: Any = (),
        hess: Callable[..., Any] | None = None,
        hessp: Callable[..., Any] | None = None,
        max_evals: int | None = None,
        typical: Array = 1.0,
    ) -> None:
        if not (jac is None or isinstance(jac, bool) or callable(jac)):
            hint = ": pass extra arguments as args=" if isinstance(jac, tuple) else f", not {jac!r}"
            raise TypeError(f"jac must be a function, True, or None for finite differences{hint}")
        for name, given in {"hess": hess, "hessp": hessp}.items():
            if not (given is None or callable(given)):
                raise TypeError(f"{name} must be a function, or None for finite differences, not {given!r}")
        self.fun, self.jac, self.hess, self.hessp, self.typical = fun, jac, hess, hessp, typical
        self.args = args if isinstance(args, tuple) else (args,)
        self.max_evals = math.inf if max_evals is None else count("max_evals", max_evals)
        self.backend = get_backend("numpy")
        self.nfev = self.njev = self.nhev = 0
        self._iterate = self._latest = Evaluation(b"", None)

    def checked(self, output: Array) -> Array:
        """fun's output in its proper shape."""
        raise NotImplementedError

    def value(self, w: Array) -> float:
        raise NotImplementedError

    def value_and_grad(self, w: Array) -> tuple[float, Array]:
        raise NotImplementedError

    def gauss_newton(self, w: Array, *, one_row: bool = False) -> Curvature:
        raise TypeError("Gauss-Newton and Levenberg-Marquardt need residuals: use least_squares")

    def unflatten(self, v: Array) -> dict[str, Array]:
        return {"x": v}

    def output(self, x: Array) -> Array:
        """fun(x)."""
        return self._at(x).output

    def derivative(self, x: Array) -> Array:
        """jac(x), of shape (*fun's shape, len(x))."""
        known = self._at(x)
        if known.derivative is None:
            if callable(self.jac):
                shape = (*known.output.shape, x.size)
                known.derivative = shaped("jac", self.jac(x.copy(), *self.args), shape)
            else:
                known.derivative = central_differences(lambda x: self._call(x)[0], x, self.typical)
            self.njev += 1
        return known.derivative

    def keep(self, x: Array) -> Evaluation:
        """Remember what is known at x, however many other points are tried."""
        self._iterate = self._at(x)
        return self._iterate

    def hvp(self, w: Array, v: Array) -> Array:
        if self.hessp is not None:
            self.nhev += 1
            return shaped("hessp", self.hessp(w.copy(), v.copy(), *self.args), w.shape)
        if self.hess is not None:
            return self.hessian(w) @ v
        self.keep(w)
        length = np.linalg.norm(v) / max(np.linalg.norm(w), 1) or 1.0
        along = central_differences(lambda t: self.value_and_grad(w + t / length * v)[1], np.zeros(1))
        return length * along[:, 0]

    def hessian(self, w: Array) -> Array:
        known = self.keep(w)
        if known.hessian is None:
            if self.hess is not None:
                self.nhev += 1
                H = shaped("hess", self.hess(w.copy(), *self.args), (w.size, w.size))
            else:
                require_memory("The Hessian", (w.size, w.size), w.dtype, "use newton-cg or trust-ncg instead")
                H = np.array([self.hvp(w, e) for e in np.eye(w.size)])
            known.hessian = (H + H.T) / 2
        return known.hessian.copy()

    def hessian_operator(self, w: Array) -> HessianOperator:
        w = w.copy()
        return HessianOperator(partial(self.hvp, w), partial(self.hessian, w))

    def _at(self, x: Array) -> Evaluation:
        key = x.tobytes()
        if key == self._iterate.key:
            return self._iterate
        if key != self._latest.key:
            self._latest = Evaluation(key, *self._call(x))
        return self._latest

    def _call(self, x: Array) -> tuple[Array, Array]:
        if self.nfev >= self.max_evals:
            raise OutOfEvaluations
        self.nfev += 1
        returned = self.fun(x.copy(), *self.args)
        output, derivative = returned if self.jac is True else (returned, None)
        if output is None:
            raise TypeError("the function returned None, not a number")
        output = self.checked(np.array(output, dtype=float))
        if self.jac is not True:
            return output, None
        self.njev += 1
        return output, shaped("jac", derivative, (*output.shape, x.size))


def shaped(name: str, derivative: Any, shape: Shape) -> Array:
    """A copy of what the user's function `name` returned. Only axes of length 1 may be missing or extra."""
    array = np.array(derivative, dtype=float)
    if array.shape != shape and array.squeeze().shape != tuple(n for n in shape if n != 1):
        raise ValueError(f"{name} must return shape {shape}, not {array.shape}")
    return array.reshape(shape)


class Function(PlainProblem):
    """f(x), where `fun` returns one number."""

    def checked(self, output: Array) -> Array:
        if output.size != 1:
            raise ValueError(f"fun must return one number, not shape {output.shape}: see least_squares")
        return output.reshape(())

    def value(self, w: Array) -> float:
        return float(self.output(w))

    def value_and_grad(self, w: Array) -> tuple[float, Array]:
        return self.value(w), self.derivative(w).copy()


class Residuals(PlainProblem):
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
