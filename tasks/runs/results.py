"""What one run was asked to do, and what came of it, for data sets and games alike."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self, TypeAlias

from minidl import system

Progress: TypeAlias = Callable[[float, str], None]
"""Is called with the fraction of a run that is done, and a few words such as "loss 0.31"."""

REGULARIZERS = ("weight_decay", "clip", "warmup", "validation", "patience")
"""The settings that change how any optimizer trains."""


@dataclass(frozen=True)
class Settings:
    """Everything that decides a run. Equal settings give the same run."""

    task: str
    optimizer: str
    options: dict[str, Any] = field(default_factory=dict)
    """The optimizer's keyword arguments, such as lr."""
    schedule: str | None = None
    """How options["lr"] changes over the run; None leaves it to the optimizer."""
    batch_size: int | None = 64
    """None is the full batch."""
    epochs: int | None = None
    steps: int | None = None
    """Optimizer steps on a data set, environment steps in a game."""
    seconds: float | None = None
    seed: int = 0
    backend: str = "numba"
    dtype: str = "float32"
    model: str | None = None
    """A network's name or "file.py:factory"; None is the task's own."""
    loss: str | None = None
    """The loss to minimize, if not the task's own. Curves always show the task's own."""
    evaluations: int = 10
    """How many times the model is evaluated for the curves."""
    agent: dict[str, Any] = field(default_factory=dict)
    """Q-learning settings that differ from the game's own."""
    holdout: float | None = None
    """The fraction of the training samples used for validation, in place of the test set."""

    # For these, None means "not in use". So a plan.json that does not name them still matches.
    source: str | None = None
    """What `optimizer` stands for, if that is only a display name."""
    weight_decay: float | None = None
    clip: float | None = None
    warmup: int | None = None
    validation: float | None = None
    """The fraction of the training samples that is not trained on, and picks the weights to end with."""
    patience: int | None = None
    sharpness: bool | None = None
    """Whether each evaluation also finds the Hessian's largest eigenvalue."""

    def __post_init__(self) -> None:
        for name in ("batch_size", "epochs", "steps", "seconds", "evaluations", *REGULARIZERS):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise ValueError(f"{name.replace('_', ' ')} must be positive, got {value}")
        if self.validation and self.validation >= 1:
            raise ValueError(f"validation is a fraction of the samples, below 1, not {self.validation}")
        if self.patience and not self.validation:
            raise ValueError("patience needs a validation split, to tell which weights are best")
        if sum(budget is not None for budget in (self.epochs, self.steps, self.seconds)) > 1:
            raise ValueError("give one budget: epochs, steps or seconds")

    def budget(self) -> str:
        if self.epochs:
            return f"{self.epochs:,} epoch{'s' * (self.epochs > 1)}"
        return f"{self.seconds:g} s" if self.seconds else f"{self.steps:,} steps"

    def recipe(self) -> str:
        """How the optimizer is set up, in words."""
        words = [
            f"{name}={v:g}" if isinstance(v, float) else f"{name}={v}" for name, v in self.options.items()
        ]
        words += [f"{self.schedule} schedule"] if self.schedule else []
        words += [f"minimizes {self.loss}"] if self.loss else []
        words += [f"{name.replace('_', ' ')} {v:g}" for name in REGULARIZERS if (v := getattr(self, name))]
        return ", ".join([*words, f"batch {self.batch_size}" if self.batch_size else "full batch"])


@dataclass
class Curve:
    """A quantity along a run, against steps and against seconds of training."""

    step: list[int] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    value: list[float] = field(default_factory=list)

    def add(self, step: int, seconds: float, value: float) -> None:
        self.step.append(int(step))
        self.seconds.append(float(seconds))
        self.value.append(float(value))


@dataclass
class RunResult:
    """The outcome of one run. Numbers that do not apply to its task are None."""

    settings: Settings
    status: str
    """Either "finished", "converged" or "stopped" (early), or "diverged", "stalled" or "failed"."""
    message: str = ""
    seconds: float = 0.0
    """Training alone, without compiling or evaluating."""
    steps: int = 0
    """Optimizer steps taken."""
    steps_per_epoch: int | None = None
    seconds_per_step: float | None = None
    train_loss: float | None = None
    train_accuracy: float | None = None
    test_loss: float | None = None
    test_accuracy: float | None = None
    test_rmse: float | None = None
    """For regression, in the units that the targets came in."""
    test_r2: float | None = None
    test_error: float | None = None
    """For an equation, the relative L2 error against its exact solution."""
    sharpness: float | None = None
    mean_return: float | None = None
    env_steps: int | None = None
    parameters: int = 0
    peak_memory: int | None = None
    """Bytes: the optimizer's state and the most that one step allocates."""
    counts: dict[str, int] = field(default_factory=dict)
    """Evaluations on a batch: "values", "gradients", "jacobians" and "products"."""
    curves: dict[str, Curve] = field(default_factory=dict)
    """Data sets: "train_loss", "train_accuracy", "test_loss", "test_accuracy".
    Equations: "train_loss", "test_error". On request, both have "sharpness" too.
    Games: "train_loss", "q_value", "return", "update_seconds"."""

    @property
    def ok(self) -> bool:
        return self.status in ("finished", "converged", "stopped")

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Self:
        curves = {
            name: Curve(c["step"], c["seconds"], [math.nan if v is None else v for v in c["value"]])
            for name, c in saved["curves"].items()
        }
        return cls(**{**saved, "settings": Settings(**saved["settings"]), "curves": curves})

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.from_json(read_json(path))
        except (KeyError, TypeError, AttributeError):
            raise ValueError(f"{path} is not the result of a run") from None

    def save(self, path: Path) -> None:
        write_json(path, asdict(self))


def csv_text(name: str) -> str:
    """A user's name as a CSV cell that a spreadsheet will not run as a formula."""
    return "'" + name if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name


def as_json(content: Any) -> Any:
    """`content` as a JSON file gives it back: plain Python values, and None for what is not finite."""

    def plain(value: Any) -> Any:
        if not hasattr(value, "tolist"):  # NumPy's numbers and arrays have it.
            raise TypeError(f"{value!r} cannot be saved: a setting must be a number, a text or a list")
        return value.tolist()

    return json.loads(json.dumps(content, default=plain), parse_constant=lambda _: None)


def write_json(path: Path, content: Any) -> None:
    """Write strict JSON. A reader sees the old file or the new one, and never a part."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_text(json.dumps(as_json(content), indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    system.replace(partial, path)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise ValueError(f"{path} is damaged: {error}") from None
