"""`tasks.compare` and `tasks.tune` from Python."""

import csv
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import minidl as dl
from minidl import optim, tasks
from minidl.tasks import data
from minidl.tasks.experiments import presets, tuning
from minidl.tasks.experiments.runner import Runner
from tests.tasks.helpers import blobs

QUICK = {"steps": 8, "progress": False}


def make_model():
    return dl.Sequential([dl.Dense(5, 3)], backend="numpy")


def test_optimizers_are_tuned_and_then_see_the_same_weights_and_batches():
    seen = {}

    class Spy(optim.SGD):
        def step(self, objective, w):
            seen.setdefault(self, []).append((w.copy(), objective.y.tolist()))
            return super().step(objective, w)

    field = {"a": Spy, "b": partial(Spy, momentum=0.5)}
    race = tasks.compare(
        make_model, dl.CrossEntropy(), blobs(), field, seeds=2, trials=3, batch_size=16, **QUICK
    )
    a0, b0, a1, _ = list(seen.values())[-4:]
    assert (a0[0][0] == b0[0][0]).all() and [y for _, y in a0] == [y for _, y in b0]
    assert (a0[0][0] != a1[0][0]).all() and a0[0][1] != a1[0][1]
    assert race.results[0].settings.options == race.tuning.best("data", "a").settings.options
    assert {trial.settings.batch_size for trial in race.tuning.trials} == {16}
    assert "test accuracy" in str(race) and "data-sensitivity" in race._repr_html_()


def test_names_stay_text_everywhere(tmp_path):
    names = ["<script>alert(1)</script>", "=SUM(A1)", r"$\broken{$ [/bold]", "../Up", "../up"]
    field = dict(zip(names, ["sgd", optim.Adam(0.1), optim.SGD, lambda lr: optim.SGD(lr), "adam"]))
    dataset = data.from_arrays(*blobs(), name="<b>&$x^$")
    out = tmp_path / "out"
    race = tasks.compare(make_model, dl.CrossEntropy(), dataset, field, seeds=1, trials=0, out=out, **QUICK)
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "<script>" not in page and "<b>" not in page and "&lt;script&gt;alert(1)" in page
    assert all(name in str(race) for name in names)
    with (out / "curves.csv").open(encoding="utf-8") as file:
        assert {row["optimizer"] for row in csv.DictReader(file)} == {*names, "'=SUM(A1)"} - {"=SUM(A1)"}
    assert list(tmp_path.iterdir()) == [out] and len(list(out.rglob("result.json"))) == len(names)
    with pytest.raises(FileExistsError):
        race.save(out)


def test_tuning_never_looks_at_the_test_set():
    dataset = data.from_arrays(*blobs())
    poisoned = replace(dataset, x_test=np.full_like(dataset.x_test, np.nan))
    found = tasks.tune(make_model, dl.CrossEntropy(), poisoned, ["sgd", "lbfgs"], trials=6, **QUICK)
    for name in ("sgd", "lbfgs"):
        trials = found.trials_of("data", name)
        assert len(trials) == 6 and {trial.steps for trial in trials} == {8}
        assert found.best("data", name).test_accuracy == max(trial.test_accuracy for trial in trials)


def test_the_papers_ranges_stop_at_a_thousandth():
    runner = Runner(datasets={"d": data.from_arrays(*blobs(600))}, silent=True)
    setups = presets.settings_for_all(runner, ["d"], {"sgd": {}, "lbfgs": {}}, "defaults", {"steps": 1})
    trials = [trial.settings for trial in tuning.search(runner, setups, 5, paper=True).trials]
    assert all(1e-8 <= s.options["lr"] <= 1e-3 and s.options.get("max_trials", 1) <= 10 for s in trials)


def test_a_sample_covers_each_part_of_each_range():
    space = {"lr": (1e-4, 1.0), "n": (2, 50), "kind": ["a", "b"]}
    points = tuning.sample(space, 4, np.random.default_rng(0))
    assert sorted(np.floor(np.log10([p["lr"] for p in points]))) == [-4, -3, -2, -1]
    assert all(type(p["n"]) is int and 2 <= p["n"] <= 50 for p in points)
    assert sorted(p["kind"] for p in points) == ["a", "a", "b", "b"]


def test_a_schedule_ends_with_a_budget_in_seconds(monkeypatch):
    ticks, rates = iter(range(10**6)), []
    monkeypatch.setattr("time.perf_counter", lambda: next(ticks))

    class Spy(optim.SGD):
        def step(self, objective, w):
            record = super().step(objective, w)
            rates.append(record.step_size)
            return record

    tasks.tune(make_model, dl.CrossEntropy(), blobs(), {"spy": Spy}, trials=1, seconds=50, progress=False)
    np.testing.assert_allclose(rates, 0.01 * (1 - np.arange(50) / 50), atol=3e-4)


def test_the_tuned_preset_fits_todays_optimizers():
    recorded = presets.read_json(presets.TUNED)
    assert recorded["command"].startswith("minidl tune ")
    for task in ("digits", "mnist", "cifar10"):
        assert set(presets.DEFAULT_OPTIMIZERS) <= set(recorded["settings"][task])
        for name, chosen in recorded["settings"][task].items():
            optim.make(name, schedule=chosen["schedule"], **chosen["options"])


@pytest.mark.parametrize(
    "change, error",
    [
        ({"make_model": make_model()}, "must be a function"),
        ({"data": blobs()[0]}, "data must be"),
        ({"optimizers": {1: optim.SGD}}, "must be names"),
        ({"optimizers": {"x": 3}}, "not an optimizer"),
        ({"seeds": 0}, "seeds"),
    ],
)
def test_misuse_names_its_cause(change, error):
    arguments = {"make_model": make_model, "loss": dl.CrossEntropy(), "data": blobs(), "optimizers": ["sgd"]}
    with pytest.raises((TypeError, ValueError), match=error):
        tasks.compare(**arguments | change)


@pytest.mark.parametrize("shape", [(3,), (1, 8, 8)])
@pytest.mark.parametrize("optimizer", ["adam", "stochastic-lm", "bfgs", "gd"])
def test_more_data_never_get_fewer_steps(shape, optimizer):
    steps = []
    for n in (2, 7, 8, 255, 999, 1000, 1560, 1570, 3200, 3201, 6400, 6401, 33_333, 33_334, 64_001, 400_000):
        x, y = np.broadcast_to(0.0, (n, *shape)), np.broadcast_to(0.0, (n, 1))
        runner = Runner(datasets={"d": data.Dataset("d", x, y, x, y)})
        steps.append(presets.settings_for(runner, "d", optimizer, "defaults", {}, race=True).steps)
    assert steps == sorted(steps) and steps[0] >= 100


def test_a_loss_that_one_optimizer_cannot_use_is_refused_before_any_run():
    class Watched(optim.SGD):
        def step(self, objective, w):
            raise AssertionError("a run began")

    with pytest.raises(ValueError, match="no curvature"):
        tasks.compare(lambda: [dl.Dense(5, 3)], dl.Hinge(p=1), blobs(), [Watched, "lm"], trials=0)
