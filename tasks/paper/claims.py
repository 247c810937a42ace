"""The paper's claims, each with the rule that turns runs into a verdict.

A rule gives +1 (for the claim), −1 (against) or 0 (too close to call) for each seed of a task. The task's
verdict is that of all its seeds if they agree, and unclear otherwise. A claim holds if it holds on every
task, does not hold if it fails on half of them or more, and is unclear in between.
"""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

from minidl.tasks.experiments.presets import PAPER_OPTIMIZERS
from minidl.tasks.reports import summary
from minidl.tasks.runs.results import RunResult

SeedRuns: TypeAlias = Mapping[str, RunResult]
"""The runs of one task from one seed, by optimizer."""

Findings: TypeAlias = dict[str, int]
"""+1, −1 or 0 for each task."""

WORDS = {1: "holds", -1: "does not hold", 0: "unclear"}
DATA_SETS, GAMES = ("mnist", "cifar10"), ("cartpole", "flappy")

MARGIN = 0.01  # Two numbers that differ by less than this fraction of the larger are a tie.
SIMILAR = 0.10  # the largest relative difference between similar numbers
MUCH_SLOWER = 2.0
USEFUL_SPEEDUP = 1.2


@dataclass(frozen=True)
class Verdict:
    claim: str
    rule: str
    findings: dict[str, Findings]
    """For each part of the experiment that was judged: "paper" or "tuned"."""

    def on(self, part: str) -> str:
        found = list(self.findings[part].values())
        return WORDS[1 if set(found) == {1} else -1 if 2 * found.count(-1) >= len(found) else 0]


def judge(parts: Mapping[str, Sequence[RunResult]], speedups: Mapping[str, float]) -> list[Verdict]:
    """`parts` holds the "paper", "tuned" and "limit" runs; `speedups` is from `parallel_speedup`."""

    def on_both(
        rule: Callable[[SeedRuns], int], tasks: Sequence[str] = DATA_SETS + GAMES
    ) -> dict[str, Findings]:
        return {part: _by_task(rule, parts[part], tasks) for part in ("paper", "tuned")}

    return [
        Verdict(
            "1a. L-BFGS ends at the highest training loss",
            "Its final loss is above those of SGD, CG and LM.",
            on_both(lambda runs: min(_lower_loss(runs[o], runs["lbfgs"]) for o in ("sgd", "cg", "lm"))),
        ),
        Verdict(
            "1b. That is because its line search was cut short",
            "On 50 batches of Table 1's size, a Wolfe search limited to 100 trials ends lower than one "
            "limited to 10.",
            {"paper": _by_task(_limit_matters, parts["limit"], DATA_SETS)},
        ),
        Verdict("2. CG behaves like SGD", "Their final losses are within 10%.", on_both(_cg_is_like_sgd)),
        Verdict(
            "3. LM reaches the lowest training loss",
            "Its final loss is below those of SGD, CG and L-BFGS.",
            on_both(lambda runs: min(_lower_loss(runs["lm"], runs[o]) for o in ("sgd", "cg", "lbfgs"))),
        ),
        Verdict(
            "4a. LM takes by far the longest per iteration",
            "Its iteration takes at least twice as long as that of SGD, CG or L-BFGS.",
            on_both(_lm_is_slowest),
        ),
        Verdict(
            "4b. LM takes longer the more parameters there are",
            "Its time per iteration rises from each network to the next larger one.",
            {part: {"all tasks": _lm_grows(parts[part])} for part in ("paper", "tuned")},
        ),
        Verdict(
            "5a. The optimizer does not affect CartPole's Q-values",
            "The final Q-values of all four optimizers are within 10%.",
            on_both(lambda runs: _similar(final(runs[o], "q_value") for o in PAPER_OPTIMIZERS), ["cartpole"]),
        ),
        Verdict(
            "5b. In Flappy Bird's Q-values LM leads CG and SGD, which lead L-BFGS",
            "The final Q-values come in that order.",
            on_both(_flappy_order, ["flappy"]),
        ),
        Verdict(
            "6. LM cannot use mini-batches",
            "On mini-batches, neither LM nor, where it ran, StochasticLM comes within 10% of SGD's training "
            "accuracy.",
            on_both(_lm_fails_to_learn, DATA_SETS),
        ),
        Verdict(
            "7a. Parallel per-sample gradients would speed up LM",
            "An LM step is at least 1.2 times as fast when its samples' Jacobians are computed together, "
            "across vector lanes and threads, as when they are computed one after another.",
            {"paper": {task: 1 if ratio >= USEFUL_SPEEDUP else -1 for task, ratio in speedups.items()}},
        ),
        Verdict(
            "7b. A parallel line search would speed up L-BFGS",
            "At best, all of a search's trials cost as much as one. If even that would not make a step 1.2 "
            "times as fast, the claim fails; otherwise it is unclear, since this is only a bound.",
            {"paper": _by_task(_search_could_gain, parts["limit"], DATA_SETS)},
        ),
    ]


