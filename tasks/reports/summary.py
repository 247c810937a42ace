"""Tables and sentences that summarize runs: the median over seeds, with the range beside it."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from minidl.tasks.reports.table import Row, Table
from minidl.tasks.runs.metrics import duration, metric_of, others
from minidl.tasks.runs.results import RunResult

MISSING = "–"


def group(results: Iterable[RunResult], by: str) -> dict[str, list[RunResult]]:
    """The results for each value of one setting, in the order that they came."""
    groups: dict[str, list[RunResult]] = {}
    for result in results:
        groups.setdefault(getattr(result.settings, by), []).append(result)
    return groups


def ranked(results: Sequence[RunResult]) -> dict[str, list[RunResult]]:
    """One task's runs by optimizer, the best median first."""
    metric = metric_of(results)
    groups = group(results, "optimizer").items()
    return dict(sorted(groups, key=lambda item: -metric.sign * statistics.median(map(metric.of, item[1]))))


def default_target(results: Sequence[RunResult]) -> float | None:
    """A score that at least half of the optimizers reach: the median of their worst seeds' final scores."""
    metric = metric_of(results)
    ends = [
        min(metric.sign * run.curves[metric.curve].value[-1] for run in runs)
        for runs in group(results, "optimizer").values()
        if all(run.ok and run.curves[metric.curve].value for run in runs)
    ]
    return metric.sign * statistics.median_low(ends) if ends else None


def seconds_to(target: float, result: RunResult) -> float:
    """Training time at the first evaluation that met the target; infinite if none did."""
    metric = metric_of([result])
    curve = result.curves.get(metric.curve)
    points = zip(curve.seconds, curve.value) if curve else ()
    return next((t for t, value in points if metric.sign * (value - target) >= 0), math.inf)


def standings(results: Sequence[RunResult], target: float | None = None) -> Table:
    """The optimizers' results on one task, the best first."""
    metric = metric_of(results)
    target = default_target(results) if target is None else target
    seeds = len(group(results, "seed"))
    eventful = any(run.status != "finished" for run in results)
    rows: dict[str, Row] = {}
    for name, runs in ranked(results).items():
        scores = [metric.of(run) for run in runs]
        row = rows[name] = {metric.label: _median(scores, metric.text)}
        if seeds > 1:
            row["range"] = _range(scores, metric.text)
        for other in others(results):
            row[other.label] = _median(map(other.of, runs), other.text)
        row["time"] = _median((run.seconds for run in runs if run.ok), duration)
        if target is not None:
            row[f"to {metric.text(target)}"] = _time_to(target, runs)
        row["status"] = status(runs) if eventful else None
    note = f"Medians of {seeds} seeds, and their range. " if seeds > 1 else ""
    return Table(results[0].settings.task, rows, note + "Times are for training alone.", "optimizer")


def costs(results: Sequence[RunResult]) -> Table:
    """The steps, evaluations and memory that each optimizer used on one task."""
    counted = {"values": "losses", "gradients": "gradients", "jacobians": "Jacobians", "products": "products"}
    rows: dict[str, Row] = {}
    for name, runs in ranked(results).items():
        row = rows[name] = {"steps": _median((run.steps for run in runs), "{:,.0f}".format)}
        row["time per step"] = _median((run.seconds_per_step for run in runs), duration)
        for key, heading in counted.items():
            row[heading] = _median((run.counts.get(key) for run in runs), "{:,.0f}".format)
        row["peak memory"] = _median((run.peak_memory for run in runs), size)
    note = (
        "Losses, gradients, Jacobians and matrix-vector products count evaluations on one batch. "
        "Peak memory is the optimizer's state plus the most that one step allocates."
    )
    return Table("Cost", rows, note, "optimizer")


def settings_used(results: Sequence[RunResult]) -> Table:
    rows: dict[str, Row] = {
        name: {"settings": runs[0].settings.recipe(), "budget": runs[0].settings.budget()}
        for name, runs in group(results, "optimizer").items()
    }
    note = f"The model has {max(run.parameters for run in results):,} parameters."
    return Table("Settings", rows, note, "optimizer")


def status(runs: Sequence[RunResult]) -> str:
    """How these runs ended: "finished", or for example "diverged 2/3, stalled 1/3"."""
    counts = Counter(run.status for run in sorted(runs, key=lambda run: run.ok))
    if len(counts) == 1:
        return runs[0].status
    return ", ".join(f"{name} {count}/{len(runs)}" for name, count in counts.items() if name != "finished")


def remarks(results: Iterable[RunResult]) -> list[str]:
    """The runs' messages, such as why they diverged or stalled, each with the seeds that it is about."""
    seeds: dict[tuple[str, str], list[str]] = {}
    for name, runs in group((run for run in results if run.message), "optimizer").items():
        for run in runs:
            seeds.setdefault((name, run.message), []).append(str(run.settings.seed))
    return [f"{name}: {message} (seed {', '.join(which)})" for (name, message), which in seeds.items()]


def headline(results: Sequence[RunResult], target: float | None = None) -> str:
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


def size(nbytes: float) -> str:
    return f"{nbytes / 1e6:,.1f} MB" if nbytes >= 1e6 else f"{nbytes / 1e3:.0f} kB"


def _time_to(target: float, runs: Sequence[RunResult]) -> str:
    """The median time, which exists if most seeds reached the target, and how many did unless it is all."""
    times = [seconds_to(target, run) for run in runs]
    reached, median = sum(map(math.isfinite, times)), _median(times, duration)
    count = f"{reached} of {len(runs)} seed{'s' * (len(runs) > 1)}"
    return count if median == MISSING else median if reached == len(runs) else f"{median} ({count})"


def _median(values: Iterable[float | None], text: Callable[[float], str]) -> str:
    known = [value for value in values if value is not None]
    median = statistics.median(known) if known else math.nan
    return text(median) if math.isfinite(median) else MISSING


def _range(values: Iterable[float], text: Callable[[float], str]) -> str:
    finite = [value for value in values if math.isfinite(value)]
    return f"{text(min(finite)).removesuffix('%')} to {text(max(finite))}" if finite else MISSING
