"""`minimize` and `least_squares`: any optimizer on a plain function, in float64."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from minidl.interfaces import Array, Stepper
from minidl.optim.functions.driver import EPS, Iterate, Result, run, start_vector
from minidl.optim.functions.problems import Function, Residuals
from minidl.optim.registry import make
from minidl.optim.settings import count, within


def minimize(
    fun: Callable[[Array], Any],
    x0: Any,
    jac: Callable[[Array], Any] | bool | None = None,
    method: str | Stepper = "lbfgs",
    *,
    max_iter: int = 10_000,
    max_evals: int | None = None,
    gtol: float = 1e-6,
    callback: Callable[[Iterate], Any] | None = None,
) -> Result:
    """Minimize fun(x) from x0, until no |gᵢ| exceeds `gtol`.

    jac: the gradient; True if `fun` returns (f, g); None for central differences.
    method: a name or an optimizer. An optimizer keeps its state, so use a fresh one for each problem.
    max_evals: the most calls of `fun`.
    callback: is given each new `Iterate`, and returns True to stop.
    """
    problem = Function(fun, jac, budget(max_evals))
    within("gtol", gtol, 0)

    def converged(x: Array, stuck: bool) -> bool:
        return bool(abs(problem.derivative(x)).max() <= gtol)

    optimizer = make(method) if isinstance(method, str) else method
    result = run(problem, start_vector(x0), optimizer, converged, max_iter, callback)
    result.fun = float(result.fun)
    return result


@dataclass
class LeastSquaresResult(Result):
    """As in SciPy, `fun` is r, `jac` is J, `cost` is ½‖r‖², `grad` is Jᵀr and `optimality` is max |gᵢ|."""

    cost: float
    grad: Array
    optimality: float


def least_squares(
    residuals: Callable[[Array], Any],
    x0: Any,
    jac: Callable[[Array], Any] | bool | None = None,
    method: str | Stepper = "lm",
    *,
    max_iter: int = 20_000,
    max_evals: int | None = None,
    gtol: float = 1e-10,
    callback: Callable[[Iterate], Any] | None = None,
) -> LeastSquaresResult:
    """Minimize ½‖residuals(x)‖² from x0, until `stationary`. The arguments are as in `minimize`."""
    x = start_vector(x0)
    # A model's parameters are often tiny, and the start tells their size.
    typical = np.where(x == 0, 1.0, np.clip(abs(x), 1e-4, 1.0))
    problem = Residuals(residuals, jac, budget(max_evals), typical)
    within("gtol", gtol, 0)

    def converged(x: Array, stuck: bool) -> bool:
        return stationary(x, problem.output(x), problem.derivative(x), gtol, stuck)

    if isinstance(method, str):
        method = make("lm", rule="gain-ratio", scaling="diagonal") if method == "lm" else make(method)
    result = run(problem, x, method, converged, max_iter, callback)
    r, J = result.fun, result.jac
    with np.errstate(all="ignore"):
        cost, g = float(r @ r) / 2, J.T @ r
    return LeastSquaresResult(**vars(result), cost=cost, grad=g, optimality=float(abs(g).max()))


def stationary(x: Array, r: Array, J: Array, gtol: float, stuck: bool) -> bool:
    """Whether r is orthogonal to each column of J, to a cosine of `gtol`. No choice of units affects this.

    Moving xⱼ alone could lower ‖r‖² by (cosine · ‖r‖)². Once f has stopped falling, it is enough that
    this is lost in the rounding of ‖r‖², as it always is when a fit is exact.
    """
    size, columns = np.linalg.norm(r), np.linalg.norm(J, axis=0)
    if size == 0:
        return True
    allowed = gtol * size
    if stuck:
        rounding = 10 * EPS * (size + np.linalg.norm(abs(J) @ abs(x)))  # in r
        allowed = max(allowed, np.sqrt(size * rounding))
    return bool(np.all(abs(J.T @ r) <= allowed * columns) and np.isfinite(allowed * columns).all())


def budget(max_evals: int | None) -> float:
    return math.inf if max_evals is None else count("max_evals", max_evals)
