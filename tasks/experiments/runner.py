"""From settings to results: find what their names mean, and work through a list of runs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from minidl import MSE, CrossEntropy, Hinge, Loss, Objective, Sequential, optim
from minidl.interfaces import Stepper
from minidl.io import archive
from minidl.tasks import data, networks
from minidl.tasks.data.arrays import Arrays, from_npz
from minidl.tasks.data.matching import for_model
from minidl.tasks.equations import running as equations
from minidl.tasks.equations.problems import PDE, PROBLEMS
from minidl.tasks.runs import display, fingerprints, folders, optimizers, plugins, ranks, supervised
from minidl.tasks.runs.checkpoint import Checkpoint
from minidl.tasks.runs.results import Progress, RunResult, Settings, as_json
from minidl.tasks.runs.user_model import UserModel

LOSSES: dict[str, Loss] = {"cross-entropy": CrossEntropy(), "mse": MSE(), "hinge": Hinge()}
NEED_RESIDUALS = optim.GaussNewton, optim.LevenbergMarquardt, optim.KFAC


@dataclass
class Runner:
    """Settings hold names only. A name means what it does on the command line, unless it is given here."""

    data_dir: Path | None = None
    datasets: dict[str, data.Dataset] = field(default_factory=dict)
    factories: Mapping[str, optimizers.Factory] = field(default_factory=dict)
    make_model: Callable[[int], Sequential] | None = None
    """Gives the model for a seed."""
    loss: Loss | None = None
    silent: bool = False
    sources: Mapping[str, str] = field(default_factory=dict)
    """What each display name of an optimizer stands for."""
    _user_models: dict[str, UserModel] = field(default_factory=dict, init=False)
    _announced: set[str] = field(default_factory=set, init=False)

    def dataset(self, task: str, model: str | None = None, dtype: str = "float32") -> data.Dataset | None:
        """The task's data, or None if it has none. The first call prepares a user's file for `model`."""
        if task not in self.datasets and task in data.NAMES:
            self.datasets[task] = data.load(task, self.data_dir)
        if task not in self.datasets and data.is_file(task):
            self.datasets[task] = from_npz(task, partial(self._prepare, model=model, dtype=dtype))
        return self.datasets.get(task)

    def problem(self, task: str) -> PDE | None:
        """The task's differential equation, if it is one."""
        return PROBLEMS[task]() if task in PROBLEMS and task not in self.datasets else None

    def user_model(self, name: str | None) -> UserModel | None:
        """The model that `name` means, if it has the form file.py:make."""
        if name is None or "." not in name:
            return None
        if name not in self._user_models:
            self._user_models[name] = UserModel(plugins.load(name), name)
        return self._user_models[name]

    def factory(self, name: str) -> optimizers.Factory:
        return self.factories.get(name) or optimizers.find(self.sources.get(name, name))

    def optimizer(self, settings: Settings) -> Stepper:
        name = settings.optimizer
        return optimizers.build(
            self.factory(name), name, **{"schedule": settings.schedule, **settings.options}
        )

    def model(self, settings: Settings) -> Sequential | None:
        """The model with this seed's initial weights, or None for a game's own."""
        seed, dtype, backend = settings.seed, settings.dtype, settings.backend
        dataset, own = self.dataset(settings.task, settings.model, dtype), self.user_model(settings.model)
        if self.make_model:
            return self.make_model(seed)
        if own:
            return own(seed, dtype, backend)
        if (problem := self.problem(settings.task)) and not settings.model:
            layers = problem.layers()
        elif settings.model or settings.task in data.NAMES:
            layers = networks.layers(settings.model or settings.task)
        elif dataset:
            layers = networks.default_layers(dataset.input_shape, dataset.outputs)
        else:
            return None
        return Sequential(layers, seed, dtype, backend)

    def check(self, plan: Sequence[Settings], *, saved: bool = True) -> None:
        """Raise now whatever would stop one of these runs from starting, or from being saved."""
        for settings in plan:
            self.optimizer(settings)
        for settings in {settings.task: settings for settings in plan}.values():
            model, dataset = self.model(settings), self.dataset(settings.task)
            if model and saved:
                as_json(model.describe())
            if model and (problem := self.problem(settings.task)):
                equations.objective(problem, settings, model)
            if model and dataset:
                largest = int(dataset.y_train.argmax()) // dataset.y_train[0].size
                x, y = dataset.x_train[[0, largest]], dataset.y_train[[0, largest]]
                _, minimized = (Objective(model, loss, x, y) for loss in self._losses(settings, dataset))
                if any(
                    isinstance(self.optimizer(s), NEED_RESIDUALS) for s in plan if s.task == settings.task
                ):
                    minimized.criterion.residuals(model(x), minimized.y, one_row=False)

    def announce(self, plan: Iterable[Settings]) -> None:
        """Print, once for each task, what its data were taken to be."""
        for settings in plan:
            if settings.task in self._announced:
                continue
            self._announced.add(settings.task)
            if dataset := self.dataset(settings.task, settings.model, settings.dtype):
                display.say(f"{settings.task}: {dataset.describe()}")
            elif problem := self.problem(settings.task):
                display.say(f"{settings.task}: {problem.describe()}")
            else:
                from minidl.tasks import rl  # Gymnasium is slow to import, and only games need it.

                display.say(f"{settings.task}: {rl.find(settings.task).describe()}")
            own = self.user_model(settings.model) or self.make_model
            if isinstance(own, UserModel) and own.has_own_weights and not own.takes_seed:
                display.say("The model has weights of its own, and every run starts from them.")

    def trained(self, settings: Settings, checkpoint: Path) -> Sequential:
        """The model that a run ended with, on the host."""
        model = self.model(replace(settings, backend="numpy"))
        assert model
        model.params = archive.read(checkpoint)[1]["params"]
        return model

    def own_weights(self, settings: Settings) -> dict[str, str]:
        """An entry of plan.json for a trained model. Its weights may come from a file unknown to us."""
        own = self.user_model(settings.model)
        if own is None or not own.has_own_weights:
            return {}
        return {"the checksum of the model's weights": fingerprints.checksum(own.original().state_dict())}

    def run(self, settings: Settings, checkpoint: Checkpoint | None, progress: Progress) -> RunResult:
        optimizer, model = self.optimizer(settings), self.model(settings)
        dataset = self.dataset(settings.task)
        try:
            if model and (problem := self.problem(settings.task)):
                return equations.run(problem, settings, optimizer, model, checkpoint, progress)
            if dataset is None or model is None:
                from minidl.tasks import rl  # Gymnasium is slow to import, and only games need it.

                return rl.run(settings, optimizer, model, checkpoint, progress)
            if settings.holdout:
                dataset = self._holdout(settings.task, settings.holdout)
            losses = self._losses(settings, dataset)
            return supervised.run(settings, optimizer, model, dataset, *losses, checkpoint, progress)
        except (ArithmeticError, np.linalg.LinAlgError) as error:
            return RunResult(settings, "diverged", f"{type(error).__name__}: {error}{plugins.place(error)}")

    def run_all(self, plan: Mapping[str, Settings], out: Path | None) -> list[RunResult]:
        """Each run, in the folder under `out` that its key names. Those that finished there are read back."""
        if not self.silent:
            self.announce(plan.values())
        if out:
            as_json([asdict(settings) for settings in plan.values()])  # Can they all be saved?
        with display.Bars(len(plan), self.silent) as bars:

            def run_one(key: str) -> RunResult:
                settings, folder = plan[key], out and out / key
                if folder and (folder / "result.json").exists():
                    return bars.skip(RunResult.load(folder / "result.json"))
                return bars.finish(self._run_and_save(settings, folder, bars.start(settings)))

            return ranks.map(run_one, plan)

    def _run_and_save(self, settings: Settings, folder: Path | None, progress: Progress) -> RunResult:
        """One run among many. If it needs too much memory, it fails and the others go on."""
        checkpoint = None
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
            checkpoint = None if settings.holdout else Checkpoint(folder / "checkpoint.npz")
        try:
            result = self.run(settings, checkpoint, progress)
        except MemoryError as error:
            result = RunResult(settings, "failed", str(error))
        if folder:
            result.save(folder / "result.json")
        if checkpoint:
            checkpoint.keep_model_only()
        return result

    def _prepare(self, arrays: Arrays, model: str | None, dtype: str) -> data.Dataset:
        if own := self.user_model(model):
            return for_model(arrays, own(0, dtype), self.loss, own.has_own_weights)
        return arrays.standardized("float64" if dtype == "float64" else "float32")

    def _losses(self, settings: Settings, dataset: data.Dataset) -> tuple[Loss, Loss]:
        """The task's own loss, and the one to minimize."""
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
