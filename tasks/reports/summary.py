"""Runs boiled down to tables: the median over seeds, with the range beside it."""

from __future__ import annotations

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from minidl.tasks.runs.results import Result

MISSING = "–"


@dataclass(frozen=True)
class Table:
    """Rows of text under headings. The first column names the row."""

    title: str
    rows: list[dict[str, str]]
    note: str = ""

    @property
    def headings(self) -> list[str]:
        return list(self.rows[0])

    def only(self, keep: Callable[[str], bool]) -> Table:
        return Table(self.title, [{h: row[h] for h in row if keep(h)} for row in self.rows], self.note)


@dataclass(frozen=True)
class Metric:
    """The one figure by which the runs of a task are ranked."""

    label: str
    field: str
    curve: str
    sign: int
    """+1 if more is better, −1 if less is."""
    pattern: str

    def of(self, result: Result) -> float:
        """A run that broke down counts as the worst possible, so that it cannot flatter a median."""
        value = getattr(result, self.field)
        return float(value) if result.ok and value is not None else -self.sign * math.inf

    def text(self, value: float) -> str:
        return format(value, self.pattern)


ACCURACY = Metric("test accuracy", "test_accuracy", "test_accuracy", +1, ".2%")
TEST_LOSS = Metric("test loss", "test_loss", "test_loss", -1, ".3g")
RETURN = Metric("return", "mean_return", "return", +1, ".1f")
TRAIN_LOSS = Metric("train loss", "train_loss", "train_loss", -1, ".3g")


def metric_of(results: Iterable[Result]) -> Metric:
    curves = {name for result in results for name in result.curves}
    return RETURN if "q_value" in curves else ACCURACY if "test_accuracy" in curves else TEST_LOSS


def group(results: Iterable[Result], by: str) -> dict[str, list[Result]]:
    """The results for each value of one setting, in the order that they came."""
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(getattr(result.settings, by), []).append(result)
    return groups


def ranked(results: Sequence[Result]) -> dict[str, list[Result]]:
    """One task's runs by optimizer, the best median first."""
    metric = metric_of(results)
    groups = group(results, "optimizer").items()
    return dict(sorted(groups, key=lambda item: -metric.sign * statistics.median(map(metric.of, item[1]))))


def default_target(results: Sequence[Result]) -> float | None:
    """Where the middle optimizer's worst seed ends, so that at least half of them get there."""
    metric = metric_of(results)
    ends = [
        min(metric.sign * run.curves[metric.curve].value[-1] for run in runs)
        for runs in group(results, "optimizer").values()
        if all(run.ok and run.curves[metric.curve].value for run in runs)
    ]
    return metric.sign * statistics.median_low(ends) if ends else None


def seconds_to(target: float, result: Result) -> float:
    """Training time at the first evaluation that met the target; infinite if none did."""
    metric = metric_of([result])
    curve = result.curves.get(metric.curve)
    points = zip(curve.seconds, curve.value) if curve else ()
    return next((t for t, value in points if metric.sign * (value - target) >= 0), math.inf)


def standings(results: Sequence[Result], target: float | None = None) -> Table:
    """One task's closing table."""
    metric = metric_of(results)
    target = default_target(results) if target is None else target
    seeds = len(group(results, "seed"))
    rows = []
    for name, runs in ranked(results).items():
        scores = [metric.of(run) for run in runs]
        row = {"optimizer": name, metric.label: _median(scores, metric.text)}
        if seeds > 1:
            row["range"] = _range(scores, metric.text)
        row["train loss"] = _median(map(TRAIN_LOSS.of, runs), TRAIN_LOSS.text)
        row["time"] = _median((run.seconds for run in runs if run.ok), duration)
        if target is not None:
            times = (seconds_to(target, run) for run in runs)
            row[f"to {metric.text(target)}"] = _median(times, duration).replace(MISSING, "never")
        rows.append(row | {"status": _status(runs)})
    note = f"Medians of {seeds} seeds. " if seeds > 1 else ""
    table = Table(results[0].settings.task, rows, note + "Times are for training alone.")
    eventful = any(row["status"] != "finished" for row in rows)
    return table.only(lambda heading: heading != "status" or eventful)


