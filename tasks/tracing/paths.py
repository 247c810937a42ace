"""Where each optimizer went, and how fast f fell: as still pictures and as a film."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from minidl.interfaces import Array
from minidl.tasks.reports import style
from minidl.tasks.tracing.problems import Landscape
from minidl.tasks.tracing.runs import SOLVED, Run

GRID = 140
ASPECT = 0.8
SHADES = LinearSegmentedColormap.from_list("height", ["#ffffff", "#c9d3dd"])
FRAMES = 40


def paths(landscape: Landscape, runs: Sequence[Run]) -> Figure | None:
    """One panel per optimizer, since their paths share the same valley and would hide each other."""
    if len(landscape.start) != 2:
        return None
    columns = min(len(runs), 2 if len(runs) == 4 else 3)
    rows = -(-len(runs) // columns)
    figure = Figure(figsize=(3.2 * columns + 0.6, 2.95 * rows + 0.7))
    figure.suptitle(f"{style.literal(landscape.name)}: paths from the circle, one dot per iteration")
    terrain = Terrain(landscape, _in_view(runs))
    for i, run in enumerate(runs):
        axes = figure.add_subplot(rows, columns, i + 1)
        terrain.draw(axes)
        _path(axes, run)
        axes.set_title(f"{run.label}\nf = {run.values[-1]:.2g} at iteration {run.result.nit}", fontsize=9.5)
        axes.label_outer()
    return figure


def convergence(landscape: Landscape, runs: Sequence[Run]) -> Figure:
    figure = Figure(figsize=(9.6, 3.9))
    figure.suptitle(f"{style.literal(landscape.name)}: convergence")
    left, right = figure.subplots(1, 2)
    _falling_values(left, landscape, runs)
    for run in runs:
        history = run.result.history
        sizes = np.minimum.accumulate([max(iterate.grad_norm, SOLVED**0.5) for iterate in history])
        right.loglog([iterate.nfev for iterate in history], sizes, **run.line)
    right.set(xlabel="evaluations of f", ylabel="best gradient norm so far")
    figure.legend(loc="outside right center")
    return figure


def film(landscape: Landscape, runs: Sequence[Run]) -> Iterator[Figure]:
    """One figure, advanced frame by frame. Time speeds up, so that short runs and long ones both show."""
    is_flat = len(landscape.start) == 2
    figure = Figure(figsize=(9.6 if is_flat else 6.4, 3.9), dpi=90)
    lines = _falling_values(figure.add_subplot(1, 1 + is_flat, 1 + is_flat), landscape, runs)
    figure.legend(loc="outside right center")
    if is_flat:
        axes = figure.add_subplot(1, 2, 1)
        Terrain(landscape, _in_view(runs)).draw(axes)
        lines += [_path(axes, run) for run in runs]
    whole = [np.asarray(line.get_xydata()) for line in lines]
    title = figure.suptitle(" ")
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    longest = max(run.result.nit for run in runs)
    for iteration in np.unique(np.geomspace(1, longest + 1, FRAMES).round().astype(int)) - 1:
        title.set_text(f"{style.literal(landscape.name)}: iteration {iteration}")
        for line, points in zip(lines, whole):
            line.set_data(*points[: iteration + 1].T)
        yield figure


class Terrain:
    """The contours of f around some points."""

    def __init__(self, landscape: Landscape, points: Array) -> None:
        self.landscape = landscape
        points = np.vstack([points, *landscape.minima])
        low, high = points.min(axis=0), points.max(axis=0)
        span = np.where(high > low, high - low, (high - low).max() or 1.0)
        if span.max() < 10 * span.min():  # like units get like scales, so that right angles look right
            span = max(span[0], span[1] / ASPECT) * np.array([1, ASPECT])
        self.x, self.y = ((low + high) / 2 + np.linspace(-0.6 * span, 0.6 * span, GRID)).T
        problem = landscape.problem()
        with np.errstate(all="ignore"):
            f = np.ma.masked_invalid([[problem.value(np.array([x, y])) for x in self.x] for y in self.y])
        # Levels that split the area unevenly, with more of them near the bottom, suit any scale of f.
        self.f, self.levels = f, np.unique(np.quantile(f.compressed(), np.linspace(0, 1, 15) ** 2))

    def draw(self, axes: Axes) -> None:
        if len(self.levels) > 1:
            shades = SHADES(np.linspace(0, 1, len(self.levels) - 1))
            axes.contourf(self.x, self.y, self.f, self.levels, colors=shades)
            axes.contour(
                self.x, self.y, self.f, self.levels[1:], colors="#aab4bf", linewidths=0.4, linestyles="-"
            )
        axes.plot(*self.landscape.start, "o", color="black", markerfacecolor="white", zorder=4)
        for minimum in self.landscape.minima:
            axes.plot(*minimum, "*", color="black", markersize=9, zorder=4)
        axes.set(xlim=self.x[[0, -1]], ylim=self.y[[0, -1]], xlabel="$x_1$", ylabel="$x_2$")
        axes.set_box_aspect(ASPECT)
        axes.grid(False)


def _in_view(runs: Sequence[Run]) -> Array:
    """A run that blows up may leave the picture: only points no higher than the start set its frame."""
    return np.vstack([run.points[run.values <= run.values[0]] for run in runs])


def _path(axes: Axes, run: Run) -> Line2D:
    return axes.plot(*run.points.T, marker="o", markersize=2.8, linewidth=1.2, **run.line)[0]


def _falling_values(axes: Axes, landscape: Landscape, runs: Sequence[Run]) -> list[Line2D]:
    lowest, name = landscape.lowest, "f"
    if lowest is None:
        lowest, name = min(run.values.min() for run in runs), "f − the lowest f found"
    floor = max(SOLVED, float(np.spacing(abs(lowest))))
    start = max(runs[0].values[0] - lowest, floor)
    lines = [
        axes.semilogy(np.clip(run.values - lowest, floor, 1e6 * start), label=run.label, **run.line)[0]
        for run in runs
    ]
    axes.set_xscale("symlog", linthresh=1, linscale=0.3)
    axes.set(xlabel="iterations", ylabel=name, xlim=(0, None))
    return lines
