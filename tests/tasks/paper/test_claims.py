"""Verdicts follow the runs: each claim can come out either way."""

from dataclasses import replace

import numpy as np
import pytest

from minidl.tasks import data
from minidl.tasks.experiments.runner import Runner
from minidl.tasks.paper import claims, paper_report
from minidl.tasks.paper import reproduce as paper
from minidl.tasks.runs.results import Curve, RunResult, Settings
from tests.tasks.helpers import read

PARAMETERS = {"cartpole": 1, "cifar10": 2, "mnist": 3, "flappy": 4}


def run(task, name, seed, loss, seconds=1.0, q=1.0, gradients=10):
    values = {"train_loss": loss, "train_accuracy": 1 - loss / 10, "q_value": q}
    curves = {curve: Curve([1], [1.0], [value]) for curve, value in values.items()}
    result = RunResult(Settings(task, name, seed=seed), "finished", steps=5, curves=curves)
    result.seconds_per_step, result.parameters = seconds, PARAMETERS[task]
    result.counts = {"values": 0, "gradients": gradients}
    return result


def as_the_paper_says(task, seed):
    q = (1, 1, 1, 1) if task == "cartpole" else (2, 2, 1, 3)
    losses, times = (2, 2.1, 3, 1), (1, 1, 2, 10 * PARAMETERS[task])
    return [
        run(task, *row[:1], seed, *row[1:]) for row in zip(("sgd", "cg", "lbfgs", "lm"), losses, times, q)
    ]


def the_opposite(task, seed):
    losses, times, q = (2, 3, 1, 4), (5, 5, 5, 1 / PARAMETERS[task]), (2, 2, 3, 1)
    return [
        run(task, *row[:1], seed, *row[1:]) for row in zip(("sgd", "cg", "lbfgs", "lm"), losses, times, q)
    ]


def verdicts(runs_of, limited_loss=2.0, speedup=2.0, gradients=20):
    runs = [run for task in PARAMETERS for seed in (0, 1) for run in runs_of(task, seed)]
    limit = [
        run(task, name, 0, loss, gradients=gradients)
        for task in claims.DATA_SETS
        for name, loss in (("lbfgs-10", limited_loss), ("lbfgs-100", 1.0))
    ]
    judged = claims.judge({"paper": runs, "tuned": runs, "limit": limit}, {"mnist": speedup})
    return {verdict.claim.split(".")[0]: verdict.on("paper") for verdict in judged}


def test_runs_that_agree_with_the_paper():
    found = verdicts(as_the_paper_says)
    assert (found.pop("6"), found.pop("7b")) == ("does not hold", "unclear")  # This LM did use mini-batches.
    assert set(found.values()) == {"holds"}


def test_runs_that_contradict_it():
    found = verdicts(the_opposite, limited_loss=1.0, speedup=1.1, gradients=11)
    assert found.pop("6") == "holds" and set(found.values()) == {"does not hold"}


def test_seeds_that_disagree_and_one_task_that_does_leave_it_unclear():
    by_seed = verdicts(lambda task, seed: (the_opposite if seed else as_the_paper_says)(task, seed))
    by_task = verdicts(
        lambda task, seed: (the_opposite if task == "mnist" else as_the_paper_says)(task, seed)
    )
    assert by_seed["3"] == by_seed["5b"] == by_task["3"] == "unclear"


def test_lm_on_squared_error_is_not_judged_by_its_cross_entropy_and_loses_if_it_diverges():
    def runs_of(task, seed, status="finished"):
        *others, lm = as_the_paper_says(task, seed)
        lm.settings, lm.status = replace(lm.settings, loss="mse"), status
        lm.curves["train_loss"].value = [9.0]
        return [*others, lm]

    assert verdicts(runs_of)["3"] == "holds"
    assert verdicts(lambda task, seed: runs_of(task, seed, "diverged"))["3"] == "does not hold"
    assert verdicts(lambda task, seed: runs_of(task, seed, "stalled"))["3"] == "holds"
    note = paper_report.verdict_table(
        {"tuned": runs_of("mnist", 0, "stalled") + runs_of("mnist", 1)}, []
    ).note
    assert note == "lm on mnist (tuned): stalled 1/2."


def test_reproduce_from_end_to_end_on_a_few_samples(tmp_path, monkeypatch):
    pytest.importorskip("gymnasium")
    rng = np.random.default_rng(0)
    shapes = {"mnist": (1, 28, 28), "cifar10": (3, 32, 32)}
    sets = {name: data.from_arrays(rng.random((20, *s)), np.arange(20) % 10) for name, s in shapes.items()}
    monkeypatch.setattr(paper, "LIMIT_STEPS", 2)
    for agent in paper.AGENTS.values():
        monkeypatch.setitem(agent, "warmup", 10)
    size = paper.Size(seeds=1, share=1.0, seconds=1e-3, cartpole_steps=20, flappy_steps=12)
    paper.reproduce(Runner(datasets=sets), size, tmp_path, False, "numba", "float32")

    saved = read(tmp_path / "results.json")
    assert len(saved["runs"]) == 4 * 4 + 4 * 6 + 4 and len(saved["claims"]) == 11
    assert len(list(tmp_path.glob("figures/figure-[1-4]-*.pdf"))) == 4
    table_1 = {(s["task"], s["optimizer"]): s for r in saved["runs"][:16] for s in [r["settings"]]}
    assert table_1["cifar10", "sgd"]["options"] == {"lr": 1e-3} and table_1["mnist", "cg"]["batch_size"] == 64
    assert table_1["flappy", "lbfgs"]["options"].items() >= {"lr": 1e-6, "iterations": 20}.items()
