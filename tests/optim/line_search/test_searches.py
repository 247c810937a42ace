import math

import numpy as np
import pytest

from minidl import optim
from minidl.optim import Armijo, ExactStep, StrongWolfe, Trial
from minidl.optim.functions.problems import Function
from minidl.optim.line_search.line import Line, Point
from minidl.optim.line_search.searches import cubic_minimum, interpolate

CURVES = {
    "parabola": (lambda t: (t - 3) ** 2, lambda t: 2 * (t - 3)),
    "rational": (lambda t: -t / (t * t + 2), lambda t: (t * t - 2) / (t * t + 2) ** 2),
    "quintic": (
        lambda t: (t + 0.004) ** 5 - 2 * (t + 0.004) ** 4,
        lambda t: 5 * (t + 0.004) ** 4 - 8 * (t + 0.004) ** 3,
    ),
    "wavy": (lambda t: t * t / 50 - t + np.sin(5 * t) / 6, lambda t: t / 25 - 1 + 5 * np.cos(5 * t) / 6),
    "wall": (lambda t: -3 * t - np.log(1 - t), lambda t: -3 + 1 / (1 - t)),
}


def line(phi, slope):
    return Line(Point(Function(phi, slope), np.zeros(1)), np.ones(1))


@pytest.fixture(autouse=True)
def _nan_is_expected():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize("first", [1e-4, 0.1, 1.5, 1000])
@pytest.mark.parametrize("c2", [0.1, 0.9])
def test_a_wolfe_step_meets_both_conditions(curve, first, c2):
    phi, slope = CURVES[curve]
    alpha = StrongWolfe(c2=c2, max_trials=30)(line(phi, slope), first)
    assert alpha > 0
    assert phi(alpha) <= phi(0) + 1e-4 * alpha * slope(0)
    assert abs(slope(alpha)) <= c2 * abs(slope(0))


@pytest.mark.parametrize("curve", CURVES)
@pytest.mark.parametrize("first", [0.1, 1000])
def test_an_armijo_step_is_the_first_halving_with_sufficient_decrease(curve, first):
    phi, slope = CURVES[curve]
    halvings = first / 2.0 ** np.arange(30)
    enough = phi(halvings) <= phi(0) + 0.3 * halvings * slope(0)
    assert Armijo(c1=0.3)(line(phi, slope), first) == halvings[enough][0]


def test_armijo_asks_for_no_gradient():
    parabola = line(*CURVES["parabola"])
    assert Armijo()(parabola, 64.0) == 4
    assert parabola.origin.objective.njev == 1


def test_the_exact_step_is_a_parabolas_minimum_and_is_refused_on_a_hill():
    assert ExactStep()(line(*CURVES["parabola"]), 0.1) == pytest.approx(3)
    assert ExactStep()(line(lambda t: -t - t * t, lambda t: -1 - 2 * t), 1.0) == 0


@pytest.mark.parametrize("search", [Armijo, StrongWolfe])
def test_a_wrong_slope_uses_up_the_trials_and_gives_no_step(search):
    uphill = line(lambda t: t, lambda t: -np.ones(1))
    assert search(max_trials=4)(uphill, 1.0) == 0
    assert len(uphill.trials) == 1 + 4


def test_on_an_endless_slope_wolfe_returns_its_lowest_trial():
    endless = line(lambda t: -t, lambda t: -np.ones(1))
    assert StrongWolfe(max_trials=3)(endless, 1.0) == max(trial.alpha for trial in endless.trials) > 1


def test_cubic_interpolation_is_exact_on_a_cubic():
    a, b = (Trial(t, t**3 - 3 * t, 3 * t * t - 3) for t in (0.0, 2.5))
    assert cubic_minimum(a, b) == cubic_minimum(b, a) == pytest.approx(1)


def test_interpolation_stays_in_an_empty_bracket_and_in_one_with_no_minimum():
    assert interpolate(Trial(2, 1, -1), Trial(2, 1, -1)) == 2
    assert -1 < interpolate(Trial(-1, -2, 4), Trial(1, 2, 4)) < 1


@pytest.mark.parametrize("method", ["cg", "bfgs", "lbfgs"])
@pytest.mark.parametrize("search", ["wolfe", "armijo"])
def test_a_search_backs_off_from_nan(method, search):
    optimizer = optim.make(method, line_search=search)
    optimizer.decrease = 1e3  # so that the first trial lands far below zero
    result = optim.minimize(lambda x: x**2 - np.log(x), 2.0, lambda x: 2 * x - 1 / x, optimizer)
    assert math.isnan(result.history[1].step.search[1].value)
    assert result.x == pytest.approx(0.707107, abs=1e-6)
