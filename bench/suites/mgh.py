"""Each method of `minimize` against SciPy's, counted in evaluations on the Moré-Garbow-Hillstrom problems."""

import warnings
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from statistics import geometric_mean
from typing import Any

import numpy as np

from minidl import optim
from minidl.bench.harness.suite import Options
from minidl.bench.suites.curves import outcome
from minidl.bench.suites.mgh_problems import PROBLEMS, SumOfSquares
from minidl.interfaces import Array
from minidl.tasks.reports.table import Row, Table

GTOL = 1e-5  # SciPy's default
BUDGET = 5000
GRADIENT_METHODS = {"cg": "CG", "bfgs": "BFGS", "lbfgs": "L-BFGS-B"}
NEWTON_METHODS = {
    "newton-cg": "Newton-CG",
    "dogleg": "dogleg",
    "trust-ncg": "trust-ncg",
    "trust-exact": "trust-exact",
    "sr1": "SR1",
    "newton": None,
    "dfp": None,
    "steepest": None,
}
SCIPY = GRADIENT_METHODS | NEWTON_METHODS
"""SciPy's name for each method, if it has that method."""
NEED_HESSIAN = ("newton", "newton-cg", "dogleg", "trust-ncg", "trust-exact")

Counts = Mapping[str, int | None]
"""For each problem, the calls that a solver took, or None if it failed."""


def solved(problem: SumOfSquares, x: Array, gtol: float) -> bool:
    return bool(abs(problem.value_and_grad(x)[1]).max() <= gtol)


def with_scipy(problem: SumOfSquares, method: str, gtol: float, **functions: Any) -> Array:
    """SciPy's methods have other stopping tests too. We switch those off, and stop all by the same one."""
    from scipy.optimize import SR1, minimize

    def stop(intermediate_result: Any) -> None:
        if solved(problem, intermediate_result.x, gtol):
            raise StopIteration

    name, options = SCIPY[method], {"maxiter": BUDGET, "gtol": gtol, "ftol": 0, "xtol": 0}
    if method == "sr1":
        name, functions = "trust-constr", functions | {"hess": SR1()}
        del options["ftol"]
    x0 = np.array(problem.start, dtype=float)
    try:
        return minimize(x0=x0, method=name, callback=stop, options=options, **functions).x
    except ValueError:  # it met a derivative that is not finite
        return x0


def evaluations(problem: SumOfSquares, method: str, scipy: bool, gtol: float = GTOL) -> Counter[str] | None:
    """How often a solver called each function, or None if it failed. One judge counts and checks for all."""
    calls: Counter[str] = Counter()

    def counted(name: str, function: Callable[[Array], Any]) -> Callable[[Array], Any]:
        def call(x: Array) -> Any:
            calls[name] += 1
            return function(x)

        return call

    functions: dict[str, Any] = {"fun": counted("fun", problem.value_and_grad), "jac": True}
    if method in NEWTON_METHODS:
        functions["fun"] = counted("fun", lambda x: problem.value_and_grad(x)[0])
        functions["jac"] = counted("jac", lambda x: problem.value_and_grad(x)[1])
    if method in NEED_HESSIAN:
        functions["hess"] = counted("hess", problem.hessian)
    with warnings.catch_warnings(action="ignore"):
        if scipy:
            x = with_scipy(problem, method, gtol, **functions)
        else:
            x = optim.minimize(x0=problem.start, method=method, gtol=gtol, max_evals=BUDGET, **functions).x
        return calls if solved(problem, x, gtol) and calls["fun"] <= BUDGET else None


def columns(sides: Mapping[str, Counts]) -> dict[str, Row]:
    """The rows of a race between these sides. Each mean is over the problems that all of them solve."""
    names = list(next(iter(sides.values())))
    shared = [name for name in names if all(counts[name] for counts in sides.values())]
    rows: dict[str, Row] = {name: {side: sides[side][name] or "failed" for side in sides} for name in names}
    rows["solved"] = {side: sum(map(bool, counts.values())) for side, counts in sides.items()}
    rows["geometric mean"] = {
        side: geometric_mean(counts[name] or 1 for name in shared) if shared else None
        for side, counts in sides.items()
    }
    return rows


def race(methods: Collection[str], options: Options) -> Table:
    """These methods beside SciPy's."""
    problems = {name: problem for name, problem in PROBLEMS.items() if options.only in name}

    def counts(method: str, scipy: bool) -> Counts:
        found = {name: evaluations(problem, method, scipy) for name, problem in problems.items()}
        return {name: calls.total() if calls else None for name, calls in found.items()}

    rows: dict[str, Row] = {}
    for method in methods:
        sides = {method: counts(method, False)}
        if options.peers and SCIPY[method]:
            sides[f"SciPy {SCIPY[method]}"] = counts(method, True)
        for name, row in columns(sides).items():
            rows.setdefault(name, {}).update(row)
    together = all(method in GRADIENT_METHODS for method in methods)
    what = "f and its gradient" if together else "f, the gradient and the Hessian, added up"
    note = (
        f"Calls for {what}, from the standard start until no gradient entry exceeds {GTOL:g}, within "
        f"{BUDGET:,} calls for f. Both sides get the same derivatives. Each mean is over the problems that "
        "both sides solve."
    )
    return Table("Moré-Garbow-Hillstrom problems 1–18", rows, note)


def suite(options: Options) -> Table:
    """CG, BFGS and L-BFGS."""
    return race(GRADIENT_METHODS, options)


def newton(options: Options) -> Table:
    """Newton's method, the trust regions and their relatives."""
    return race(NEWTON_METHODS, options)


def fits(options: Options) -> Table:
    """`least_squares` with no Jacobian, beside SciPy's."""

    def calls(solver: str, problem: SumOfSquares) -> int | None:
        found = outcome(solver, problem.r, problem.start)
        return found.calls if 2 * found.cost <= 1.0001 * problem.minimum + 1e-10 else None

    problems = {name: problem for name, problem in PROBLEMS.items() if options.only in name}
    solvers = {"minidl": "minidl"} | ({"SciPy trf": "trf"} if options.peers else {})
    sides = {side: {name: calls(solvers[side], problems[name]) for name in problems} for side in solvers}
    note = (
        "Calls for the residuals, finite differences included, with each side's default settings. A problem "
        "is solved if the published minimum is reached. The mean is over the problems that both sides solve."
    )
    return Table("Moré-Garbow-Hillstrom problems 1–18 as least squares", columns(sides), note)
