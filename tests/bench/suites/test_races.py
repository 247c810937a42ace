import math
from dataclasses import replace

import pytest

from minidl import optim
from minidl.bench.harness import training
from minidl.bench.harness.process import isolated
from minidl.bench.harness.suite import Options
from minidl.bench.peers import torch_training
from minidl.bench.suites import accuracy, races
from minidl.tasks.runs.results import Curve, RunResult, Settings


def invented(settings, reached):
    """A run that takes a second per step, and ends at an accuracy of 1 or 0."""
    curves = {"test_accuracy": Curve([settings.steps], [settings.steps], [float(reached)])}
    return RunResult(settings, "finished", steps=settings.steps, test_accuracy=float(reached), curves=curves)


def test_adams_rate_warms_up_and_then_falls_linearly():
    ours, expected = training.RiseAndFall(0.5, unit="step"), optim.Warmup(optim.Linear(0.5), 14)
    assert [ours.at(n, 45, 7) for n in range(45)] == pytest.approx([expected.at(n, 45, 7) for n in range(45)])


def test_pytorch_follows_the_same_path_as_our_adam_and_stops_at_the_target(torch):
    settings = Settings("digits", "adam", {"peak": 0.02}, batch_size=100, steps=40, seed=3, evaluations=5)
    ours = training.train(training.runner_for("digits", Options()), settings)
    curve = ours.curves["test_accuracy"]
    target = (curve.value[-3] + curve.value[-2]) / 2
    rates, choices = training.RiseAndFall(0.02, unit="step"), {"threads": 1, "update": "fused"}
    theirs = isolated(torch_training.train, settings, rates, choices, Options(), target)
    assert target > 0.8 and theirs.curves["test_accuracy"].step == curve.step[1:-1]
    assert theirs.test_loss == pytest.approx(ours.curves["test_loss"].value[-2], rel=1e-3)


@pytest.mark.parametrize("needed", [700, 950, 1400])
def test_tuning_finds_nearly_the_shortest_run(needed):
    def run(settings):
        return invented(settings, settings.steps >= needed)

    best = races.shortest(run, run(Settings("mnist", "adam", steps=1000)), target=0.9)
    assert needed <= best.steps < 1.1 * needed


def test_both_optimizers_get_as_many_tuning_runs_and_none_sees_the_test_set(monkeypatch):
    runs = []

    def run(self, settings, *_):
        runs.append(settings)
        return invented(settings, True)

    monkeypatch.setattr(training.Runner, "run", run)
    monkeypatch.setattr(
        races, "SPACES", {("digits", o): races.SPACES["mnist", o] for o in races.HYPERPARAMETER}
    )
    monkeypatch.setitem(races.TARGETS, "digits", 0.9)
    assert len(races.tuning(Options()).rows) == 8
    assert [sum(s.optimizer == name for s in runs) for name in races.HYPERPARAMETER] == [32, 32]
    assert {(s.holdout, s.seed in training.SEEDS) for s in runs} == {(0.1, False)}


def test_a_seed_that_never_reaches_the_target_takes_forever(monkeypatch):
    needed = [100, 120, 100, 150, 1000]
    monkeypatch.setattr(races, "train", lambda _, s: invented(s, s.steps >= needed[s.seed]))
    monkeypatch.setattr(races, "runner_for", lambda *_: None)
    runs = races._race("numba", Settings("mnist", "adam", steps=100), {}, Options())
    assert runs == [(100, 0), (125, 1), (100, 0), (156, 2), (math.inf, 3)]


def test_the_recorded_settings_lie_in_the_ranges_that_are_searched():
    for (task, optimizer), (batches, (low, high), _) in races.SPACES.items():
        recorded = races.tuned(task, optimizer)
        assert tuple(settings.batch_size for settings in recorded) == batches
        assert all(low <= value <= high for settings in recorded for value in settings.options.values())


@pytest.mark.parametrize(("start", "space"), accuracy.SINC)
def test_the_sinc_suite_tunes_and_trains(start, space, monkeypatch):
    monkeypatch.setattr(accuracy, "SINC_TRIALS", 3)
    row = accuracy._tuned_runs(replace(start, seconds=0.01), space, Options())
    assert row["median s"] >= 0.01 and row["median test loss"] < 2
