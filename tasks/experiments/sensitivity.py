"""How much each optimizer's result depends on each of its settings."""

from collections.abc import Mapping
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from minidl.tasks.experiments.tuning import Tuning, score, score_label, value_of
from minidl.tasks.reports import figures, style, summary
from minidl.tasks.reports.report import Report
from minidl.tasks.runs import folders, metrics


def add_tuning(report: Report, tuning: Tuning) -> None:
    """For each task, a table of the best trials and a figure of them all."""
    caption = "Each dot is a trial, and the ring marks the one chosen. At the edge, × diverged and □ stalled."
    for task, table in zip(summary.group(tuning.trials, "task"), tuning.tables()):
        report.table(table)
        report.figure(f"{folders.slug(task)}-sensitivity", sensitivity(tuning, task, report.styles), caption)


@matplotlib.rc_context(style.RC)
def sensitivity(tuning: Tuning, task: str, styles: figures.Styles) -> Figure:
    """A column for each optimizer and a panel for each of its settings, all on one vertical scale."""
    spaces = {optimizer: space for (name, optimizer), space in tuning.spaces.items() if name == task}
    trials = summary.group(tuning.trials, "task")[task]
    rows = max(1, *map(len, spaces.values()))
    figure = Figure(figsize=(max(9.6, 1.9 * len(spaces)), 0.6 + 1.9 * rows))
    grid = figure.subplots(rows, len(spaces), sharey=True, squeeze=False)
    for column, (optimizer, space) in zip(grid.T, spaces.items()):
        column[0].set_title(style.literal(optimizer))
        for axes, name in zip(column, sorted(space, key=lambda name: (name != "lr", name != "batch_size"))):
            _panel(axes, tuning, task, optimizer, name, styles[optimizer])
        for axes in column[len(space) :]:
            axes.set_axis_off()
    metric = metrics.metric_of(trials)
    if metric is metrics.ACCURACY:
        figures.percentages(grid[0, 0])
    elif metric is metrics.TEST_LOSS and any(trial.ok for trial in trials):
        figures.log_scale(grid[0, 0], "y")
    figure.supylabel(score_label(trials), fontsize=10)
    figure.suptitle(style.literal(task), fontweight="bold")
    return figure


def _panel(axes: Axes, tuning: Tuning, task: str, optimizer: str, name: str, line: Mapping[str, Any]) -> None:
    values, best = tuning.spaces[task, optimizer][name], tuning.best(task, optimizer)
    worst_edge = 0.02 if metrics.metric_of(tuning.trials_of(task, optimizer)).sign > 0 else 0.98
    numeric = all(isinstance(value, int | float) for value in values)
    for trial in tuning.trials_of(task, optimizer):
        if (value := value_of(trial.settings, name)) is None:
            continue  # The first trial left this setting to the optimizer.
        x: Any = value if numeric else style.literal(str(value))
        if trial.ok:
            axes.plot(x, score(trial), "o", color=line["color"], markersize=4.5)
        else:
            mark, at_edge = figures.MARKS.get(trial.status, "x"), axes.get_xaxis_transform()
            axes.plot(x, worst_edge, mark, color=line["color"], mfc="none", transform=at_edge)
        if trial.ok and trial is best:
            axes.plot(x, score(trial), "o", markerfacecolor="none", markeredgecolor="black", markersize=10)
    if numeric and min(values) > 0:
        axes.set_xlim(min(values) / 1.4, max(values) * 1.4)
        figures.log_scale(axes, "x", ticks=5)
        if isinstance(values, list) and len(values) <= 5:
            axes.set_xticks(values)
    axes.set_xlabel(style.literal(name.replace("_", " ")))
