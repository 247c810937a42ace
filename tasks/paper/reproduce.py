"""`minidl reproduce`: the paper's experiments as Table 1 sets them, and again with tuned settings."""

import math
import timeit
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from minidl import MSE, Objective
from minidl.optim import LBFGS
from minidl.tasks.experiments import comparison, presets
from minidl.tasks.experiments.runner import Runner
from minidl.tasks.paper import claims, paper_report
from minidl.tasks.runs import display, environment, folders, ranks
from minidl.tasks.runs.results import Settings, read_json, write_json

LIMITS = (10, 100)
"""The most trials of L-BFGS's line search, in the runs that test whether that limit holds it back."""
LIMIT_STEPS = 50


@dataclass(frozen=True)
class Size:
    seeds: int
    share: float
    """The fraction of one epoch that a run with Table 1's settings takes."""
    seconds: float
    """The training time of each tuned optimizer on a data set."""
    cartpole_steps: int
    flappy_steps: int


FULL = Size(seeds=3, share=1.0, seconds=presets.RACE_SECONDS, cartpole_steps=20_000, flappy_steps=700)
QUICK = Size(seeds=1, share=0.1, seconds=1.0, cartpole_steps=4_000, flappy_steps=160)

# The figures need losses and Q-values, not returns, so few episodes go to evaluation.
AGENTS = {
    "cartpole": {"evaluation_episodes": 3, "fresh_episodes": 10},
    "flappy": {"evaluation_episodes": 1, "fresh_episodes": 2, "warmup": 100, "target_every": 50},
}


def reproduce(runner: Runner, size: Size, out: Path | None, resume: bool, backend: str, dtype: str) -> None:
    runner = replace(runner, factories={f"lbfgs-{limit}": LBFGS for limit in LIMITS})
    experiments = _experiments(runner, size, {"backend": backend, "dtype": dtype})
    runner.check([settings for setups in experiments.values() for settings in setups])
    described = {part: comparison.describe(setups) for part, setups in experiments.items()}
    with folders.hold(out, {"command": "reproduce", **asdict(size), **described}, resume) as folder:
        _run_and_judge(runner, experiments, size.seeds, folder)


def _run_and_judge(runner: Runner, experiments: dict[str, list[Settings]], seeds: int, out: Path) -> None:
    plan: dict[str, Settings] = {}
    for part, setups in experiments.items():
        plan |= comparison.seeded(setups, seeds, part)
    display.say(f"Reproducing the paper in {len(plan)} runs, into {out}")
    results = dict(zip(plan, runner.run_all(plan, out)))
    if not ranks.is_first():
        return
    parts = {
        part: [run for key, run in results.items() if key.startswith(f"{part}/")] for part in experiments
    }
    if not (out / "speedups.json").exists():
        lm = [s for s in experiments["paper"] if s.optimizer == "lm" and s.task in claims.DATA_SETS]
        write_json(out / "speedups.json", {s.task: parallel_speedup(runner, s) for s in lm})
    speedups = read_json(out / "speedups.json")

    verdicts, machine = claims.judge(parts, speedups), environment.describe()
    judged = [{**asdict(v), "verdicts": {part: v.on(part) for part in v.findings}} for v in verdicts]
    comparison.write_results(out, parts, environment=machine, claims=judged, speedups=speedups)
    paper_report.verdict_table(parts, verdicts).show()
    display.say(f"\nReport: {paper_report.report(parts, verdicts, speedups, machine).save(out)}")


def _experiments(runner: Runner, size: Size, common: dict[str, Any]) -> dict[str, list[Settings]]:
    """The settings of the runs in each part of the experiment."""
    experiments: dict[str, list[Settings]] = {"paper": [], "tuned": [], "limit": []}
    given: dict[str, Any]
    for task in claims.DATA_SETS:
        data = runner.dataset(task)
        assert data
        samples = size.share * len(data.x_train)
        for name in presets.PAPER_OPTIMIZERS:
            steps = math.ceil(samples / presets.table_1(task, name, is_game=False)["batch_size"])
            given = common | {"steps": steps, "evaluations": 10}
            experiments["paper"].append(presets.settings_for(runner, task, name, "paper", given))
        for name in presets.DEFAULT_OPTIMIZERS:
            given = common | {"seconds": size.seconds, "evaluations": 8}
            experiments["tuned"].append(presets.settings_for(runner, task, name, "tuned", given))
        batch_size = presets.table_1(task, "lbfgs", is_game=False)["batch_size"]
        given = common | {"batch_size": batch_size, "steps": LIMIT_STEPS, "evaluations": 1}
        for limit in LIMITS:
            experiments["limit"].append(Settings(task, f"lbfgs-{limit}", {"max_trials": limit}, **given))
    for task, steps in zip(claims.GAMES, (size.cartpole_steps, size.flappy_steps)):
        given = common | {"steps": steps, "agent": AGENTS[task], "evaluations": 2}
        for part, names in (("paper", presets.PAPER_OPTIMIZERS), ("tuned", presets.DEFAULT_OPTIMIZERS)):
            experiments[part] += [presets.settings_for(runner, task, name, part, given) for name in names]
    return experiments


def parallel_speedup(runner: Runner, settings: Settings, samples: int = 64) -> float:
    """How many times longer an exact LM step would take if each sample's Jacobian were computed alone."""
    data, model = runner.datasets[settings.task], runner.model(settings)
    assert model
    batch, w = Objective(model, MSE(), data.x_train[:samples], data.y_train[:samples]), model.params
    singles = [batch.batch(slice(n, n + 1)) for n in range(len(batch))]

    def seconds(work: Callable[[], object]) -> float:
        def run() -> None:
            work()
            model.backend.synchronize()

        return min(timeit.repeat(run, number=1, repeat=4))  # The first may compile.

    with model.backend.training():
        together = seconds(lambda: batch.gauss_newton(w, solver="sample").J)
        alone = seconds(lambda: [single.gauss_newton(w, solver="sample").J for single in singles])
        step = seconds(lambda: batch.value(w + batch.gauss_newton(w, solver="sample").solve(0.01)))
    return (step - together + alone) / step
