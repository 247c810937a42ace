"""The loop behind `minimize` and `least_squares`. It alone stops, counts and keeps the history."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from minidl.interfaces import Array, Stepper
from minidl.optim.functions.problems import OutOfEvaluations, PlainProblem
from minidl.optim.functions.results import History, Iterate, Result, Status

EPS = float(np.finfo(float).eps)
PATIENCE = 60  # points tried with no change in f and no smaller gradient: three whole Wolfe searches
MAX_RECORDED = 1000  # variables; past this, a copy of x for every iteration would dwarf the method's memory


MESSAGES = {
    Status.CONVERGED: "x is stationary to within the tolerance",
    Status.MAX_ITER: "reached max_iter before converging",
    Status.MAX_EVALS: "reached max_evals before converging",
    Status.STALLED: "no step lowers the function, yet x is not stationary: jac is wrong or gtol is too tight",
    Status.NOT_FINITE: "the function or its derivative is not finite (NaN or infinite)",
    Status.STOPPED: "stopped by the callback",
}


def start_vector(x0: Any) -> Array:
    x = np.array(x0, dtype=float, ndmin=1)
    if x.ndim != 1 or x.size == 0:
        raise ValueError(f"x0 must be a vector, not shape {x.shape}")
    if not np.isfinite(x).all():
        raise ValueError("x0 must be finite")
    return x


@np.errstate(all="ignore")  # trials may leave the function's domain; that is refused or becomes the status
def run(
    problem: PlainProblem,
    x: Array,
    optimizer: Stepper,
    converged: Callable[[Array, bool], bool],
    max_iter: int,
    callback: Callable[[Iterate], Any] | None,
) -> Result:
    """Step from x until `converged(x, stuck)` or a limit. The result is the last point with a finite f."""
    if hasattr(optimizer, "prepare"):
        optimizer.prepare(max_iter, 1)
    history = History()
    output = problem.output(x)
    best = x.copy(), output, np.full((*output.shape, x.size), np.nan)
    step, last_f, least_gradient, idle = None, math.inf, math.inf, 0
    status = None
    try:
        while status is None:
            problem.keep(x)
            f, g = problem.value_and_grad(x)
            here = Iterate(x.copy(), f, g, float(abs(g).max()), problem.nfev, step)
            if not math.isfinite(f + here.grad_norm) or (step and not step.valid):
                status = Status.NOT_FINITE
                break
            best = here.x, problem.output(x), problem.derivative(x)
            history.append(here if x.size <= MAX_RECORDED else without_vectors(here))

            stuck = abs(f - last_f) <= 10 * EPS * abs(f)
            idle = idle + max(step.trials, 1) if step and stuck and here.grad_norm >= least_gradient else 0
            last_f, least_gradient = f, min(least_gradient, here.grad_norm) if stuck else here.grad_norm

            stop = bool(step and callback and callback(here))
            if converged(x, stuck):
                status = Status.CONVERGED
            elif stop:
                status = Status.STOPPED
            elif idle >= PATIENCE:
                status = Status.STALLED
            elif len(history) > max_iter:
                status = Status.MAX_ITER
            else:
                step = optimizer.step(problem, x)
    except OutOfEvaluations:
        status = Status.MAX_EVALS
    nit = max(len(history) - 1, 0)
    hess_inv = optimizer.inverse_hessian() if hasattr(optimizer, "inverse_hessian") else None
    counts = nit, problem.nfev, problem.njev, problem.nhev
    return Result(*best, status, MESSAGES[status], *counts, history, hess_inv)


def without_vectors(iterate: Iterate) -> Iterate:
    step: Any = copy(iterate.step)
    for name, empty in {"direction": None, "rejected": []}.items():
        if hasattr(step, name):
            setattr(step, name, empty)
    return replace(iterate, x=None, grad=None, step=step)
