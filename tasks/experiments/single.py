"""`minidl train`: one run, with a checkpoint that it can go on from."""

from __future__ import annotations

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from minidl.tasks.experiments.runner import Runner, files_of
from minidl.tasks.runs import display, folders, metrics, ranks
from minidl.tasks.runs.checkpoint import Checkpoint
from minidl.tasks.runs.results import RunResult, Settings, read_json


def train(runner: Runner, settings: Settings, out: Path, *, resume: bool = False) -> RunResult:
    runner.check([settings])
    plan = {"command": "train", **asdict(settings), **files_of([settings])}
    folders.claim(out, plan, resume=resume)
    display.say(f"{settings.task}, {settings.optimizer} ({settings.recipe()}), {settings.budget()}")
    if ranks.agree((out / "result.json").exists()):
        result = RunResult.from_json(read_json(out / "result.json"))
    else:
        checkpoint = Checkpoint(out / "checkpoint.npz")
        with display.Bars(1, runner.silent) as bars, _saving_on_interrupt(checkpoint):
            result = runner.run(settings, checkpoint, bars.start(settings))
        if ranks.is_first():
            result.save(out / "result.json")
    display.say(metrics.outcome(result), "bold")
    display.say(f"Result: {out / 'result.json'}\nModel:  {out / 'checkpoint.npz'}")
    return result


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
