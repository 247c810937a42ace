from dataclasses import replace

import numpy as np
import pytest

import minidl as dl
from minidl.tasks.equations.problems import PROBLEMS
from minidl.tasks.experiments import presets
from minidl.tasks.experiments.runner import Runner
from tests.core.equations.systems import differences
from tests.tasks.helpers import minidl, read
from tests.tasks.runs.test_resume import run_broken


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_exact_solution_has_no_residual(name):
    problem = PROBLEMS[name]()

    def u(x):
        return problem.exact(x)[:, None]

    def du(x):
        return differences(u, x, 1e-4)

    (inside, pde), (edge, boundary) = problem.parts
    x = inside[inside[:, 1] > 0.01][::20]
    assert abs(pde(x, u(x), du(x), differences(du, x, 1e-4))).max() < 1e-6
    assert abs(boundary(edge, u(edge), None, None)).max() < 1e-12


def test_train_solves_poisson_and_draws_it(tmp_path):
    command = "train", "poisson", "--optimizer", "lm", "--steps", 35, "--out", tmp_path
    outcome = minidl(*command)
    assert outcome.code == 0 and "relative test error" in outcome.out
    error = read(tmp_path / "result.json")["test_error"]
    assert error < 1e-3
    assert PROBLEMS["poisson"]().error(dl.load(tmp_path / "checkpoint.npz")) == pytest.approx(error)
    assert (tmp_path / "solution.png").read_bytes().startswith(b"\x89PNG")


def test_a_broken_run_ends_like_a_whole_one(tmp_path):
    runner = Runner()
    settings = presets.settings_for(runner, "poisson", "lm", None, {"steps": 5, "batch_size": 200})
    whole = runner.run(settings, None, lambda *_: None)
    broken = run_broken(runner, settings, tmp_path / "checkpoint.npz", {3})
    assert broken.curves["test_error"].value == whole.curves["test_error"].value

    tuned = runner.run(replace(settings, holdout=0.15), None, lambda *_: None)
    assert tuned.train_loss == whole.train_loss
    assert 0 < abs(np.log(tuned.test_error / whole.test_error)) < 0.1  # other points, the same function


def test_tune_and_compare(tmp_path):
    race = "poisson", "--optimizers", "adam,lm", "--steps", 2
    tuned = minidl("tune", *race, "--trials", 2, "--out", tmp_path / "tune")
    assert tuned.code == 0 and "relative validation error" in tuned.out
    outcome = minidl(
        "compare", *race, "--seeds", 1, "--preset", tmp_path / "tune", "--out", tmp_path / "race"
    )
    assert outcome.code == 0 and "relative test error" in outcome.out
    assert (tmp_path / "race/figures/poisson-solution.png").exists()


@pytest.mark.parametrize(
    ("option", "message"),
    [("--dtype=float32", "float64"), ("--loss=mse", "is an equation"), ("--preset=paper", "is an equation")],
)
def test_what_suits_no_equation_is_refused(option, message, tmp_path):
    outcome = minidl("train", "poisson", option, "--out", tmp_path / "out")
    assert outcome.code == 1 and message in outcome.error
    assert not (tmp_path / "out").exists()
