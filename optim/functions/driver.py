"""The loop behind `minimize` and `least_squares`. It alone stops, counts and keeps the history."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from minidl.interfaces import Array, Step, Stepper
from minidl.optim.functions.differences import EPS, largest
from minidl.optim.functions.problems import OutOfEvaluations, PlainProblem
from minidl.optim.functions.results import Iterate, Iterates, Result, Status
from minidl.training import begin_run

SUSPICIOUS = 6  # points tried in vain, after which we ask whether x is as good as it can get
PATIENCE = 60  # points tried in vain, after which we give up: three whole Wolfe searches
# With many variables, vectors for every iteration would dwarf the method's own memory.
MAX_WITH_VECTORS = 100
MAX_WITH_X = 1000


class Ending(NamedTuple):
    status: Status
    message: str


class StoppingTest(Protocol):
    def __call__(self, here: Iterate, stuck: bool) -> Ending | None:
        """Whether to stop here. `stuck` says that f has stopped falling, so a costly check is worthwhile."""

    def why_not(self) -> str:
        """Why the last point that was checked is no minimum."""


@dataclass
class Progress:
    """Notices when an optimizer is getting nowhere."""

    f: float = math.inf
    least_gradient: float = math.inf
    idle: int = 0
    """Points tried since f last changed or the gradient last shrank."""
    alarms: int = 0

    def stuck(self, here: Iterate) -> bool:
        """True at the 1st, 2nd, 4th, 8th... step that leaves f as it was, and when patience runs out."""
        step, level = here.step, abs(here.fun - self.f) <= 100 * EPS * abs(here.fun)
        self.f = here.fun
        if step is None or not level:
            self.idle, self.least_gradient = 0, here.grad_norm
            return False
        # A step that is refused without a single trial will be refused again.
        trials = step.trials or (1 if step.accepted else PATIENCE // 3)
        self.idle += trials
        if here.grad_norm < (1 - 1e-6) * self.least_gradient:
            self.idle, self.least_gradient = 0, here.grad_norm
        if step.trials and not step.accepted and self.idle < SUSPICIOUS:
            return False  # a few rejected steps are normal
        self.alarms += 1
        return self.alarms.bit_count() == 1 or self.idle >= PATIENCE


@np.errstate(all="ignore")  # trials may leave the function's domain; that is refused or becomes the status
def run(
    problem: PlainProblem,
    x: Array,
    optimizer: Stepper,
    test: StoppingTest,
    max_iter: int,
    callback: Callable[[Iterate], Any] | None,
    earlier: Iterates | None = None,
) -> Result:
    """Step from x until the test or a limit says stop. The result is the last point with a finite f.

    earlier: the history of a run that ended at x, for this one to continue.
    """
    begin_run(optimizer, problem.identity, max_iter, 1)
    x, history, progress = x.copy(), Iterates(earlier or ()), Progress()
    step: Step | None = None
    best = problem.keep(x), x.copy()
    ending = hess_inv = None
    inverse_hessian = getattr(optimizer, "inverse_hessian", lambda: None)
    try:
        while ending is None:
            known = problem.with_derivative(problem.keep(x), x)
            f, g = problem.value_and_grad_from(known)
            here = Iterate(
                x.copy() if x.size <= MAX_WITH_X else np.frombuffer(known.key),
                f,
                g,
                largest(g),
                problem.nfev,
                step,
            )
            if not math.isfinite(f + here.grad_norm) or (step and not step.valid):
                ending = Ending(Status.NOT_FINITE, not_finite(known.output, history))
                break
            best = known, here.x
            stop = step and callback and callback(replace(here, step=copy(step)))
            if step or not earlier:
                history.append(here if x.size <= MAX_WITH_VECTORS else without_vectors(here))

            # The last steps change f by rounding alone. They may spoil the estimate, or discard it.
            if x.size <= MAX_WITH_VECTORS and f < progress.f - 1e-12 * abs(f):
                hess_inv = inverse_hessian()
            ending = test(here, progress.stuck(here))
            if problem.iterate is not known:  # the test has refined the finite differences
                best, problem, progress = (problem.iterate, here.x), problem.renewed(), Progress(f)
            if ending is not None:
                break
            if stop:
                ending = Ending(Status.STOPPED, "stopped by the callback")
            elif progress.idle >= PATIENCE:
                ending = Ending(Status.STALLED, test.why_not())
            elif len(history) > max_iter:
                ending = Ending(Status.MAX_ITER, "reached max_iter before converging")
            else:
                step = optimizer.step(problem, x)
    except OutOfEvaluations:
        ending = Ending(Status.MAX_EVALS, "reached max_evals before converging")

    known, x = best
    jac = np.full((*known.output.shape, x.size), np.nan) if known.derivative is None else known.derivative
    hess_inv = inverse_hessian() if hess_inv is None else hess_inv
    counts = max(len(history) - 1, 0), problem.nfev, problem.njev, problem.nhev
    return Result(x.copy(), known.output, jac, *ending, *counts, history, hess_inv)


def not_finite(output: Array, history: Iterates) -> str:
    bad = np.flatnonzero(~np.isfinite(output))
    what = "a derivative" if not bad.size else f"residual {bad[0]}" if output.ndim else "the function"
    where = f"one step after f = {history[-1].fun:.3g}" if history else "at x0"
    if not bad.size and not math.isfinite(np.vdot(output, output)):
        return f"the values are too large for float64 {where}"
    return f"{what} is not finite (NaN or infinite) {where}"


def without_vectors(here: Iterate) -> Iterate:
    step: Any = here.step
    if hasattr(step, "direction"):
        step.direction = None
    if hasattr(step, "rejected"):
        step.rejected = []
    x = here.x if here.x.size <= MAX_WITH_X else None
    return Iterate(x, here.fun, None, here.grad_norm, here.nfev, step)
