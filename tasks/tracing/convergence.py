"""How fast each run converged. The error is on a logarithmic axis, and the iterations on a linear one.

So a linear rate, eₖ₊₁ = c·eₖ, is a straight line of slope log c, and a superlinear rate bends downward.
"""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from minidl import optim
from minidl.interfaces import Array
from minidl.tasks.tracing.drawing import Picture, count_on_x, picture
from minidl.tasks.tracing.problems import Landscape
from minidl.tasks.tracing.runs import Run

DECADES = 18
"""The most powers of ten that an axis shows below the start."""


def convergence(landscape: Landscape, runs: Sequence[Run]) -> Picture:
    """The error against iterations, and the gradient against evaluations.

    If some runs are much shorter than the longest, a second row shows a close-up of them.
    """
    longest = max(run.result.nit for run in runs)
    brief = [run.result for run in runs if 0 < run.result.nit < longest / 4]
    rows = 2 if brief else 1
    figure = picture(landscape.name, "convergence (a linear rate is a straight line)", 9.2, 3.1 * rows + 0.6)
    panels = figure.subplots(rows, 2, squeeze=False)
    for left, right in panels:
        lines = draw_errors(left, landscape, runs)
        _draw_gradients(right, runs)
    if brief:
        left.set(xlim=(0, 1.1 * max(result.nit for result in brief)), title="close-up of the short runs")
        calls = max(result.history[-1].nfev for result in brief)  # `nfev` also counts the final check
        right.set(xlim=(0, 1.1 * calls), title="close-up of the short runs")
    figure.legend_below({run.legend_label: line for run, line in zip(runs, lines)})
    return figure


def draw_errors(axes: Axes, landscape: Landscape, runs: Sequence[Run]) -> list[Line2D]:
    count_on_x(axes)
    if any(run.running_away(1000).any() and run.values[-1] < run.values[0] for run in runs):
        # f seems to have no minimum, so there is no error to draw.
        near = np.concatenate([run.values[run.in_view] for run in runs])
        depth = np.ptp(near) or abs(near[0]) or 1.0
        axes.set(ylabel="f, which falls without end", ylim=(near.min() - depth, near.max() + depth / 10))
        return [axes.plot(np.clip(run.values, -1e250, 1e250), **run.line)[0] for run in runs]
    lowest = _lowest_value(landscape, runs)
    errors = [np.maximum(run.values - lowest, 4 * np.spacing(abs(lowest))) for run in runs]
    axes.set_ylabel("f − the lowest f found" if landscape.lowest is None else "f")
    return _draw_logarithms(axes, runs, [np.arange(len(error)) for error in errors], errors)


def _lowest_value(landscape: Landscape, runs: Sequence[Run]) -> float:
    """f*. Were it the last value of the best run, that run's line would bend down at its end."""
    if landscape.lowest is not None:
        return landscape.lowest
    best = min((iterate for run in runs for iterate in run.result.history), key=lambda iterate: iterate.fun)
    further = landscape.solve(optim.BFGS(), best.x, max_iter=200, gtol=0).history[-1]
    return min(best.fun, further.fun) if further.grad_norm < best.grad_norm else best.fun


def _draw_gradients(axes: Axes, runs: Sequence[Run]) -> None:
    calls = [[iterate.nfev for iterate in run.result.history] for run in runs]
    norms = [np.minimum.accumulate([iterate.grad_norm for iterate in run.result.history]) for run in runs]
    _draw_logarithms(axes, runs, calls, norms)
    axes.set_ylabel("best gradient norm so far")
    count_on_x(axes, "evaluations of f")


def _draw_logarithms(
    axes: Axes, runs: Sequence[Run], xs: Sequence[Array], ys: Sequence[Array]
) -> list[Line2D]:
    """A curve that reaches 0, or that blows up, leaves the picture."""
    start = min(ys[0][0], 1e250) if ys[0][0] > 1e-250 else 1.0
    low = max(min(y.min() for y in ys), start * 10.0**-DECADES)
    high = max(min(max(y.max() for y in ys), start * 1e6), start)
    axes.set(yscale="log", ylim=(min(low, high / 10) / 2, 2 * high))
    lines = []
    for run, x, y in zip(runs, xs, ys):
        marker = "o" if len(y) <= 60 else None
        lines += axes.plot(x, np.clip(y, low / 1e6, high * 1e6), marker=marker, markersize=2.8, **run.line)
    axes.set_xlim(0, max(1, axes.get_xlim()[1]))
    return lines
