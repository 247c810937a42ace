"""Fit again in another way, when the first fit fails or looks doubtful.

A fit is doubtful if its Jacobian has lost rank. It is doubtful too if a parameter has changed its sign and
the residuals still show a pattern: a peak that has turned into a dip is a common local minimum.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from minidl.interfaces import Array
from minidl.optim.functions.differences import FiniteDifferences
from minidl.optim.functions.driver import run
from minidl.optim.functions.fit_check import FitTest
from minidl.optim.functions.fitter import Fitter
from minidl.optim.functions.problems import Residuals
from minidl.optim.functions.rank import Spectrum
from minidl.optim.functions.results import Iterate, Result, Status

TURN = 100  # iterations for each attempt; after that, only the best of them goes on


@dataclass
class Attempt:
    result: Result
    fitter: Fitter
    test: FitTest
    differences: FiniteDifferences | None

    def beats(self, other: "Attempt") -> bool:
        """By a clearly lower cost or, at the same cost, by having converged."""
        ours, theirs = (float(a.result.fun @ a.result.fun) for a in (self, other))
        if math.isclose(ours, theirs, rel_tol=1e-6):
            return self.result.success and not other.result.success
        return ours < theirs


def has_pattern(r: Array) -> bool:
    """Whether neighbouring residuals are correlated, by four standard errors more than noise would be."""
    return bool(r[1:] @ r[:-1] > 4 * (r @ r) / math.sqrt(r.size))


def has_drifted(x0: Array, fit: Result, spectrum: Spectrum) -> bool:
    """Whether a poor fit has a parameter that changed a thousandfold, and that the data no longer hold.

    The cost then approaches a limit along an endless valley, too slowly for any local test to see.
    """
    r, ratio = fit.fun, abs(fit.x / x0)
    lost = (x0 != 0) & ((ratio > 1e3) | (ratio < 1e-3)) & (spectrum.covariance(r).diagonal() > 1e8 * fit.x**2)
    poor = r[1:] @ r[:-1] > r @ r / 2 and np.linalg.norm(r) > 1e-6 * np.linalg.norm(abs(fit.jac) @ abs(fit.x))
    return bool(poor and np.any(lost & (fit.x != 0)))


def best_fit(
    problem: Residuals, x0: Array, gtol: float, max_iter: int, callback: Callable[[Iterate], Any] | None
) -> Result:
    """The result and history are the best attempt's. The counts of calls and `max_iter` cover all of them."""
    attempts: list[Attempt] = []

    def attempt(fitter: Fitter) -> Attempt:
        problem.forget_steps()
        test = FitTest(problem, fitter.x0, gtol)
        result = run(problem, fitter.x0, fitter, test, min(TURN, iterations_left()), callback)
        attempts.append(Attempt(result, fitter, test, problem.differences))
        return attempts[-1]

    def iterations_left() -> int:
        return max_iter - sum(made.result.nit for made in attempts)

    def must_stop() -> bool:
        spent = problem.nfev >= problem.max_evals or iterations_left() <= 0
        return spent or attempts[-1].result.status is Status.STOPPED or not attempts[0].result.history

    def doubtful(made: Attempt) -> bool:
        flipped = np.any(made.result.x * x0 < 0) and has_pattern(made.result.fun)
        return not made.result.success or (not made.test.exact and (flipped or not made.test.full_rank))

    def other_ways() -> Iterator[Fitter]:
        flipped = best.result.x * x0 < 0
        if flipped.any():
            yield Fitter(x0, "size", held=flipped)
        if best.result.nit:
            yield from (Fitter(x0, "effect"), Fitter(x0, "start"))
        # If every attempt has stalled, x0 may be on a plateau, or at a saddle such as a·b has at zero.
        ones = np.where(x0 == 0, 1.0, x0)
        for start in (ones, best.test.lowest):
            if best.result.status is Status.STALLED and (start != x0).any():
                yield Fitter(start, "size")

    best = attempt(Fitter(x0, "size"))
    for fitter in other_ways():
        if must_stop() or not doubtful(best):
            break
        if attempt(fitter).beats(best):
            best = attempts[-1]

    problem.differences, result, last = best.differences, best.result, attempts[-1].result
    if result.status is Status.MAX_ITER and not must_stop():
        steps = result.nit + iterations_left()
        return run(problem, result.x, best.fitter, best.test, steps, callback, result.history)
    if last.status in (Status.STOPPED, Status.MAX_EVALS) and not result.success:
        result = replace(result, status=last.status, message=last.message)
    return replace(result, nfev=problem.nfev, njev=problem.njev)
