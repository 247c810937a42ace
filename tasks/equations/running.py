"""One run on a built-in equation, and its default settings."""

from typing import Any

from minidl import Equations, Sequential
from minidl.interfaces import Stepper
from minidl.optim.base import SearchSpace
from minidl.tasks.equations.problems import PDE
from minidl.tasks.runs import optimizers, supervised
from minidl.tasks.runs.checkpoint import Checkpoint
from minidl.tasks.runs.results import Progress, RunResult, Settings

LM_STEPS = 600
SPACES: dict[str, SearchSpace] = {
    "lm": {"damping": (1e-4, 1e2), "rule": ["gain-ratio", "paper"], "scaling": ["identity", "diagonal"]}
}
"""For `minidl tune`, where the usual ranges are those of mini-batch settings."""


def defaults(problem: PDE, name: str, factory: optimizers.Factory, race: bool) -> dict[str, Any]:
    """Fields of Settings. The budget is in seconds, since steps differ in cost by a factor of thousands."""
    fields = {"batch_size": None, "evaluations": 30, "seconds": problem.seconds}
    if name == "lm":
        budget: dict[str, Any] = {} if race else {"seconds": None, "steps": LM_STEPS}
        return fields | budget | {"options": {"geodesic": True}}
    if lr := optimizers.first_lr(factory):
        schedule = "linear" if optimizers.takes_a_schedule(factory) else None
        return fields | {"options": {"lr": 0.01 if name in ("adam", "adamw") else lr}, "schedule": schedule}
    return fields


def objective(problem: PDE, settings: Settings, model: Sequential) -> Equations:
    if settings.loss or settings.agent:
        raise ValueError(f"{settings.task} is an equation, so it takes neither a loss nor agent settings")
    equations, shape = Equations(model, problem.parts), model(problem.parts[0][0][:1]).shape
    if shape[1] != problem.widths[-1]:
        raise ValueError(f"{settings.task} needs a model with {problem.widths[-1]} output, not {shape[1]}")
    return equations


def run(
    problem: PDE,
    settings: Settings,
    optimizer: Stepper,
    model: Sequential,
    checkpoint: Checkpoint | None,
    progress: Progress,
) -> RunResult:
    equations = objective(problem, settings, model)

    def evaluate() -> dict[str, float | None]:
        error = problem.error(model, validation=bool(settings.holdout))
        return {"train_loss": equations.evaluate(model.params)[0], "test_error": error}

    return supervised.train(settings, optimizer, equations, evaluate, lambda: model, checkpoint, progress)
