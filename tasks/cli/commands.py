"""The `minidl` command. Each subcommand imports what it needs when it runs, so that help is instant."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from minidl.tasks.cli import options as o
from minidl.tasks.cli.tools import gradcheck, play, reproduce, sample, trace
from minidl.tasks.runs import ranks
from minidl.tasks.runs.results import REGULARIZERS, RunResult, Settings

app = typer.Typer(
    help="Race optimizers on small networks. Start with: minidl compare",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # importing Rich would add half to the time of --help
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def compare(
    context: typer.Context,
    tasks: o.Tasks = None,
    optimizers: o.Optimizers = None,
    seeds: Annotated[int, Option(min=1, metavar="N", help="Runs of each optimizer.")] = 3,
    target: Annotated[
        float | None, Option(metavar="X", help="Measure the time to this accuracy (0 to 1), loss or return.")
    ] = None,
    epochs: o.Epochs = None,
    steps: o.Steps = None,
    seconds: o.Seconds = None,
    preset: o.Preset = None,
    lr: o.Lr = None,
    schedule: o.Schedule = None,
    batch_size: o.BatchSize = None,
    set_: o.Set = None,
    weight_decay: o.WeightDecay = None,
    clip: o.Clip = None,
    warmup: o.Warmup = None,
    validation: o.Validation = None,
    patience: o.Patience = None,
    sharpness: o.Sharpness = False,
    loss: o.Loss = None,
    agent: o.Agent = None,
    model: o.Model = None,
    out: o.Out = None,
    resume: o.Resume = False,
    backend: o.Backend = "numba",
    dtype: o.ModelDtype = None,
    data_dir: o.DataDir = None,
) -> None:
    """Race optimizers from the same weights, and write a report. The default preset is tuned."""
    from minidl.tasks.experiments import comparison, presets
    from minidl.tasks.experiments.runner import Runner
    from minidl.tasks.runs import entries

    default = presets.PAPER_OPTIMIZERS if preset == "paper" else presets.DEFAULT_OPTIMIZERS
    runner = Runner(data_dir, sources=entries.sources(o.names(optimizers, default)))
    options = o.optimizer_options(list(runner.sources), lr, set_)
    given = o.given_settings(context.params)
    setups = presets.settings_for_all(runner, tasks, options, preset, given)
    setups = _resumed(setups, "compare", out, given) if resume else setups
    _exit_unless_any_ok(comparison.race(runner, setups, seeds, target, out, resume).results)


@app.command()
def train(
    context: typer.Context,
    task: Annotated[str, Argument(metavar="TASK", help=f"{o.TASKS}.")],
    optimizer: Annotated[str, Option(metavar="NAME", help=f"{o.OPTIMIZERS}.")] = "adam",
    seed: o.Seed = 0,
    epochs: o.Epochs = None,
    steps: o.Steps = None,
    seconds: o.Seconds = None,
    preset: o.Preset = None,
    lr: o.Lr = None,
    schedule: o.Schedule = None,
    batch_size: o.BatchSize = None,
    set_: o.Set = None,
    weight_decay: o.WeightDecay = None,
    clip: o.Clip = None,
    warmup: o.Warmup = None,
    validation: o.Validation = None,
    patience: o.Patience = None,
    sharpness: o.Sharpness = False,
    loss: o.Loss = None,
    agent: o.Agent = None,
    model: o.Model = None,
    out: o.Out = None,
    resume: o.Resume = False,
    backend: o.Backend = "numba",
    dtype: o.ModelDtype = None,
    data_dir: o.DataDir = None,
) -> None:
    """Train with one optimizer; write result.json and a checkpoint."""
    from minidl.tasks.experiments import presets, single
    from minidl.tasks.experiments.runner import Runner
    from minidl.tasks.runs import entries

    runner = Runner(data_dir, sources=entries.sources([optimizer]))
    (optimizer,) = runner.sources
    given = o.given_settings(context.params)
    given |= {"options": o.optimizer_options([optimizer], lr, set_)[optimizer]}
    settings = presets.settings_for(runner, task, optimizer, preset or "defaults", given)
    if resume:
        (settings,) = _resumed([settings], single.folder_name(settings), out, given)
    _exit_unless_any_ok([single.train(runner, settings, out, resume=resume)])


@app.command()
def tune(
    context: typer.Context,
    tasks: o.Tasks = None,
    optimizers: o.Optimizers = None,
    trials: Annotated[int, Option(min=1, metavar="N", help="Settings to try for each optimizer.")] = 12,
    ranges: Annotated[str, Option(metavar="own|paper", help="The paper's stop at a rate of 0.001.")] = "own",
    seed: o.Seed = 0,
    epochs: o.Epochs = None,
    steps: o.Steps = None,
    seconds: o.Seconds = None,
    batch_size: o.BatchSize = None,
    set_: o.Set = None,
    weight_decay: o.WeightDecay = None,
    clip: o.Clip = None,
    warmup: o.Warmup = None,
    validation: o.Validation = None,
    patience: o.Patience = None,
    agent: o.Agent = None,
    model: o.Model = None,
    out: o.Out = None,
    resume: o.Resume = False,
    backend: o.Backend = "numba",
    dtype: o.ModelDtype = None,
    data_dir: o.DataDir = None,
) -> None:
    """Search each optimizer's settings on a validation split."""
    from minidl.tasks.experiments import presets, tuning_report
    from minidl.tasks.experiments.runner import Runner
    from minidl.tasks.runs import entries

    if ranges not in ("own", "paper"):
        raise ValueError(f"--ranges is own or paper, not {ranges!r}")
    names = o.names(optimizers, presets.DEFAULT_OPTIMIZERS)
    runner = Runner(data_dir, sources=entries.sources(names))
    options = o.optimizer_options(list(runner.sources), None, set_)
    given = o.given_settings(context.params)
    setups = presets.settings_for_all(runner, tasks, options, "defaults", given)
    keep = {name: [*own, *(["batch_size"] if batch_size else [])] for name, own in options.items()}
    setups = _resumed(setups, "tune", out, given) if resume else setups
    found, folder = tuning_report.tune(runner, setups, trials, ranges == "paper", keep, out, resume)
    _exit_unless_any_ok(found.trials)

    race = ["minidl", "compare", *found.preset(), "--optimizers", ",".join(names)]
    repeated = (*presets.BUDGETS, *REGULARIZERS, "model", "dtype")
    same = {name.replace("_", "-"): given[name] for name in repeated}
    same |= {"backend": None if backend == "numba" else backend, "data-dir": data_dir}
    for name, value in [*same.items(), *(("agent", pair) for pair in agent or [])]:
        race += [] if value is None else [f"--{name}", str(value)]
    preset = f"./{folder}" if str(folder) in presets.PRESETS else str(folder)
    print(f"Race them: {shlex.join([*race, '--preset', preset])}")


def _resumed(setups: list[Settings], name: str, out: Path | None, given: dict[str, Any]) -> list[Settings]:
    """A resumed command keeps the defaults that it began with."""
    from minidl.tasks.experiments import presets
    from minidl.tasks.runs import folders

    plan = folders.stored_plan(name, out)
    return [presets.as_stored(settings, plan, given) for settings in setups]


def _exit_unless_any_ok(results: list[RunResult]) -> None:
    if not any(result.ok for result in results):
        raise typer.Exit(1)


for command in (reproduce, trace, gradcheck, play, sample):
    app.command()(command)


def main() -> None:
    """Misuse ends in one line on stderr, and exit status 1."""
    with ranks.job():
        try:
            app()
        except (ValueError, TypeError, MemoryError, OSError) as error:
            from minidl.tasks.runs.plugins import place

            sys.exit(f"minidl: error: {' '.join(str(error).split()) or type(error).__name__}{place(error)}")
