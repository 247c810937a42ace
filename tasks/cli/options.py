"""The options that several commands share, and how their text is read."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from minidl.tasks.runs.results import REGULARIZERS

TASKS = (
    "digits, mnist, fashion-mnist, cifar10, cifar10-resnet, shakespeare, sinc, poisson, burgers, cartpole, "
    "flappy, a Gymnasium id, or your own .npz file"
)
OPTIMIZERS = (
    "sgd, momentum, nesterov, gd, adagrad, adadelta, rmsprop, adam, adamw, schedule-free, muon, shampoo, "
    "soap, kfac, steepest, cg, cg-fr, cg-pr, cg-hs, cg-dy, bfgs, lbfgs, dfp, sr1, newton, newton-cg, dogleg, "
    "trust-ncg, trust-exact, gauss-newton, lm, stochastic-lm, or your own as mine.py:Mine"
)


Tasks = Annotated[list[str] | None, Argument(metavar="TASK", help=f"{TASKS}. Default: digits.")]
Optimizers = Annotated[
    str | None,
    Option(
        metavar="A,B",
        help=f"From {OPTIMIZERS}. Name=adam gives a display name.",
        show_default="sgd,adam,cg,lbfgs,lm,stochastic-lm",
    ),
]
Seed = Annotated[
    int, Option(min=0, metavar="N", help="Decides the initial weights and the order of the data.")
]

Epochs = Annotated[int | None, Option(metavar="N", help="Passes over the training data.")]
Steps = Annotated[int | None, Option(metavar="N", help="Optimizer steps; in a game, environment steps.")]
Seconds = Annotated[float | None, Option(metavar="S", help="Training time, without compiling.")]

Preset = Annotated[
    str | None, Option(metavar="NAME", help="tuned, paper, defaults, or a folder that tune wrote.")
]
Lr = Annotated[float | None, Option(metavar="X", help="The learning rate at the start.")]
Schedule = Annotated[
    str | None,
    Option(metavar="NAME", help="linear, constant, cosine, exponential, inverse-time, time-based or step."),
]
BatchSize = Annotated[str | None, Option(metavar="N|full", help="Samples per step.")]
Set = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="[OPT.]KEY=VALUE", help="Any setting of the optimizers, or of one: lbfgs.memory=5."
    ),
]
Loss = Annotated[
    str | None, Option(metavar="NAME", help="The loss to minimize: cross-entropy, mse or hinge.")
]
WeightDecay = Annotated[float | None, Option(metavar="X", help="Decoupled weight decay, as in AdamW.")]
Clip = Annotated[float | None, Option(metavar="X", help="The largest norm of the gradient.")]
Warmup = Annotated[int | None, Option(metavar="N", help="The steps grow to their full length over N steps.")]
Validation = Annotated[
    float | None,
    Option(
        metavar="X", help="Set this fraction aside, to end on the best weights. On for your files; 0 is off."
    ),
]
Patience = Annotated[
    int | None, Option(metavar="N", help="Stop after N epochs with no lower validation loss.")
]
Sharpness = Annotated[bool, Option("--sharpness", help="Record the Hessian's largest eigenvalue as a curve.")]
Agent = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A setting of Q-learning: gamma=0.9.")]
Model = Annotated[str | None, Option(metavar="FILE.py:NAME", help="A function that returns your network.")]

Out = Annotated[Path | None, Option(metavar="DIR", help="Default: a new folder under runs/.")]
Resume = Annotated[bool, Option("--resume", help="Continue in --out, or in the latest folder.")]
Backend = Annotated[str, Option(metavar="NAME", help="numba, numpy or cupy.")]
Dtype = Annotated[str, Option(metavar="NAME", help="float32 or float64.")]
ModelDtype = Annotated[
    str | None, Option(metavar="NAME", help="float32 or float64. Default: the model's own.")
]
DataDir = Annotated[Path | None, Option(metavar="DIR", help="The data sets' folder. Default: $MINIDL_DATA.")]


def names(text: str | None, default: Sequence[str] = ()) -> list[str]:
    """A comma-separated list, each name once."""
    given = [name.strip() for name in (text or "").split(",") if name.strip()]
    return list(dict.fromkeys(given or default))


def numbers(text: str | None, option: str) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(f"{option} takes numbers with commas between them, not {text!r}") from None


def given_settings(arguments: dict[str, Any]) -> dict[str, Any]:
    """Those arguments of a command that are fields of Settings. None means that one was not given."""
    batch = arguments["batch_size"]
    if batch not in (None, "full") and not batch.isdecimal():
        raise ValueError(f"--batch-size takes a whole number or 'full', not {batch!r}")
    plain = ("epochs", "steps", "seconds", "schedule", "loss", "model", "seed", "backend", "dtype")
    given = {name: arguments.get(name) for name in (*plain, *REGULARIZERS, "sharpness")}
    given["agent"] = assignments(arguments["agent"])
    return given | {"batch_size": batch if batch in (None, "full") else int(batch)}


def assignments(pairs: list[str] | None) -> dict[str, Any]:
    """KEY=VALUE pairs. A value is read as JSON if it can be, and is text otherwise."""
    values = {}
    for pair in pairs or []:
        key, equals, text = pair.partition("=")
        if not equals:
            raise ValueError(f"expected KEY=VALUE, not {pair!r}")
        as_json = {"True": "true", "False": "false"}.get(text, "0" + text if text[:1] == "." else text)
        try:
            values[key] = json.loads(as_json)
        except ValueError:
            values[key] = text
    return values


def optimizer_options(optimizers: list[str], lr: float | None, pairs: list[str] | None) -> dict[str, Any]:
    """The keyword arguments that --lr and --set give to each optimizer."""
    options: dict[str, Any] = {name: {} if lr is None else {"lr": lr} for name in optimizers}
    for target, value in assignments(pairs).items():
        owner, _, key = target.rpartition(".")
        if owner and owner not in options:
            raise ValueError(f"--set {target} names {owner}, which is not among the optimizers")
        for name in [owner] if owner else optimizers:
            options[name][key] = value
    return options
