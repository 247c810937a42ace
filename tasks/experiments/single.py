"""`minidl train`: one run, with a checkpoint that it can go on from."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from minidl.tasks.experiments.runner import Runner
from minidl.tasks.runs import display, fingerprints, folders, metrics, ranks
from minidl.tasks.runs.checkpoint import Checkpoint
from minidl.tasks.runs.results import RunResult, Settings


def train(runner: Runner, settings: Settings, out: Path | None, *, resume: bool = False) -> RunResult:
    runner.check([settings])
    plan = {"command": "train", **asdict(settings), **fingerprints.of_files([settings])}
    with folders.hold(out, plan, resume, name=folder_name(settings), needs_resume=True) as folder:
        runner.announce([settings])
        display.say(f"{settings.task}, {settings.optimizer} ({settings.recipe()}), {settings.budget()}")
        result_file, checkpoint = folder / "result.json", Checkpoint(folder / "checkpoint.npz")
        if ranks.agree(result_file.exists()):
            result = RunResult.load(result_file)
        else:
            with display.Bars(1, runner.silent) as bars, _saving_on_interrupt(checkpoint):
                result = runner.run(settings, checkpoint, bars.start(settings))
            ranks.first(result.save, result_file)
        picture = folder / "solution.png"
        if result.ok and (problem := runner.problem(settings.task)):
            from minidl.tasks.equations import pictures  # Matplotlib is slow to import.

            models = {settings.optimizer: runner.trained(settings, checkpoint.path)}
            ranks.first(pictures.save, problem, models, picture)
    display.say(metrics.outcome(result), "bold")
    display.say(f"Result: {result_file}")
    if checkpoint.path.exists():
        display.say(f"Model:  {checkpoint.path}")
    if result.ok and runner.problem(settings.task):
        display.say(f"Figure: {picture}")
    return result


def folder_name(settings: Settings) -> str:
    return f"train-{Path(settings.task).stem}-{settings.optimizer.rpartition(':')[2]}".lower()


@contextmanager
def _saving_on_interrupt(checkpoint: Checkpoint) -> Iterator[None]:
    """The first Ctrl-C lets the step end and saves; a second one stops at once."""

    def interrupt(*_: object) -> None:
        if checkpoint.interrupted:
            raise KeyboardInterrupt
        checkpoint.interrupted = True

    before = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
