import math

import pytest

from minidl.bench.harness import tuning
from minidl.bench.harness.process import isolated
from minidl.bench.harness.suite import Options
from minidl.bench.harness.training import Outcome, Recipe, train, train_torch
from minidl.bench.suites import races
from minidl.tasks import data


def test_pytorch_follows_the_same_path_as_our_adam(torch):
    digits, recipe = data.load("digits"), Recipe("adam", batch=100, steps=40, knob=0.02)
    theirs = isolated(train_torch, {"threads": 1, "update": "fused"}, recipe, digits, 3)
    ours = train(recipe, digits, seed=3)
    assert ours.accuracy > 0.8
    assert theirs.loss == pytest.approx(ours.loss, rel=1e-3)


def test_a_run_stops_at_its_target():
    digits, recipe = data.load("digits"), Recipe("adam", batch=100, steps=60, knob=0.01)
    early, whole = train(recipe, digits, seed=0, target=0.5), train(recipe, digits, seed=0)
    assert early.accuracy >= 0.5 and early.loss > 1.2 * whole.loss


@pytest.mark.parametrize("needed", [700, 950, 1400])
def test_the_search_finds_the_best_knob_and_nearly_the_shortest_run(monkeypatch, needed):
    runs = []

    def fake_train(recipe, *_):
        runs.append(recipe)
        if recipe.knob == 9:
            return Outcome(0, math.nan, math.nan)
        miss = abs(recipe.knob - 2)
        return Outcome(0, miss, float(miss == 0 and recipe.steps >= needed))

    monkeypatch.setattr(tuning, "train", fake_train)
    best, _ = tuning.search(Recipe("adam", 64, 1000), (9, 1, 2, 3), None, target=0.9)
    assert best.knob == 2 and needed <= best.steps < 1.1 * needed
    assert len(runs) == 4 + tuning.LENGTH_TRIALS


def test_a_seed_that_never_reaches_the_target_takes_forever(monkeypatch):
    def fake_train(recipe, data, seed, target=None):
        return Outcome(recipe.steps, 0, float(recipe.steps >= [100, 120, 100, 150, 1000][seed]))

    monkeypatch.setattr(races, "train", fake_train)
    monkeypatch.setattr(races, "dataset", lambda *_: None)
    runs = races._race("numba", {}, Recipe("adam", 64, 100), "mnist", Options())
    assert runs == [(100, 0), (125, 1), (100, 0), (156, 2), (math.inf, 3)]


def test_both_optimizers_were_tuned_with_the_same_budget():
    assert len({(len(space.batches), len(space.knobs)) for space in tuning.SPACES.values()}) == 1
    for (task, optimizer), space in tuning.SPACES.items():
        recipes = races.tuned(task, optimizer)
        assert tuple(recipe.batch for recipe in recipes) == space.batches
        assert all(recipe.knob in space.knobs for recipe in recipes)
