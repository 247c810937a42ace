"""L-BFGS on a plain function, timed against SciPy's L-BFGS-B. The function is cheap, so overhead counts."""

from typing import Any

import numpy as np

from minidl import optim
from minidl.bench.harness.case import Workload
from minidl.bench.harness.process import isolated
from minidl.bench.harness.suite import Options
from minidl.bench.harness.timing import repeat
from minidl.interfaces import Array
from minidl.tasks.reports.table import Row, Table

SIZES = {"2 variables": 2, "1,000 variables": 1000, "1,000,000 variables": 1_000_000}
GTOL = 1e-5  # SciPy's default


def rosenbrock(x: Array) -> tuple[float, Array]:
    """The extended Rosenbrock function, a sum of independent pairs, and its gradient."""
    a, b = x[::2], x[1::2]
    valley, slope = b - a * a, 1 - a
    g = np.empty_like(x)
    g[::2], g[1::2] = -400 * a * valley - 2 * slope, 200 * valley
    return float(100 * (valley @ valley) + slope @ slope), g


def solve(scipy: bool, x0: Array) -> Any:
    if not scipy:
        return optim.minimize(rosenbrock, x0, jac=True, method="lbfgs", gtol=GTOL)
    from scipy.optimize import minimize

    return minimize(rosenbrock, x0, jac=True, method="L-BFGS-B", options={"gtol": GTOL, "ftol": 0})


def measure(scipy: bool, n: int, seconds: float) -> tuple[float, int]:
    """The milliseconds and the calls of one whole minimization."""
    solve(scipy, np.array([-1.2, 1]))  # so that imports are not timed
    x0 = np.tile([-1.2, 1], n // 2)
    results: list[Any] = []

    def run() -> None:
        results[:] = [solve(scipy, x0)]

    fastest, _ = repeat(Workload(run, np.asarray), seconds)
    if not abs(rosenbrock(results[0].x)[1]).max() <= GTOL:
        raise ValueError(f"{'SciPy' if scipy else 'minidl'} did not reach the minimum with {n} variables")
    return 1e3 * fastest, results[0].nfev


def suite(options: Options) -> Table:
    rows: dict[str, Row] = {}
    for name in options.select(SIZES):
        ours, calls = isolated(measure, False, SIZES[name], options.seconds)
        rows[name] = {"minidl (ms)": ours, "calls": calls}
        if options.peers:
            theirs, calls = isolated(measure, True, SIZES[name], options.seconds)
            rows[name] |= {"SciPy (ms)": theirs, "SciPy's calls": calls, "speedup": theirs / ours}
    note = (
        "A whole minimization of the extended Rosenbrock function from its standard start, with the gradient "
        f"given, until no gradient entry exceeds {GTOL:g}. Both sides keep 10 pairs."
    )
    return Table("L-BFGS on a plain function", rows, note)
