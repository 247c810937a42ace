"""Curves of several optimizers on one pair of axes: the median over seeds, and a band for their range."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from minidl.tasks.reports import style, summary
from minidl.tasks.runs import metrics
from minidl.tasks.runs.results import RunResult

Styles: TypeAlias = Mapping[str, Mapping[str, Any]]

LABELS = {
    "seconds": "seconds of training",
    "epoch": "epochs",
    "samples": "training samples seen",
    "train_loss": "training loss",
    "train_accuracy": "training accuracy",
    "test_loss": "test loss",
    "test_accuracy": "test accuracy",
    "test_error": "relative L2 error",
    "sharpness": "sharpness (largest eigenvalue)",
    "return": "greedy return",
    "q_value": "mean of max Q",
    "update_seconds": "seconds per update",
}
MARKS = {"diverged": "x", "stalled": "s"}
_MEDIAN = "_median"
_TICKS = {"linear": "nbins", "log": "numticks"}
_MARK_STYLE: dict[str, Any] = {"markersize": 8, "markeredgewidth": 2, "markerfacecolor": "none"}


@matplotlib.rc_context(style.RC)
def race(results: Sequence[RunResult], styles: Styles) -> Figure:
    """One task's curves, against seconds and against steps, or epochs if the batch sizes differ."""
    metric = metrics.metric_of(results)
    if metric is metrics.RETURN:
        panels = [("return", "step"), ("return", "seconds"), ("train_loss", "step")]
        panels += [("train_loss", "seconds"), ("q_value", "step"), ("update_seconds", "step")]
    else:
        names = dict.fromkeys(("train_loss", metric.curve, "test_loss", "sharpness"))
        known = [name for name in names if any(name in run.curves for run in results)] or ["train_loss"]
        work = "epoch" if len({run.steps_per_epoch for run in results} - {None}) > 1 else "step"
        panels = [(name, axis) for name in known for axis in (work, "seconds")]
    figure = Figure(figsize=(9.6, 0.5 + 1.5 * len(panels)))
    for axes, (name, axis) in zip(figure.subplots(len(panels) // 2, 2).flat, panels):
        draw(axes, results, name, axis, styles)
    figure.suptitle(style.literal(results[0].settings.task), fontweight="bold")
    legend(figure, results, styles)
    return figure


@matplotlib.rc_context(style.RC)
def small_multiples(results: Sequence[RunResult], styles: Styles) -> Figure:
    """A panel for each optimizer, the best first, with the others in grey behind it."""
    names, curve = list(summary.ranked(results)), metrics.metric_of(results).curve
    rows = math.ceil(len(names) / 4)
    figure = Figure(figsize=(9.6, 0.7 + 2.1 * rows))
    grid = figure.subplots(rows, math.ceil(len(names) / rows), squeeze=False)
    grey = {name: {"color": "#d0d0d0", "linestyle": "-"} for name in names}
    for axes, name in zip(grid.flat, names):
        shown = [run for run in results if run.ok or run.settings.optimizer == name]
        draw(axes, shown, curve, "seconds", {**grey, name: {**styles[name], "zorder": 3}})
        axes.set(title=style.literal(name), xlabel="", ylabel="")
        axes.xaxis.get_major_locator().set_params(**{_TICKS[axes.get_xscale()]: 4})
    for axes in grid.flat[len(names) :]:
        axes.set_axis_off()
    figure.supxlabel(LABELS["seconds"], fontsize=10)
    figure.supylabel(LABELS[curve], fontsize=10)
    return figure


def hides_curves(figure: Figure) -> bool:
    """Whether a panel has more curves than the eye can follow, or two that mostly cover each other."""
    for axes in figure.axes:
        to_panel = axes.transScale + axes.transLimits  # from 0 to 1 along each side
        curves = [to_panel.transform(line.get_xydata()) for line in axes.lines if line.get_label() == _MEDIAN]
        if len(curves) > 6:
            return True
        for a, b in itertools.permutations(curves, 2):
            b_at_a = np.interp(a[:, 0], b[:, 0], b[:, 1], left=np.inf, right=np.inf)
            if np.median(abs(a[:, 1] - b_at_a)) < 0.005:
                return True
    return False


def draw(axes: Axes, results: Sequence[RunResult], name: str, axis: str, styles: Styles) -> None:
    """The curve called `name` against "step", "epoch", "samples" or "seconds"."""
    drawn = [run for run in results if name in run.curves and run.curves[name].step]
    ends = [_points(run, name, axis)[0][-1] for run in drawn if run.ok]
    # If one optimizer's run is many times longer than another's, only a logarithmic axis shows both.
    log_x = bool(ends) and max(ends) > 8 * min(ends) > 0
    for optimizer, runs in summary.group(drawn, "optimizer").items():
        if curves := [_points(run, name, axis, log_x) for run in runs if run.ok]:
            x = max((x for x, _ in curves), key=lambda x: x[-1])
            y = np.array([np.interp(x, *curve) for curve in curves])
            marker = "o" if len(x) == 1 else ""
            axes.plot(x, np.median(y, axis=0), marker=marker, label=_MEDIAN, **styles[optimizer])
            axes.fill_between(x, y.min(0), y.max(0), color=styles[optimizer]["color"], alpha=0.16, lw=0)
    if log_x:
        log_scale(axes, "x")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=axis == "step"))
    if name.endswith("accuracy"):
        _focus_on_the_top(axes, [run.curves[name].value for run in drawn if run.ok])
    elif name.endswith(("loss", "error", "seconds")) and ends and axes.dataLim.y1 > 3 * axes.dataLim.y0 > 0:
        log_scale(axes, "y")
    if ends:  # The runs that finished decide the limits.
        axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    failures = [(run, *_points(run, name, axis)) for run in drawn if run.status in MARKS]
    for run, x, y in failures:
        axes.plot(x, y, linewidth=0.8, **styles[run.settings.optimizer])
    for run, x, y in failures:
        worst = -np.inf if name.endswith(("accuracy", "return")) else np.inf
        height = y[-1] if run.status == "stalled" else worst
        _mark(axes, x[-1], height, run.status, styles[run.settings.optimizer]["color"])
    steps = "environment steps" if metrics.metric_of(results) is metrics.RETURN else "steps"
    axes.set(xlabel=steps if axis == "step" else LABELS[axis], ylabel=LABELS[name])


