"""`minimize` and `least_squares`: any optimizer on a plain function, in float64."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from minidl.interfaces import Stepper
from minidl.optim.functions.arrays import start_vector
from minidl.optim.functions.attempts import best_fit, has_drifted
from minidl.optim.functions.bounds import BoundedResiduals, box
from minidl.optim.functions.driver import run
from minidl.optim.functions.fit_check import DRIFTED, FitTest
from minidl.optim.functions.methods import optimizer_for
from minidl.optim.functions.minimum_check import MinimumTest
from minidl.optim.functions.problems import Function, Residuals
from minidl.optim.functions.rank import Spectrum
from minidl.optim.functions.rescaled import Rescaled
from minidl.optim.functions.results import Iterate, LeastSquaresResult, Result, Status
from minidl.optim.functions.stopping import GradientTest
from minidl.optim.gauss_newton.levenberg_marquardt import LevenbergMarquardt
from minidl.optim.line_search.bfgs import BFGS
from minidl.optim.line_search.conjugate_gradient import ConjugateGradient
from minidl.optim.line_search.lbfgs import LBFGS
from minidl.validation import within

MAX_RESCALINGS = 10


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
    gtol: float | None = None,
    callback: Callable[[Iterate], Any] | None = None,
) -> Result:
    """Find a local minimum of fun(x, *args), starting from x0.

    jac: the gradient; True if `fun` returns (f, g); None for finite differences.
    method: a name, ours or SciPy's, or an optimizer.
    hess, hessp: the Hessian, or its product `hessp(x, v)`; None for finite differences.
    max_evals: the most calls of `fun`.
    gtol: stop when no |gᵢ| exceeds this. By default, a test that does not depend on units confirms a minimum.
    callback: is given each new `Iterate`, and returns True to stop.
    """
    x, optimizer = start_vector(x0), optimizer_for(method)
    problem = Function(fun, jac, args=args, hess=hess, hessp=hessp, max_evals=max_evals)
    if gtol is not None:
        result = run(
            problem, x, optimizer, GradientTest(problem, within("gtol", gtol, 0)), max_iter, callback
        )
        return replace(result, fun=float(result.fun))

    can_rescale = isinstance(method, str) and isinstance(optimizer, LBFGS | BFGS | ConjugateGradient)
    test = MinimumTest(problem, x, can_rescale)
    result, before = run(problem, x, optimizer, test, max_iter, callback), np.inf
    for _ in range(MAX_RESCALINGS * can_rescale):
        if not (result.status is Status.STALLED and test.survey and result.fun < before):
            break
        rescaled = Rescaled(optimizer_for(method), problem, result.x, test.survey, test.extent.sizes())
        before, result = (
            result.fun,
            run(problem, result.x, rescaled, test, max_iter, callback, result.history),
        )
    return replace(result, fun=float(result.fun))


@np.errstate(all="ignore")  # an overflow becomes the status
def least_squares(
    residuals: Callable[..., Any],
    x0: Any,
    jac: Callable[..., Any] | bool | None = None,
    method: str | Stepper = "lm",
    *,
    args: Any = (),
    bounds: Any = None,
    hess: Callable[..., Any] | None = None,
    hessp: Callable[..., Any] | None = None,
    max_iter: int = 20_000,
    max_evals: int | None = None,
    gtol: float = 1e-7,
    callback: Callable[[Iterate], Any] | None = None,
) -> LeastSquaresResult:
    """Minimize ½‖residuals(x, *args)‖², starting from x0. The other arguments are as in `minimize`.

    jac: the Jacobian of the residuals.
    bounds: (lower, upper), each one number or one per variable.
    gtol: the largest cosine of the angle between r and any change that the variables can make in r.
    """
    x, optimizer = start_vector(x0), optimizer_for(method)
    within("gtol", gtol, 0)
    settings: dict[str, Any] = {"args": args, "hess": hess, "hessp": hessp, "max_evals": max_evals}
    if bounds is None:
        problem = Residuals(residuals, jac, **settings)
    elif isinstance(optimizer, LevenbergMarquardt):
        problem = BoundedResiduals(*box(bounds, x), residuals, jac, **settings)
    else:
        raise ValueError('only Levenberg-Marquardt keeps to bounds: use method="lm"')

    if isinstance(method, str) and isinstance(optimizer, LevenbergMarquardt):
        result = best_fit(problem, x, gtol, max_iter, callback)
    else:
        result = run(problem, x, optimizer, FitTest(problem, x, gtol), max_iter, callback)
    if not np.isfinite(np.linalg.norm(result.jac)):
        return LeastSquaresResult(**vars(result))
    spectrum = Spectrum(result.jac, problem.errors(x.size))
    if result.success and has_drifted(x, result, spectrum):
        result.status, result.message = Status.STALLED, DRIFTED
    names = [f"x[{i}]" for i in np.flatnonzero(spectrum.undetermined())]
    if names and result.status in (Status.CONVERGED, Status.STALLED):
        result.message += f"; the data do not determine {', '.join(names[:10])}{', ...' * (len(names) > 10)}"
    return LeastSquaresResult(**vars(result), spectrum=spectrum)
