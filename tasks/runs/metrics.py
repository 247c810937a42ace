"""The number by which the runs of a task are ranked, and one run's outcome in words."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from minidl.tasks.runs.results import RunResult


@dataclass(frozen=True)
class Metric:
    """A field of `RunResult`, with its curve and how to print it."""

    label: str
    field: str
    curve: str
    sign: int
    """+1 if more is better, −1 if less is."""
    pattern: str

    def of(self, result: RunResult) -> float:
        """A run that diverged, stalled or failed gets the worst score, so that it cannot improve a median."""
        value = getattr(result, self.field)
        return float(value) if result.ok and value is not None else -self.sign * math.inf

    def text(self, value: float) -> str:
        return format(value, self.pattern)


ACCURACY = Metric("test accuracy", "test_accuracy", "test_accuracy", +1, ".2%")
TEST_LOSS = Metric("test loss", "test_loss", "test_loss", -1, ".3g")
TEST_ERROR = Metric("relative test error", "test_error", "test_error", -1, ".1e")
RETURN = Metric("return", "mean_return", "return", +1, ".1f")
RMSE = Metric("RMSE", "test_rmse", "", -1, ".4g")
R2 = Metric("R²", "test_r2", "", +1, ".4f")
TRAIN_LOSS = Metric("train loss", "train_loss", "train_loss", -1, ".3g")


def metric_of(results: Iterable[RunResult]) -> Metric:
    curves = {name for result in results for name in result.curves}
    if "test_error" in curves:
        return TEST_ERROR
    return RETURN if "q_value" in curves else ACCURACY if "test_accuracy" in curves else TEST_LOSS


def others(results: Sequence[RunResult]) -> list[Metric]:
    """What is shown beside the number by which these runs are ranked."""
    shown = (TEST_LOSS if metric_of(results) is ACCURACY else RMSE, R2, TRAIN_LOSS)
    return [metric for metric in shown if any(getattr(run, metric.field) is not None for run in results)]


def outcome(result: RunResult) -> str:
    """One run in one line."""
    if not result.ok:
        return f"{result.status}: {result.message}"
    metric = metric_of([result])
    figures = ", ".join(f"{m.label} {m.text(m.of(result))}" for m in (metric, *others([result])))
    figures = figures.replace("test", "validation") if result.settings.holdout else figures
    return f"{figures}, {duration(result.seconds)}" + (f"; {result.message}" if result.message else "")


def duration(seconds: float) -> str:
    if seconds < 0.1:
        return f"{1000 * seconds:.2g} ms" if seconds < 0.01 else f"{1000 * seconds:.0f} ms"
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:,.1f} s"