def final(run: RunResult, curve: str) -> float:
    """Where a curve ends. A game's curves are noisy, so there it is the mean of their last fifth."""
    if not _measured(run):
        return math.nan
    values = run.curves[curve].value
    return statistics.fmean(values[-max(len(values) // 5, 1) :]) if run.env_steps else values[-1]


def iteration_seconds(run: RunResult) -> float:
    """One step of L-BFGS may hold several iterations on the same batch."""
    return (run.seconds_per_step or math.nan) / int(run.settings.options.get("iterations", 1))


def _measured(run: RunResult) -> bool:
    """A run that stalled is judged by the point where it stopped. One that diverged has no such point."""
    return run.ok or run.status == "stalled"


def _by_task(rule: Callable[[SeedRuns], int], results: Sequence[RunResult], tasks: Sequence[str]) -> Findings:
    def votes(task: str) -> Iterator[int]:
        for runs in summary.group(summary.group(results, "task")[task], "seed").values():
            yield rule({run.settings.optimizer: run for run in runs})

    return {task: _unanimous(votes(task)) for task in tasks}


def _unanimous(votes: Iterable[int]) -> int:
    distinct = set(votes)
    return distinct.pop() if len(distinct) == 1 else 0


def _below(a: float, b: float) -> int:
    return 0 if math.isclose(a, b, rel_tol=MARGIN) or math.isnan(a - b) else 1 if a < b else -1


def _similar(values: Iterable[float]) -> int:
    known = list(values)
    return 1 if all(math.isclose(a, b, rel_tol=SIMILAR) for a in known for b in known) else -1


def _lower_loss(a: RunResult, b: RunResult) -> int:
    """A run that diverged loses. Runs that minimized different losses are compared on training error."""
    if not (_measured(a) and _measured(b)):
        return _measured(a) - _measured(b)
    if a.settings.loss != b.settings.loss:
        return _below(1 - final(a, "train_accuracy"), 1 - final(b, "train_accuracy"))
    return _below(final(a, "train_loss"), final(b, "train_loss"))


def _limit_matters(runs: SeedRuns) -> int:
    return 1 if _lower_loss(runs["lbfgs-100"], runs["lbfgs-10"]) == 1 else -1


def _cg_is_like_sgd(runs: SeedRuns) -> int:
    return _similar(final(runs[name], "train_loss") for name in ("cg", "sgd"))


def _lm_is_slowest(runs: SeedRuns) -> int:
    next_slowest = max(iteration_seconds(runs[name]) for name in ("sgd", "cg", "lbfgs"))
    return -_below(iteration_seconds(runs["lm"]), MUCH_SLOWER * next_slowest)


def _lm_fails_to_learn(runs: SeedRuns) -> int:
    accuracy = {name: final(run, "train_accuracy") if _measured(run) else 0.0 for name, run in runs.items()}
    return _below(max(accuracy["lm"], accuracy.get("stochastic-lm", 0.0)), (1 - SIMILAR) * accuracy["sgd"])


def _lm_grows(results: Sequence[RunResult]) -> int:
    lm = sorted(summary.group(results, "optimizer")["lm"], key=lambda run: run.parameters)
    times = [[iteration_seconds(run) for run in runs] for runs in summary.group(lm, "seed").values()]
    return _unanimous(min(_below(a, b) for a, b in pairwise(seed)) for seed in times)


def _flappy_order(runs: SeedRuns) -> int:
    q = {name: final(runs[name], "q_value") for name in PAPER_OPTIMIZERS}
    return min(min(_below(q["lbfgs"], q[name]), _below(q[name], q["lm"])) for name in ("sgd", "cg"))


def _search_could_gain(runs: SeedRuns) -> int:
    """With a parallel search a step would cost two evaluations: one for the direction, one for all trials."""
    run = runs["lbfgs-10"]
    evaluations = (run.counts["values"] + run.counts["gradients"]) / run.steps
    return 0 if evaluations / 2 >= USEFUL_SPEEDUP else -1