def legend(figure: Figure, results: Sequence[RunResult], styles: Styles) -> None:
    handles, labels = [], []
    for name, runs in summary.group(results, "optimizer").items():
        handles.append(Line2D([], [], linewidth=2.5, **styles[name]))
        ending = "" if all(run.ok for run in runs) else f" ({summary.status(runs)})"
        labels.append(style.literal(name) + ending)
    for status in (status for status in MARKS if any(run.status == status for run in results)):
        handles.append(Line2D([], [], marker=MARKS[status], linestyle="", color="black", **_MARK_STYLE))
        labels.append(f"a run that {status}")
    columns = 7 if sum(map(len, labels)) < 70 else max(120 // (max(map(len, labels)) + 8), 1)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def log_scale(axes: Axes, which: str, ticks: int = 9) -> None:
    """A logarithmic "x" or "y" axis with plain numbers on it, also where it spans less than a decade."""
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = axis.get_view_interval()
    crowded = 3 * math.log10(high / low) > ticks - 2
    axis.set_major_locator(LogLocator(numticks=ticks) if crowded else LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def _points(run: RunResult, name: str, axis: str, log_x: bool = False) -> tuple[Any, Any]:
    curve = run.curves[name]
    x, y = np.array(curve.seconds if axis == "seconds" else curve.step), np.array(curve.value)
    x = x * (run.settings.batch_size if axis == "samples" else 1)
    x = x / (run.steps_per_epoch or 1) if axis == "epoch" else x
    return (x[x > 0], y[x > 0]) if log_x else (x, y)


def _focus_on_the_top(axes: Axes, accuracies: Sequence[Sequence[float]]) -> None:
    """Zoom in on high accuracies, where the runs differ: show errors up to six times the worst final one."""
    if accuracies:
        bottom, top = axes.get_ylim()
        error = max(1 - values[-1] for values in accuracies)
        bottom = max(bottom, 1 - max(6 * error, 0.05))
        axes.set_ylim(bottom, min(top, max(map(max, accuracies)) + 0.04 * (top - bottom)))
    percentages(axes)


def percentages(axes: Axes) -> None:
    """Label the vertical axis from 0% to at most 100%."""
    bottom, top = axes.get_ylim()
    axes.set_ylim(bottom, min(top, 1 + 0.01 * (1 - bottom)))
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _mark(axes: Axes, x: float, y: float, status: str, colour: str) -> None:
    """Mark where a run ended, or the nearest point inside the axes."""
    end = np.clip(x, *axes.get_xlim()), np.clip(y, *axes.get_ylim())
    axes.plot(*end, MARKS[status], color=colour, clip_on=False, scalex=False, scaley=False, **_MARK_STYLE)
