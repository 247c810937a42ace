"""Plain Python functions as problems that any optimizer can step on.

Calls are counted and held to a budget. The current iterate and the latest trial point are remembered, so the
driver and the optimizer can both ask about them for the price of one call.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from minidl.backends import get_backend
from minidl.interfaces import Array, Curvature
from minidl.memory import require_memory
from minidl.optim.functions.arrays import ResidualLayout, numbers, shaped
from minidl.optim.functions.differences import FIRST_STEP, Accuracy, FiniteDifferences, best_stencil, largest
from minidl.optim.functions.jacobian import JacobianCurvature
from minidl.optim.functions.rank import Spectrum
from minidl.validation import require_whole

DOMAIN_ERRORS = ("math domain error", "expected a positive input", "expected a nonnegative input")
"""How the `math` module complains where NumPy would return NaN."""


class OutOfEvaluations(Exception):
    """The next call would exceed the budget."""


@dataclass(slots=True)
class Evaluation:
    """What is known so far at the point whose bytes are `key`."""

    key: bytes
    output: Array
    derivative: Array = None
    hessian: Array = None
    curvature: JacobianCurvature | None = None


@dataclass
class HessianOperator:
    """The Hessian at one point. `H @ v` needs no matrix, unless the user gave `hess`."""

    product: Callable[[Array], Array]
    dense: Callable[[], Array]

    def __matmul__(self, v: Array) -> Array:
        return self.product(v)


class PlainProblem(ABC):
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
    ) -> None:
        jac = None if isinstance(jac, str) and jac in ("2-point", "3-point") else jac  # SciPy's spellings
        if not (jac is None or isinstance(jac, bool) or callable(jac)):
            hint = ": pass extra arguments as args=" if isinstance(jac, tuple) else f", not {jac!r}"
            raise TypeError(f"jac must be a function, True, or None for finite differences{hint}")
        for name, given in {"hess": hess, "hessp": hessp}.items():
            if not (given is None or callable(given)):
                raise TypeError(f"{name} must be a function, or None for finite differences, not {given!r}")
        if isinstance(max_evals, float) and max_evals.is_integer():  # such as 1e4
            max_evals = int(max_evals)
        require_whole(1, max_evals=max_evals)
        self.fun, self.jac, self.hess, self.hessp = fun, jac, hess, hessp
        self.args = args if isinstance(args, tuple) else (args,)
        self.max_evals = max_evals or math.inf
        self.backend = get_backend("numpy")
        self.identity = object()  # tells an optimizer that this is a new problem, without keeping it alive
        self.nfev = self.njev = self.nhev = 0
        self.iterate = self._latest = Evaluation(b"", None)
        self.forget_steps()

    @abstractmethod
    def value(self, w: Array) -> float: ...

    @abstractmethod
    def value_and_grad_from(self, known: Evaluation) -> tuple[float, Array]: ...

    @abstractmethod
    def _checked_output(self, returned: Any) -> Array: ...

    @abstractmethod
    def _checked_derivative(self, returned: Any, n: int) -> Array: ...

    def value_and_grad(self, w: Array) -> tuple[float, Array]:
        f, g = self.value_and_grad_from(self.with_derivative(self._at(w), w))
        return f, g.copy()

    def gauss_newton(self, w: Array, *, one_row: bool = False) -> Curvature:
        raise TypeError("Gauss-Newton and Levenberg-Marquardt need residuals: use least_squares")

    def unflatten(self, v: Array) -> dict[str, Array]:
        return {"x": v}

    def output(self, x: Array) -> Array:
        """fun(x)."""
        return self._at(x).output

    def derivative(self, x: Array) -> Array:
        """jac(x), of shape (*fun's shape, len(x))."""
        return self.with_derivative(self._at(x), x).derivative

    def with_derivative(self, known: Evaluation, x: Array) -> Evaluation:
        if known.derivative is None:
            if not math.isfinite(largest(known.output)):
                known.derivative = np.full((*known.output.shape, x.size), np.nan)
                return known
            if self.differences is not None:
                known.derivative = self.differences(x, known.output)
            elif callable(self.jac):
                known.derivative = self._checked_derivative(self.jac(x.copy(), *self.args), x.size)
            self.njev += 1
        return known

    def keep(self, x: Array) -> Evaluation:
        """Remember what is known at x, however many other points are tried."""
        self.iterate = self._at(x)
        return self.iterate

    def forget_steps(self) -> None:
        """Start the finite differences afresh, for a path that begins somewhere else."""
        self.differences = None if self.jac else FiniteDifferences(lambda x: self._call(x)[0])
        if not self.jac:
            self.iterate, self._latest = (Evaluation(e.key, e.output) for e in (self.iterate, self._latest))

    def refine(self, x: Array, accuracy: Accuracy) -> bool:
        """Raise the accuracy of the finite differences, from x on. False if there is nothing to raise."""
        if self.differences is None or self.differences.accuracy >= accuracy:
            return False
        self.differences.refine(accuracy)
        known = self.keep(x)
        self.iterate = self._latest = Evaluation(known.key, known.output)
        return True

    def renewed(self) -> Self:
        """This problem as a new object. An optimizer that remembers a gradient will ask for it again."""
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__
        return twin

    @np.errstate(all="ignore")
    def hvp(self, w: Array, v: Array) -> Array:
        if self.hessp is not None:
            self.nhev += 1
            return shaped("hessp", self.hessp(w.copy(), v.copy(), *self.args), w.shape)
        if self.hess is not None:
            return self.hessian(w) @ v
        if not v.any():
            return np.zeros_like(v)
        self.refine(w, Accuracy.CENTRAL)
        self.keep(w)
        g = self.value_and_grad(w)[1]
        if self.differences is None:
            sizes, good = np.maximum(abs(w), largest(w[v != 0]) / 1e3 or 1.0), 1e-6
        else:  # differences of differences are noisy, so they need a longer step and cannot be as good
            sizes, good = 10 * np.maximum(self.differences.steps() / FIRST_STEP, abs(w)), 1e-3
        size = 1 / np.float64(largest(v / sizes))  # the t at which some variable has moved by its own size
        along = best_stencil(lambda t: self.value_and_grad(w + t * v)[1], 0, g, FIRST_STEP * size, size, good)
        return along.slope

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
        x = np.ascontiguousarray(x, float)
        if self.iterate.key.startswith(x.data):  # compares the bytes without copying them
            return self.iterate
        if not self._latest.key.startswith(x.data):
            self._latest = Evaluation(x.tobytes(), *self._call(x))
        return self._latest

    def _call(self, x: Array) -> tuple[Array, Array]:
        """fun(x), and its derivative if `fun` returns that too."""
        if self.nfev >= self.max_evals:
            raise OutOfEvaluations
        self.nfev += 1
        try:
            returned = self.fun(x.copy(), *self.args)
        except (OverflowError, ValueError) as error:
            outside = isinstance(error, OverflowError) or str(error).startswith(DOMAIN_ERRORS)
            if not outside or self._latest.output is None:
                raise
            return self._outside_domain()
        if self.jac is not True:
            return self._checked_output(returned), None
        if not (isinstance(returned, (tuple, list)) and len(returned) == 2):
            raise TypeError("with jac=True the function must return a pair: its value and its derivative")
        self.njev += 1
        return self._checked_output(returned[0]), self._checked_derivative(returned[1], x.size)

    def _outside_domain(self) -> tuple[Array, Array]:
        return np.full_like(self._latest.output, np.nan), None


class Function(PlainProblem):
    """f(x), where `fun` returns one number."""

    def value(self, w: Array) -> float:
        return float(self.output(w))

    def value_and_grad_from(self, known: Evaluation) -> tuple[float, Array]:
        return float(known.output), known.derivative

    def _checked_output(self, returned: Any) -> Array:
        if isinstance(returned, float):
            return np.float64(returned)
        if isinstance(returned, tuple) and len(returned) == 2 and np.ndim(returned[1]):
            raise ValueError("fun must return one number: pass jac=True if it returns its gradient too")
        f = numbers("the result of fun", returned)
        if f.size != 1:
            raise ValueError(f"fun must return one number, not shape {f.shape}: see least_squares")
        return f.ravel()[0]

    def _checked_derivative(self, returned: Any, n: int) -> Array:
        if type(returned) is np.ndarray and returned.dtype == float and returned.shape == (n,):
            return returned.copy()  # the usual case, without the cost of the checks
        return shaped("jac", returned, (n,))


class Residuals(PlainProblem):
    """f(x) = ½‖r‖², where `fun` returns the residuals r."""

    _layout: ResidualLayout

    def value(self, w: Array) -> float:
        r = self.output(w)
        return float(r @ r) / 2

    def value_and_grad_from(self, known: Evaluation) -> tuple[float, Array]:
        r, J = known.output, known.derivative
        usable = math.isfinite(np.vdot(J, J))  # if JᵀJ overflows, no step can be found
        return float(r @ r) / 2, J.T @ r if usable else np.full(J.shape[1], np.nan)

    def gauss_newton(self, w: Array, *, one_row: bool = False) -> JacobianCurvature:
        known = self.with_derivative(self.keep(w), w)
        if known.curvature is None:
            known.curvature = self._curvature(known.derivative, known.output, w.copy(), self.errors(w.size))
        return known.curvature

    def errors(self, n: int) -> Array:
        """The relative error of each column of J."""
        return self.differences.errors() if self.differences and self.differences.stencils else np.zeros(n)

    def spectrum(self, x: Array) -> Spectrum | None:
        """J's singular values at a point off the path, or None where J is not finite."""
        on_path = self.differences, self.iterate
        self.forget_steps()
        try:
            G = self.gauss_newton(x)
            return Spectrum(G.J, G.errors) if np.isfinite(G.gradient).all() else None
        finally:
            self.differences, self.iterate = on_path

    def _curvature(self, J: Array, r: Array, x: Array, errors: Array) -> JacobianCurvature:
        return JacobianCurvature(J, r, x, errors, self.output)

    def _checked_output(self, returned: Any) -> Array:
        if self.nfev == 1:
            self._layout = ResidualLayout(returned)
        return self._layout.vector(returned)

    def _checked_derivative(self, returned: Any, n: int) -> Array:
        return self._layout.matrix(returned, n)
