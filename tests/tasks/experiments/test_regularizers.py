"""Weight decay, clipping, warm-up, early stopping and sharpness, as the commands offer them."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import minidl as dl
from minidl import optim, tasks
from minidl.tasks import data
from minidl.tasks.experiments import presets
from tests.tasks.helpers import blobs, minidl, read
from tests.tasks.runs.test_resume import run_broken, small_runner

RNG = np.random.default_rng(0)
X = RNG.normal(size=(260, 5))
NOISY = 1000 + 50 * (0.3 * X[:, 0] + RNG.normal(size=260))
LM = ("--optimizer", "lm", "--backend", "numpy", "--batch-size", "full", "--steps", 30)


@pytest.fixture(autouse=True)
def noisy_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("noisy.npz", x_train=X[:60], y_train=NOISY[:60], x_test=X[60:], y_test=NOISY[60:])


def train(file, out, *options):
    outcome = minidl("train", file, *LM, "--out", out, *options)
    assert outcome.code == 0, outcome.error
    return read(Path(out, "result.json")), dl.load(f"{out}/checkpoint.npz", "numpy")


def test_a_users_file_does_not_end_overfitted_and_the_test_set_has_no_say():
    unguarded = train("noisy.npz", "a", "--validation", 0)[0]["curves"]["test_loss"]["value"]
    result, model = train("noisy.npz", "b")
    assert unguarded[-1] > 1.3 * unguarded[0] and result["test_loss"] < 1.05 * unguarded[0]
    np.savez("other.npz", x_train=X[:60], y_train=NOISY[:60], x_test=X[:60], y_test=NOISY[:60])
    assert (train("other.npz", "c")[1].params == model.params).all()


def test_a_gain_that_could_be_chance_is_not_kept():
    rng = np.random.default_rng(2)
    np.savez("noise.npz", x_train=rng.normal(size=(60, 5)), y_train=rng.normal(size=60))
    result, _ = train("noise.npz", "a")
    assert result["test_loss"] == result["curves"]["test_loss"]["value"][0]


def test_an_early_stop_is_a_success():
    result, _ = train("noisy.npz", "a", "--patience", 3)
    assert result["status"] == "stopped" and result["steps"] < 30


def test_regression_is_scored_in_the_users_units():
    result, model = train("noisy.npz", "a", "--validation", 0)
    squared_error = np.mean((model(X[60:])[:, 0] - NOISY[60:]) ** 2)
    assert result["test_rmse"] == pytest.approx(squared_error**0.5, rel=1e-4)
    assert result["test_r2"] == pytest.approx(1 - squared_error / NOISY[60:].var(), rel=1e-4)


def test_a_plan_from_before_these_settings_still_matches():
    train("noisy.npz", "a", "--validation", 0)
    new = ("source", "weight_decay", "clip", "warmup", "validation", "patience", "sharpness")
    plan = Path("a/plan.json")
    plan.write_text(json.dumps({name: value for name, value in read(plan).items() if name not in new}))
    train("noisy.npz", "a", "--resume", "--weight-decay", 0)
    assert "clip was None" in minidl("train", "noisy.npz", *LM, "--out", "a", "--resume", "--clip", 1).error


@pytest.mark.parametrize("setting", [{"weight_decay": 0.5}, {"clip": 0.1}, {"warmup": 4}])
def test_a_run_trains_as_fit_does(setting):
    points, model = data.from_arrays(*blobs()), dl.Sequential([dl.Dense(5, 3)], backend="numpy")
    given = {"steps": 6, "batch_size": 16} | setting
    optimizers = {"sgd": optim.SGD(0.1)}
    race = tasks.compare(lambda: model, dl.CrossEntropy(), points, optimizers, seeds=1, trials=0, **given)
    dl.fit(model, dl.CrossEntropy(), optim.SGD(0.1), points.x_train, points.y_train, **given)
    loss, _ = dl.Objective(model, dl.CrossEntropy(), points.x_test, points.y_test).evaluate(model.params)
    assert race.results[0].test_loss == loss


@pytest.mark.parametrize("name", ["adam", "lbfgs"])
def test_they_all_survive_a_resume(tmp_path, name):
    runner = small_runner("numpy")
    noise = data.from_arrays(X[:80], np.arange(80) % 3)
    runner.datasets["noise"] = noise
    given = {"steps": 400, "weight_decay": 0.01, "clip": 0.5, "warmup": 5, "patience": 4, "evaluations": 2}
    given |= {"options": {"lr": 0.1}, "sharpness": True}
    settings = presets.settings_for(runner, "noise", name, "defaults", given)
    whole = run_broken(runner, settings, tmp_path / "whole.npz", ())
    pieces = run_broken(runner, settings, tmp_path / "pieces.npz", (3, 10, whole.steps - 1))
    assert whole.status == pieces.status == "stopped" and whole.steps == pieces.steps
    assert whole.curves["sharpness"].value == pieces.curves["sharpness"].value
    assert (dl.load("whole.npz", "numpy").params == dl.load("pieces.npz", "numpy").params).all()


def test_the_sharpness_of_a_linear_model_is_known_and_costs_the_optimizer_nothing():
    points = data.from_arrays(X, NOISY)
    model = dl.Sequential([dl.Dense(5, 1)], backend="numpy")
    race = tasks.compare(lambda: model, dl.MSE(), points, "sgd", seeds=1, trials=0, steps=3, sharpness=True)
    hessian = dl.Objective(model, dl.MSE(), points.x_train, points.y_train).hessian(model.params)
    (result,) = race.results
    assert result.curves["sharpness"].value == pytest.approx([np.linalg.eigvalsh(hessian)[-1]] * 4, rel=1e-3)
    assert result.counts["products"] == 0 and result.counts["gradients"] == 3


def test_display_names_go_from_tuning_to_the_papers_table():
    Path("opts.py").write_text("from minidl.optim import Adam as Lion")
    common = (
        "noisy.npz",
        "--optimizers",
        "50%_Lion=opts.py:Lion,Adam=adam",
        "--steps",
        4,
        "--backend",
        "numpy",
    )
    tuned = minidl("tune", *common, "--trials", 1, "--set", "Adam.lr=0.002", "--clip", 2, "--out", "t")
    assert "50%_Lion=opts.py:Lion" in tuned.out and "--clip 2.0" in tuned.out
    assert minidl("compare", *common, "--seeds", 2, "--preset", "t", "--sharpness", "--out", "c").code == 0
    plan = read(Path("c/plan.json"))
    assert plan["Adam on noisy.npz"]["options"] == {"lr": 0.002} and "the checksum of opts.py" in plan
    table = Path("c/results.tex").read_text(encoding="utf-8")
    assert r"{50\%\_Lion} & " in table and "range & RMSE & R$^2$" in table
    with open("c/curves.csv", encoding="utf-8") as file:
        assert ("50%_Lion", "sharpness") in {(row["optimizer"], row["curve"]) for row in csv.DictReader(file)}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train noisy.npz --clip 0", "clip must be positive"),
        ("train noisy.npz --weight-decay -1", "weight decay must be positive"),
        ("train noisy.npz --validation 1", "below 1"),
        ("train noisy.npz --validation 0 --patience 2", "needs a validation split"),
        ("train poisson --patience 2", "takes no --patience"),
        ("compare noisy.npz --optimizers a=adam,a=sgd", "two optimizers are called a"),
        ("train noisy.npz --optimizer =adam", "NAME=OPTIMIZER"),
        ("train table.CSV", "estimators.MLPRegressor"),
    ],
)
def test_misuse_is_named_before_anything_is_written(command, cause):
    assert cause in minidl(*command.split()).error and not Path("runs").exists()
