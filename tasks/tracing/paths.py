"""Where each optimizer went: as a still picture, and as an animation."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Circle

from minidl.interfaces import Array
from minidl.tasks.tracing.contours import GRID, Contours
from minidl.tasks.tracing.convergence import draw_errors
from minidl.tasks.tracing.drawing import Picture, count_on_x, legend_entries, picture, short
from minidl.tasks.tracing.problems import Landscape
from minidl.tasks.tracing.runs import Run

MAX_COORDINATES = 10
MAX_MARKED = 100  # iterations whose trust regions and rejected steps are drawn
FRAMES = 40
REJECTED = "#333333"


def paths(landscape: Landscape, runs: Sequence[Run]) -> Picture | None:
    """One panel per optimizer, because their paths often share a valley and would hide each other."""
    variables = len(landscape.start)
    if variables > MAX_COORDINATES:
        return None
    columns = 2 if len(runs) == 4 else min(len(runs), 3 if len(runs) < 10 else 4)
    rows = -(-len(runs) // columns)
    width = max(3.4, 6.0 / columns)
    title = "each variable along the run" if variables > 2 else "paths from the white dot"
    figure = picture(landscape.name, title, width * columns + 0.2, (0.8 * width + 0.7) * rows + 0.5)
    panels = [figure.add_subplot(rows, columns, i + 1) for i in range(len(runs))]
    if variables > 2:
        for axes, run in zip(panels, runs):
            _draw_coordinates(axes, run)
    else:
        background = (Graph if variables == 1 else Contours)(landscape, _in_view(runs))
        for axes, run in zip(panels, runs):
            background.draw(axes, run.points)
            if variables == 2:
                _draw_trust_regions(axes, run)
                _draw_rejected_steps(axes, run)
            _draw_path(axes, run)
    for axes, run in zip(panels, runs):
        ending = f"f = {run.values[-1]:.3g} at iteration {run.result.nit}"
        axes.set_title(f"{run.label}\n{ending}\n{run.status_in_words}", fontsize=9.5)
    figure.legend_below(legend_entries(*panels))
    return figure


def animation(landscape: Landscape, runs: Sequence[Run]) -> Iterator[Picture]:
    """One figure, advanced frame by frame. Time speeds up, so that short runs and long ones both show."""
    has_map = len(landscape.start) <= 2
    figure = picture(landscape.name, "", 8.4 if has_map else 6.4, 3.6)
    errors = figure.add_subplot(1, 1 + has_map, 1 + has_map)
    lines = draw_errors(errors, landscape, runs)
    figure.legend_below({run.legend_label: line for run, line in zip(runs, lines)})
    if has_map:
        axes, points = figure.add_subplot(1, 2, 1), _in_view(runs)
        (Graph if len(landscape.start) == 1 else Contours)(landscape, points).draw(axes, points)
        lines += [_draw_path(axes, run) for run in runs]
    whole = [np.asarray(line.get_xydata()) for line in lines]
    figure.fix_layout()
    longest = max(run.result.nit for run in runs)
    for iteration in np.unique(np.geomspace(1, longest + 1, FRAMES).round().astype(int)) - 1:
        figure.suptitle(f"{short(landscape.name)}: iteration {iteration}")
        errors.set_xlim(0, 1.1 * max(iteration, 10))
        for line, points in zip(lines, whole):
            line.set_data(*points[: iteration + 1].T)
        yield figure


class Graph:
    """The graph of a function of one variable, around some points. It is drawn where `Contours` would be."""

    def __init__(self, landscape: Landscape, points: Array) -> None:
        margin = 0.3 * np.ptp(points) or 0.3 * abs(points).max() or 1.0
        self.x = np.linspace(points.min() - margin, points.max() + margin, 3 * GRID)
        self.f = landscape.values(self.x[:, None])
        self.start = landscape.start[0], landscape.values([landscape.start])[0]
        depth = self.start[1] - self.f[np.isfinite(self.f)].min(initial=self.start[1])
        depth = depth or np.ptp(self.f[np.isfinite(self.f)]) or 1.0
        self.limits = self.start[1] - 1.1 * depth, self.start[1] + 0.5 * depth

    def draw(self, axes: Axes, path: Array) -> None:
        axes.plot(self.x, self.f, color="#a3aeba", linewidth=1.2)
        axes.plot(*self.start, "o", color="black", markerfacecolor="white", zorder=4)
        axes.set(xlim=self.x[[0, -1]], ylim=self.limits, xlabel="x", ylabel="f")
        axes.locator_params(nbins=4, steps=[1, 2, 5, 10])


def _in_view(runs: Sequence[Run]) -> Array:
    return np.vstack([run.points[run.in_view] for run in runs])


def _draw_path(axes: Axes, run: Run) -> Line2D:
    x, y = run.points.T if run.points.shape[1] == 2 else (run.points[:, 0], run.values)
    return axes.plot(x, y, marker="o", markersize=2.8, linewidth=1.2, color=run.line["color"], zorder=3)[0]


def _draw_trust_regions(axes: Axes, run: Run) -> None:
    """Around each iterate, the region ‖p‖ ≤ Δ from which its step was taken."""
    colour = run.line["color"]
    for before, after in pairwise(run.result.history[: MAX_MARKED + 1]):
        if after.radius is not None:
            axes.add_artist(Circle(before.x, after.radius, fill=False, color=colour, alpha=0.5, lw=0.7))
    if run.result.history[-1].radius is not None:
        axes.plot([], [], "o", color="grey", markerfacecolor="none", markersize=11, label="trust region")


def _draw_rejected_steps(axes: Axes, run: Run) -> None:
    steps = pairwise(run.result.history[: MAX_MARKED + 1])
    tries = [(before.x, before.x + p) for before, after in steps for p in getattr(after.step, "rejected", ())]
    if tries:
        axes.add_collection(LineCollection(tries, colors=REJECTED, linestyles=":", linewidths=0.7))
        axes.plot(*np.array(tries)[:, 1].T, "x", color=REJECTED, markersize=4, label="rejected step")


def _draw_coordinates(axes: Axes, run: Run) -> None:
    for i, coordinate in enumerate(run.points.T):
        axes.plot(coordinate, "o-", markersize=2, linewidth=1.2, color=f"C{i}", label=f"$x_{{{i + 1}}}$")
    count_on_x(axes)
