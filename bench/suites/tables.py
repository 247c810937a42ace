"""`MLPRegressor` with its defaults, against scikit-learn's with each of its solvers."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn import datasets, neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import root_mean_squared_error
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from minidl.bench.harness.suite import Options
from minidl.interfaces import Array
from minidl.tasks.estimators import MLPRegressor
from minidl.tasks.reports.table import Row, Table

TEST_SAMPLES = 2000


def diabetes(samples: int, random_state: int) -> Any:
    """All 442 patients, in the units in which they were measured."""
    return datasets.load_diabetes(return_X_y=True, scaled=False)


def sinc(samples: int, random_state: int) -> tuple[Array, Array]:
    x = np.random.default_rng(random_state).uniform(-4, 4, (samples, 1))
    return x, np.sinc(x[:, 0])


def bumps(samples: int, random_state: int) -> tuple[Array, Array]:
    x = np.random.default_rng(random_state).uniform(-2, 2, (samples, 2))
    return x, x[:, 0] * np.exp(-(x**2).sum(axis=1))


def robot_arm(samples: int, random_state: int) -> tuple[Array, Array]:
    """The position of the hand, from the angles of three joints."""
    x = np.random.default_rng(random_state).uniform(-1, 1, (samples, 3))
    hand = np.exp(1j * x.cumsum(axis=1)) @ [2.0, 1.3, 0.5]
    return x, np.column_stack([hand.real, hand.imag])


class Regression(NamedTuple):
    make: Callable[..., Any]
    samples: int
    """For training. The rest are for the test."""
    splits: int = 1
    clean: bool = False


PROBLEMS = {
    "Friedman 1, very noisy": Regression(partial(datasets.make_friedman1, noise=5), 100, splits=8),
    "linear, very noisy": Regression(
        partial(datasets.make_regression, n_features=20, noise=200), 100, splits=8
    ),
    "Friedman 2, noisy": Regression(partial(datasets.make_friedman2, noise=125), 200, splits=5),
    "Friedman 3, noisy": Regression(partial(datasets.make_friedman3, noise=0.1), 200, splits=5),
    "diabetes": Regression(diabetes, 331, splits=5),
    "sparse linear, noisy": Regression(datasets.make_sparse_uncorrelated, 500, splits=2),
    "Friedman 1, noisy": Regression(partial(datasets.make_friedman1, noise=1), 3000),
    "sinc, clean": Regression(sinc, 200, splits=3, clean=True),
    "bumps, clean": Regression(bumps, 500, splits=2, clean=True),
    "robot arm, clean": Regression(robot_arm, 1000, clean=True),
    "Friedman 2, clean": Regression(datasets.make_friedman2, 2000, clean=True),
    "Friedman 1, clean": Regression(datasets.make_friedman1, 20_000, clean=True),
}


def peer_settings(clean: bool) -> dict[str, list[dict[str, Any]]]:
    """On clean data the default `tol` stops far too soon. On noisy data, a short L-BFGS run may be best."""
    adam = {"max_iter": 2000, "n_iter_no_change": 30, "tol": 1e-6 if clean else 1e-4}
    lengths = [3000] if clean else [50, 200, 1000]
    return {
        "Adam": [adam],
        "early stopping": [adam | {"early_stopping": True}],
        "L-BFGS": [{"solver": "lbfgs", "tol": 1e-10, "max_iter": length} for length in lengths],
    }


def peer(**settings: Any) -> Any:
    network = make_pipeline(StandardScaler(), neural_network.MLPRegressor(**settings))
    return TransformedTargetRegressor(network, transformer=StandardScaler())


def measure(regressor: Callable[..., Any], problem: Regression) -> tuple[float, float]:
    """The test RMSE and the seconds of a fit, as means over the splits."""
    errors, seconds = [], []
    for seed in range(problem.splits):
        x, y = problem.make(problem.samples + TEST_SAMPLES, random_state=seed)
        x, x_test, y, y_test = train_test_split(x, y, train_size=problem.samples, random_state=seed)
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted = regressor(random_state=seed).fit(x, y)
        seconds.append(time.perf_counter() - start)
        errors.append(root_mean_squared_error(y_test, fitted.predict(x_test)))
    return float(np.mean(errors)), float(np.mean(seconds))


def suite(options: Options) -> Table:
    rows: dict[str, Row] = {}
    for name in options.select(PROBLEMS):
        problem = PROBLEMS[name]
        found = {"minidl": measure(MLPRegressor, problem)}
        for solver, runs in peer_settings(problem.clean).items() if options.peers else ():
            found[solver] = min(measure(partial(peer, **settings), problem) for settings in runs)
        ours, *theirs = (error for error, _ in found.values())
        rows[name] = {
            "samples": problem.samples,
            **{f"RMSE: {solver}": error for solver, (error, _) in found.items()},
            "best peer / minidl": min(theirs) / ours if theirs else None,
            **{f"seconds: {solver}": seconds for solver, (_, seconds) in found.items()},
        }
    note = (
        "Test RMSE and the time of one fit; small tables show means over 2 to 8 splits. The peer has its "
        "default network, and gets standardized inputs and targets. Its Adam runs until 30 epochs bring no "
        "gain. Its L-BFGS gets up to 3,000 iterations on clean tables; elsewhere, the best of 50, 200, 1,000."
    )
    return Table("Regression on tables", rows, note)
