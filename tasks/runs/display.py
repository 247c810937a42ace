"""What the terminal shows: messages, and progress bars while runs go on."""

import time
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from minidl.tasks.runs import metrics, ranks, results
from minidl.tasks.runs.results import RunResult, Settings

REDRAW_INTERVAL = 0.1


def console(**settings: Any) -> Console:
    """Users' names are printed as they are, never read as markup."""
    return Console(markup=False, highlight=False, emoji=False, force_jupyter=False, **settings)


def say(text: str, style: str | None = None) -> None:
    console().print(text, style=style, soft_wrap=True)


class Bars:
    """A progress bar for the current run and one for all runs. Without a terminal, one line per run.

    The bars are redrawn between steps, while the clock is stopped. A thread would disturb the timings.
    """

    def __init__(self, runs: int, silent: bool = False) -> None:
        self.runs, self.done, self.skipped = runs, 0, 0
        self.console = console(stderr=True)
        self.console.quiet = silent or not ranks.is_first()
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(30),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[note]}", markup=False),
            console=self.console,
            auto_refresh=False,
            transient=True,
            disable=not self.console.is_terminal,
        )
        self.whole = self.bars.add_task("all runs", total=runs, note="", visible=runs > 1)
        self.current = self.bars.add_task("", total=1, note="")
        self.drawn_at = 0.0

    def __enter__(self) -> Self:
        if self.console.is_terminal:
            self.bars.start()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self.console.is_terminal:
            self.bars.stop()
        if error is KeyboardInterrupt:
            self.console.print("Interrupted. The same command with --resume continues from what was saved.")
        if self.skipped:
            self.console.print(f"Kept {self.skipped} of {self.runs} runs that had finished before.")

    def start(self, settings: Settings) -> results.Progress:
        self.bars.reset(self.current, description=_name(settings).ljust(32), note="")
        return self._advance

    def skip(self, result: RunResult) -> RunResult:
        self.done += 1
        self.skipped += 1
        return result

    def finish(self, result: RunResult) -> RunResult:
        self.done += 1
        if not self.console.is_terminal:
            line = f"[{self.done}/{self.runs}] {_name(result.settings)}: {metrics.outcome(result)}"
            self.console.print(line, soft_wrap=True)
        return result

    def _advance(self, fraction: float, note: str) -> None:
        if time.monotonic() > self.drawn_at + REDRAW_INTERVAL:
            self.bars.update(self.whole, completed=self.done + fraction, note=f"{self.done}/{self.runs}")
            self.bars.update(self.current, completed=fraction, note=note, refresh=True)
            self.drawn_at = time.monotonic()


def _name(settings: Settings) -> str:
    return f"{settings.task}, {settings.optimizer}, seed {settings.seed}"