def costs(results: Sequence[Result]) -> Table:
    """What each optimizer spent on one task."""
    counted = {"values": "losses", "gradients": "gradients", "jacobians": "Jacobians", "products": "products"}
    rows = []
    for name, runs in ranked(results).items():
        row = {"optimizer": name, "steps": _median((run.steps for run in runs), "{:,.0f}".format)}
        row["a step"] = _median((run.seconds_per_step for run in runs), duration)
        for key, heading in counted.items():
            row[heading] = _median((run.counts.get(key) for run in runs), "{:,.0f}".format)
        rows.append(row | {"peak memory": _median((run.peak_memory for run in runs), size)})
    note = (
        "Losses, gradients, Jacobians and Gauss-Newton products count evaluations on one batch. "
        "Peak memory is the optimizer's state plus the most that one step allocates."
    )
    return Table("Cost", rows, note)


def settings_used(results: Sequence[Result]) -> Table:
    rows = [
        {"optimizer": name, "settings": runs[0].settings.recipe(), "budget": runs[0].settings.budget()}
        for name, runs in group(results, "optimizer").items()
    ]
    return Table("Settings", rows, f"The model has {max(run.parameters for run in results):,} parameters.")


def remarks(results: Iterable[Result]) -> list[str]:
    """What runs had to say, such as why they broke down: a line for each optimizer."""
    said = group((run for run in results if run.message), "optimizer")
    return [f"{name}: {'; '.join(dict.fromkeys(run.message for run in runs))}" for name, runs in said.items()]


def outcome(result: Result) -> str:
    """One run in one line."""
    if not result.ok:
        return f"{result.status}: {result.message}"
    metric = metric_of([result])
    label = metric.label.replace("test", "validation") if result.settings.holdout else metric.label
    figures = f"{label} {metric.text(metric.of(result))}, train loss {TRAIN_LOSS.text(TRAIN_LOSS.of(result))}"
    return f"{figures}, {duration(result.seconds)}" + (f"; {result.message}" if result.message else "")


def headline(results: Sequence[Result], target: float | None = None) -> str:
    """One task's outcome in a sentence or two."""
    metric = metric_of(results)
    scores = {name: [metric.of(run) for run in runs] for name, runs in ranked(results).items()}
    best, *others = scores
    median = statistics.median(scores[best])
    if not math.isfinite(median):
        return "No optimizer finished."
    text = f"{best} ends with the best {metric.label}, {metric.text(median)}"
    worst_seed = min(metric.sign * score for score in scores[best])
    close = [name for name in others if max(metric.sign * score for score in scores[name]) >= worst_seed]
    text += f"; its range over seeds overlaps with {', '.join(close)}." if close else "."
    target = default_target(results) if target is None else target
    if target is not None and others:
        times = {
            name: statistics.median(seconds_to(target, run) for run in runs)
            for name, runs in group(results, "optimizer").items()
        }
        first = min(times, key=times.__getitem__)
        if 0 < times[first] < math.inf:
            text += f" {first} is the first to reach {metric.text(target)}, in {duration(times[first])}."
    return text


def duration(seconds: float) -> str:
    if seconds < 0.1:
        return f"{1000 * seconds:.2g} ms" if seconds < 0.01 else f"{1000 * seconds:.0f} ms"
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:,.1f} s"


def size(nbytes: float) -> str:
    return f"{nbytes / 1e6:,.1f} MB" if nbytes >= 1e6 else f"{nbytes / 1e3:.0f} kB"


def _median(values: Iterable[float | None], text: Callable[[float], str]) -> str:
    known = [value for value in values if value is not None]
    median = statistics.median(known) if known else math.nan
    return text(median) if math.isfinite(median) else MISSING


def _range(values: Iterable[float], text: Callable[[float], str]) -> str:
    finite = [value for value in values if math.isfinite(value)]
    return f"{text(min(finite)).removesuffix('%')} to {text(max(finite))}" if finite else MISSING


def _status(runs: Sequence[Result]) -> str:
    notable = [run.status for run in runs if not run.ok] or [
        run.status for run in runs if run.status != "finished"
    ]
    if not notable:
        return "finished"
    return notable[0] if len(notable) == len(runs) else f"{notable[0]} {len(notable)}/{len(runs)}"
