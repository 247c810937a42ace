"""`minimize` and `least_squares`: any optimizer on a plain function, in float64."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minidl.interfaces import Array, Stepper
from minidl.optim.functions.driver import EPS, run, start_vector
from minidl.optim.functions.methods import optimizer_for
from minidl.optim.functions.problems import Function, Residuals
from minidl.optim.functions.results import Iterate, LeastSquaresResult, Result
from minidl.optim.registry import make
from minidl.optim.settings import within


def minimize(
    fun: Callable[..., Any],
    x0: Any,
    jac: Callable[..., Any] | bool | None = None,
    method: str | Stepper = "lbfgs",
    *,
    args: Any = (),
    hess: Callable[..., Any] | None = None,
    hessp: Callable[..., Any] | None = None,
    max_iter: int = 10_000,
    max_evals: int | None = None,
    gtol: float = 1e-6,
    callback: Callable[[Iterate], Any] | None = None,
) -> Result:
    """Minimize fun(x) from x0, until no |gᵢ| exceeds `gtol`.

    jac: the gradient; True if `fun` returns (f, g); None for central differences.
    method: a name or an optimizer.
    args: more arguments for `fun`, `jac`, `hess` and `hessp`.
    hess, hessp: the Hessian, or its product `hessp(x, v)`, for the methods that use one.
    max_evals: the most calls of `fun`.
    callback: is given each new `Iterate`, and returns True to stop.
    """
    problem = Function(fun, jac, args=args, hess=hess, hessp=hessp, max_evals=max_evals)
    within("gtol", gtol, 0)

    def converged(x: Array, stuck: bool) -> bool:
        return bool(abs(problem.derivative(x)).max() <= gtol)

    optimizer = optimizer_for(method)
    result = run(problem, start_vector(x0), optimizer, converged, max_iter, callback)
    result.fun = float(result.fun)
    return result


def least_squares(
    residuals: Callable[..., Any],
    x0: Any,
    jac: Callable[..., Any] | bool | None = None,
    method: str | Stepper = "lm",
    *,
    args: Any = (),
    hess: Callable[..., Any] | None = None,
    hessp: Callable[..., Any] | None = None,
    max_iter: int = 20_000,
    max_evals: int | None = None,
    gtol: float = 1e-10,
    callback: Callable[[Iterate], Any] | None = None,
) -> LeastSquaresResult:
    """Minimize ½‖residuals(x)‖² from x0, until `stationary`. The arguments are as in `minimize`."""
    x = start_vector(x0)
    # A model's parameters are often tiny, and the start tells their size.
    typical = np.where(x == 0, 1.0, np.clip(abs(x), 1e-4, 1.0))
    problem = Residuals(
        residuals, jac, args=args, hess=hess, hessp=hessp, max_evals=max_evals, typical=typical
    )
    within("gtol", gtol, 0)

    def converged(x: Array, stuck: bool) -> bool:
        return stationary(x, problem.output(x), problem.derivative(x), gtol, stuck)

    if isinstance(method, str) and method.lower() == "lm":
        method = make("lm", rule="gain-ratio", scaling="diagonal")
    return LeastSquaresResult(**vars(run(problem, x, optimizer_for(method), converged, max_iter, callback)))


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
