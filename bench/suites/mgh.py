"""CG, BFGS and L-BFGS against SciPy's, counted in evaluations on the Moré-Garbow-Hillstrom problems."""

import warnings
from statistics import geometric_mean
from typing import Any

import numpy as np

from minidl import optim
from minidl.bench.harness.suite import Options
from minidl.bench.suites.mgh_problems import PROBLEMS, SumOfSquares
from minidl.interfaces import Array
from minidl.tasks.reports.table import Row, Table

GTOL = 1e-5  # SciPy's default
BUDGET = 5000
SCIPY = {"cg": "CG", "bfgs": "BFGS", "lbfgs": "L-BFGS-B"}


def evaluations(problem: SumOfSquares, method: str, scipy: bool, gtol: float = GTOL) -> int | None:
    """How many calls for (f, g) a solver took, or None if it failed. One judge counts and checks for all."""
    calls = 0

    def fun(x: Array) -> tuple[float, Array]:
        nonlocal calls
        calls += 1
        return problem.value_and_grad(x)

    x0 = np.array(problem.start, dtype=float)
    with warnings.catch_warnings(action="ignore"):
        if scipy:
            from scipy.optimize import minimize

            options: dict[str, Any] = {"gtol": gtol, "maxiter": BUDGET}
            if method == "lbfgs":
                options["ftol"] = 0  # or it stops on a small change in f, before the gradient is small
            x = minimize(fun, x0, jac=True, method=SCIPY[method], options=options).x
        else:
            x = optim.minimize(fun, x0, jac=True, method=method, gtol=gtol, max_evals=BUDGET).x
        solved = abs(problem.value_and_grad(x)[1]).max() <= gtol
    return calls if solved and calls <= BUDGET else None


def suite(options: Options) -> Table:
    """Evaluations that CG, BFGS and L-BFGS need on 18 standard problems, beside SciPy's."""
    problems = {name: problem for name, problem in PROBLEMS.items() if options.only in name}
    rows: dict[str, Row] = {name: {} for name in [*problems, "solved", "geometric mean"]}
    for method, theirs in SCIPY.items():
        sides = {method: False, f"SciPy {theirs}": True} if options.peers else {method: False}
        counts = {
            heading: {name: evaluations(problem, method, scipy) for name, problem in problems.items()}
            for heading, scipy in sides.items()
        }
        shared = [name for name in problems if all(column[name] for column in counts.values())]
        for heading, column in counts.items():
            solved = {name: calls for name, calls in column.items() if calls}
            for name in problems:
                rows[name][heading] = solved.get(name, "failed")
            rows["solved"][heading] = len(solved)
            rows["geometric mean"][heading] = geometric_mean(solved[n] for n in shared) if shared else None
    note = (
        f"Calls for f and its gradient, from the standard start until no gradient entry exceeds {GTOL:g}, "
        f"within {BUDGET:,} calls. Each mean is over the problems that both sides solve."
    )
    return Table("Moré-Garbow-Hillstrom problems 1–18", rows, note)
