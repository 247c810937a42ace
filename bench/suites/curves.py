"""Everyday curve fits with the default settings and no Jacobian, against SciPy's `trf` and `lm`."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from numpy import exp

from minidl import optim
from minidl.bench.harness.suite import Options
from minidl.interfaces import Array
from minidl.tasks.reports.table import Row, Table

FITS = 50  # for each family and each kind of start
POINTS = 80
NOISE = 0.02  # relative to the height of the curve
SLACK = 1.001  # a fit is missed if its cost is more than this times the least
ROUGH = 3.0  # a rough guess is off by up to this factor


@dataclass(frozen=True)
class Family:
    model: Callable[..., Array]
    """y from the times t and the parameters."""
    parameters: Callable[[float, float, Callable[[float, float], float]], tuple[float, ...]]
    """True values, from the curve's height, the span of t, and a function that draws a number in a range."""


FAMILIES = {
    "decay": Family(
        lambda t, a, rate, c: a * exp(-rate * t) + c,
        lambda height, span, draw: (height, draw(1, 10) / span, height * draw(0.01, 10)),
    ),
    "saturation": Family(
        lambda t, a, half: a * t / (half + t), lambda height, span, draw: (height, span * draw(0.02, 1))
    ),
    "rise": Family(
        lambda t, a, tau: a * (1 - exp(-t / tau)), lambda height, span, draw: (height, span * draw(0.05, 1))
    ),
    "logistic": Family(
        lambda t, a, rate, middle: a / (1 + exp(-rate * (t - middle))),
        lambda height, span, draw: (height, draw(8, 40) / span, span * draw(0.25, 0.7)),
    ),
    "peak": Family(
        lambda t, a, centre, width, c: a * exp(-(((t - centre) / width) ** 2) / 2) + c,
        lambda height, span, draw: (
            height,
            span * draw(0.25, 0.7),
            span * draw(0.05, 0.2),
            height * draw(0.01, 1),
        ),
    ),
}


class Fit(NamedTuple):
    residuals: Callable[[Array], Array]
    start: Array
    truth: Array


def fits(name: str, start: str, seed: int, count: int = FITS) -> Iterator[Fit]:
    """Curves of one family, with heights from 0.01 to 10,000 and spans of t from 0.3 to 100."""
    family, rng = FAMILIES[name], np.random.default_rng([seed, *name.encode(), *start.encode()])

    def draw(low: float, high: float) -> float:
        return float(low * (high / low) ** rng.random())

    def fit() -> Fit:
        height, span = draw(1e-2, 1e4), draw(0.3, 100)
        t, truth = np.linspace(0, span, POINTS), np.array(family.parameters(height, span, draw))
        y = family.model(t, *truth) + rng.normal(0, NOISE * height, POINTS)
        guess = truth * [draw(1 / ROUGH, ROUGH) for _ in truth] if start == "rough" else np.ones(truth.size)
        return Fit(lambda x: family.model(t, *x) - y, guess, truth)

    return (fit() for _ in range(count))


class Outcome(NamedTuple):
    cost: float
    success: bool
    calls: int


def outcome(solver: str, residuals: Callable[[Array], Array], start: Any) -> Outcome:
    """One fit by "minidl", or by SciPy's method of that name. The calls are counted here, for all alike."""
    calls = 0

    def counted(x: Array) -> Array:
        nonlocal calls
        calls += 1
        return residuals(x)

    with warnings.catch_warnings(action="ignore"):
        if solver == "minidl":
            result = optim.least_squares(counted, start)
        else:
            from scipy.optimize import least_squares

            result = least_squares(counted, start, method=solver)
        return Outcome(float(np.sum(residuals(result.x) ** 2)) / 2, bool(result.success), calls)


def suite(options: Options, seed: int = 0) -> Table:
    solvers = ["minidl", "trf", "lm"] if options.peers else ["minidl"]
    groups: dict[str, list[tuple[float, dict[str, Outcome]]]] = {}
    for name, start in ((name, start) for name in FAMILIES for start in ("ones", "rough")):
        if options.only in f"{name}, {start}":
            for fit in fits(name, start, seed):
                found = {solver: outcome(solver, fit.residuals, fit.start) for solver in solvers}
                from_truth = [outcome(solver, fit.residuals, fit.truth) for solver in solvers[:2]]
                least = min(result.cost for result in [*from_truth, *found.values()])
                groups.setdefault(f"{name}, {start}", []).append((least, found))
    groups["all"] = [case for cases in groups.values() for case in cases]

    rows: dict[str, Row] = {group: {} for group in groups}
    for group, cases in groups.items():
        missed = {
            s: [found[s] for least, found in cases if not found[s].cost <= SLACK * least] for s in solvers
        }
        rows[group] |= {f"missed: {s}": len(missed[s]) for s in solvers}
        rows[group] |= {f"false successes: {s}": sum(miss.success for miss in missed[s]) for s in solvers}
        rows[group] |= {f"calls: {s}": median(found[s].calls for _, found in cases) for s in solvers}
    note = (
        f"{FITS} fits per row, from a start of ones or from a guess that is off by up to {ROUGH:g} times. "
        f"A fit is missed if its cost is over {SLACK:g} times the least that is known. A false success is a "
        "miss that was reported as a success, even at a true local minimum. Calls are the median per fit."
    )
    return Table("Everyday curve fits", rows, note)
