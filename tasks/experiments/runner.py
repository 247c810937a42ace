"""From settings to results: find what their names mean, and work through a list of runs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from minidl import MSE, CrossEntropy, Hinge, Layer, Loss, Objective, Sequential
from minidl.interfaces import Stepper
from minidl.tasks import data, networks
from minidl.tasks.runs import fingerprints, folders, optimizers, plugins, ranks, supervised
from minidl.tasks.runs.checkpoint import Checkpoint
from minidl.tasks.runs.display import Bars
from minidl.tasks.runs.results import Progress, RunResult, Settings, read_json

LOSSES: dict[str, Loss] = {"cross-entropy": CrossEntropy(), "mse": MSE(), "hinge": Hinge()}


@dataclass
class Runner:
    """Settings hold names only. A name means what it does on the command line, unless it is given here."""

    data_dir: Path | None = None
    datasets: dict[str, data.Dataset] = field(default_factory=dict)
    factories: Mapping[str, optimizers.Factory] = field(default_factory=dict)
    make_model: Callable[[int], Sequential] | None = None
    """From a seed."""
    loss: Loss | None = None
    silent: bool = False

    def dataset(self, task: str) -> data.Dataset | None:
        """The task's data, loaded once, or None if it is a game."""
        if task not in self.datasets and (task in data.NAMES or task.lower().endswith(".npz")):
            self.datasets[task] = data.load(task, self.data_dir)
        return self.datasets.get(task)

    def factory(self, name: str) -> optimizers.Factory:
        return self.factories.get(name) or optimizers.find(name)

    def optimizer(self, settings: Settings) -> Stepper:
        name = settings.optimizer
        return optimizers.build(
            self.factory(name), name, **{"schedule": settings.schedule, **settings.options}
        )

    def model(self, settings: Settings) -> Sequential | None:
        """The model with this seed's initial weights, or None for a game's own."""
        if self.make_model:
            return self.make_model(settings.seed)
        layers = self._layers(settings)
        return None if layers is None else Sequential(layers, settings.seed, settings.dtype, settings.backend)

    def check(self, plan: Sequence[Settings]) -> None:
        """Raise now whatever would stop one of these runs at its start."""
        for settings in plan:
            self.optimizer(settings)
        for settings in {settings.task: settings for settings in plan}.values():
            model, dataset = self.model(settings), self.dataset(settings.task)
            if model and dataset:
                labels_at_both_ends = [0, int(dataset.y_train.argmax()) if dataset.classes else 0]
                x, y = dataset.x_train[labels_at_both_ends], dataset.y_train[labels_at_both_ends]
                Objective(model, self._losses(settings, dataset)[1], x, y)

    def run(self, settings: Settings, checkpoint: Checkpoint | None, progress: Progress) -> RunResult:
        optimizer, model = self.optimizer(settings), self.model(settings)
        dataset = self.dataset(settings.task)
        if dataset is None or model is None:
            from minidl.tasks import rl

            return rl.run(settings, optimizer, model, checkpoint, progress)
        if settings.holdout:
            dataset = self._holdout(settings.task, settings.holdout)
        losses = self._losses(settings, dataset)
        return supervised.run(settings, optimizer, model, dataset, *losses, checkpoint, progress)

    def run_all(self, plan: Mapping[str, Settings], out: Path | None) -> list[RunResult]:
        """Each run, in the folder under `out` that its key names. Those that finished there are read back."""
        with Bars(len(plan), self.silent) as bars:

            def run_one(key: str) -> RunResult:
                settings, folder = plan[key], out and out / key
                if folder and (folder / "result.json").exists():
                    return bars.skip(RunResult.from_json(read_json(folder / "result.json")))
                return bars.finish(self._survive(settings, folder, bars.start(settings)))

            return ranks.map(run_one, plan)

    def _survive(self, settings: Settings, folder: Path | None, progress: Progress) -> RunResult:
        """One run among many: its trouble must not end the others."""
        checkpoint = None
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            checkpoint = None if settings.holdout else Checkpoint(folder / "checkpoint.npz")
        try:
            result = self.run(settings, checkpoint, progress)
        except MemoryError as error:
            result = RunResult(settings, "failed", str(error))
        except (ArithmeticError, np.linalg.LinAlgError) as error:
            result = RunResult(settings, "diverged", f"{type(error).__name__}: {error}")
        if folder:
            result.save(folder / "result.json")
        if checkpoint:
            checkpoint.keep_model_only()
        return result

    def _layers(self, settings: Settings) -> list[Layer] | None:
        if settings.model:
            return (plugins.layers if "." in settings.model else networks.layers)(settings.model)
        dataset = self.dataset(settings.task)
        if dataset is None:
            return None
        if settings.task in data.NAMES:
            return networks.layers(settings.task)
        return networks.default_layers(dataset.input_shape, dataset.outputs)

    def _losses(self, settings: Settings, dataset: data.Dataset) -> tuple[Loss, Loss]:
        """The task's own loss, and the one to descend."""
        own = self.loss or (CrossEntropy() if dataset.classes else MSE())
        if settings.loss not in (None, *LOSSES):
            raise ValueError(f"unknown loss {settings.loss!r}; choose from {', '.join(LOSSES)}")
        return own, LOSSES[settings.loss] if settings.loss else own

    def _holdout(self, task: str, fraction: float) -> data.Dataset:
        name = f"{task} with {fraction} held out"
        if name not in self.datasets:
            self.datasets[name] = self.datasets[task].holdout(fraction)
        return self.datasets[name]


def folder_of(settings: Settings, *within: str) -> str:
    """Where an experiment keeps one of its runs."""
    names = (folders.slug(settings.task), folders.slug(settings.optimizer), f"seed-{settings.seed}")
    return "/".join((*within, *names))


def files_of(plan: Sequence[Settings]) -> dict[str, Any]:
    """Checksums of the users' files that these runs read."""
    return fingerprints.of_files(name for s in plan for name in (s.task, s.optimizer, s.model))
