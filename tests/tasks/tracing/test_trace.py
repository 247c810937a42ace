"""The runs behind the pictures, the files, and the command."""

import csv
import math
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import minidl as dl
from minidl import optim
from minidl.tasks.runs.entries import factories
from minidl.tasks.tracing import problems
from minidl.tasks.tracing.api import trace
from minidl.tasks.tracing.runs import run_all
from tests.tasks.helpers import minidl, read

MINE = """
import math
from minidl import optim

def well(x):
    return (x[0] ** 2 - 1) ** 2 + x[1] ** 2

def slope(x):
    return [4 * x[0] * (x[0] ** 2 - 1), 2 * x[1]]

def barrier(x):
    return x[0] - math.log(x[0])

class Plain:
    def step(self, objective, w):
        f, g = objective.value_and_grad(w)
        w -= 0.25 * g
        return optim.Step(f)
"""


@pytest.fixture
def mine(tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    return tmp_path / "mine.py"


def run(fun, x0, optimizer, steps=100, lr=None, **derivatives):
    """One run, without the cost of drawing it."""
    return run_all(problems.find(fun, x0, **derivatives), factories([optimizer]), {}, steps, lr)[0]


@pytest.mark.parametrize("name", problems.LANDSCAPES)
def test_each_problem_has_the_derivatives_and_the_minima_that_it_claims(name):
    landscape = problems.find(name, None)
    x, jac = np.add(landscape.start, 0.3), landscape.derivatives["jac"]
    dl.check_jacobian(lambda x: np.array(landscape.fun(x)), lambda x: np.array(jac(x), float), x).assert_ok()
    differenced = replace(landscape, derivatives={"jac": jac}).problem().hessian(x)
    assert landscape.problem().hessian(x) == pytest.approx(differenced, rel=1e-5)
    assert np.all(landscape.values(landscape.minima) < 1e-9)


def test_a_run_is_that_of_minimize_and_leaves_the_given_optimizer_as_it_was():
    def fun(x, a):
        return np.cosh(x - a).sum()

    derivatives = {"jac": lambda x, a: np.sinh(x - a), "args": (2.0,)}
    expected, given = optim.minimize(fun, [0, 1], method=optim.LBFGS(), **derivatives), optim.LBFGS()
    for optimizer in ("L-BFGS-B", given, given, optim.LBFGS):
        result = run(fun, [0, 1], optimizer, **derivatives).result
        assert (result.nfev, result.status, *result.x) == (expected.nfev, "converged", *expected.x)


@pytest.mark.parametrize("unit", [1, 1e9, 1e-4])
def test_the_chosen_rate_is_the_fastest_stable_one_in_any_units(unit):
    curvatures = unit * np.array([1, 18])
    found = run(lambda x: curvatures @ x**2 / 2, [4, 1], "gd", 30, jac=lambda x: curvatures * x)
    assert found.lr == pytest.approx(0.1 / unit)  # the next on the grid is past 2/18


@pytest.mark.parametrize(
    ("fun", "x0", "expected"),
    [
        (lambda x: x[0] ** 2 - x[1] ** 2, [1, 0], "saddle point"),
        (lambda x: 1e4 + 1e3 * ((x[0] - 50) ** 2 - 1e-3 * x[1] ** 2), [49, 0], "saddle point"),
        (lambda x: [x[0] ** 2 - 1, x[1], x[2]], [0, 1, 2], "saddle point"),
        (lambda x: np.cos(x).sum(), [0, 0], "maximum"),
        (lambda x: np.cos(x), 0, "maximum"),
        (lambda x: np.cos(x).sum(), [3, 2], None),
        (lambda x: 100 + (x @ x - 1) ** 2, [0.3, 2], None),  # a ring of minima: one eigenvalue is 0
        (lambda x: (x**4).sum(), [1, 2], None),
        (lambda x: 1.0, [0, 0], None),
    ],
)
def test_a_stationary_point_that_is_no_minimum_is_named(fun, x0, expected):
    found = run(fun, x0, "bfgs")
    assert found.false_minimum == expected
    assert not expected or (expected in found.result.message and not found.result.success)


def test_a_run_that_is_only_passing_a_saddle_has_not_ended_on_it():
    assert run(lambda x: x[0] ** 2 - x[1] ** 2, [100, 1e-3], "gd", steps=12, lr=0.3).status == "max_iter"


def test_a_function_that_raises_outside_its_domain_is_undefined_there(mine):
    values = problems.find(f"{mine}:barrier", [5]).values([[-1], [1]])
    assert np.array_equal(values, [np.nan, 1], equal_nan=True)
    assert run(f"{mine}:barrier", [5], "gd", lr=10).status == "not_finite"
    assert run(f"{mine}:barrier", [5], f"{mine}:Plain", lr=10).result.x == pytest.approx(1, abs=1e-5)


def test_the_command_takes_a_gradient_and_settings_and_writes_its_numbers(mine, tmp_path):
    options = ["--start", "0,1", "--optimizers", "gd,bfgs", "--set", "gd.lr=0.25", "--steps", 3, "--gif"]
    outcome = minidl("trace", f"{mine}:well", "--jac", f"{mine}:slope", *options, "--out", tmp_path / "out")
    assert outcome.code == 0 and "ended on a saddle point" in outcome.out

    with (tmp_path / "out/well-iterates.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["optimizer"] == "gd"]
    assert [(float(row["x2"]), int(row["nfev"])) for row in rows] == [(1, 1), (0.5, 2), (0.25, 3), (0.125, 4)]
    results = read(tmp_path / "out/well-results.json")["results"]
    assert (results["gd"]["settings"], results["gd"]["x"]) == ({"lr": 0.25}, [0, 0.125])
    assert results["bfgs"]["status"] == "ended on a saddle point"
    with Image.open(tmp_path / "out/well.gif") as animation:
        assert animation.n_frames == 4
        assert np.asarray(animation.convert("L"))[:, :3].min() > 240  # the margin is white


def test_saving_keeps_the_files_of_another_trace_and_users_text_stays_text(tmp_path):
    def shown(x0):
        return trace(lambda x: x @ x, np.full(11, x0), {"=<b>$a$": optim.SGD(0.1)}, steps=2)

    first = shown(1)
    assert "<b>" not in first._repr_html_() and first._repr_html_().count("<img") == 2
    written = {path.name: path.read_bytes() for path in first.save(tmp_path)}
    assert list(written) == ["f-convergence.png", "f-spectra.png", "f-iterates.csv", "f-results.json"]
    assert b"\n'=<b>" in written["f-iterates.csv"]
    first.save(tmp_path)
    with pytest.raises(FileExistsError):
        shown(2).save(tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == written


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("valley", "unknown problem"),
        ("beale --start 1,2,3", "2 variables"),
        ("beale --start 1,nan", "finite"),
        ("beale --optimizers adm", "adm"),
        ("beale --optimizers cg --set memory=3", "memory"),
        ("beale --jac {mine}:slope", "takes no jac"),
        ("{mine}:well", "--start"),
        ("{mine}:well --start 1,2 --optimizers lm", "residuals"),
        ("{mine}:well --start 1,2 --jac {mine}:well", "jac must return shape"),
        ("{mine}:barrier --start -1", "mine.py, line"),
        ("{mine}:well --start 1e200,0", "not finite at the start"),
        ("{mine}:well --start " + ",".join("1" * 201), "at most 200"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_input_is_refused_before_anything_is_written(arguments, words, mine, tmp_path):
    outcome = minidl(
        "trace", *(part.format(mine=mine) for part in arguments.split()), "--out", tmp_path / "new"
    )
    assert outcome.code == 1 and words in outcome.error
    assert not (tmp_path / "new").exists()


def test_two_optimizers_of_one_class_need_labels():
    with pytest.raises(ValueError, match="two optimizers are called SGD"):
        trace(math.cos, 1, [optim.SGD(0.1), optim.SGD(0.2)])
