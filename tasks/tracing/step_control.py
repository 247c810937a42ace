"""How a method limits its step: a trust region's radius Δ, or Levenberg-Marquardt's damping λ."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from minidl.interfaces import Array
from minidl.tasks.tracing.contours import Contours
from minidl.tasks.tracing.drawing import Picture, count_on_x, picture
from minidl.tasks.tracing.problems import Landscape
from minidl.tasks.tracing.runs import Run

LABEL = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}


def trust_regions(landscape: Landscape, runs: Sequence[Run]) -> Picture | None:
    """Δ, and the gain ratio ϱ that moves it, along each run that has a trust region."""
    runs = [run for run in runs if run.result.history[-1].radius is not None]
    if not runs:
        return None
    figure = picture(landscape.name, "trust regions", 9.2, 3.7)
    left, right = figure.subplots(1, 2, sharex=True)
    entries: dict[str, Any] = {}
    for run in runs:
        entries |= _draw_along(left, run, "radius")
        _draw_along(right, run, "gain_ratio")
    left.set(yscale="log", ylabel="radius Δ")
    low, high = right.get_ylim()
    right.set(ylabel="gain ratio ϱ", ylim=(np.clip(low, -1, 0), np.clip(high, 1.2, 3)))
    for threshold in (1 / 4, 3 / 4):
        entries["ϱ = ¼ and ¾"] = right.axhline(threshold, color="black", linestyle=":", linewidth=1)
    figure.legend_below(entries | _rejection_marker(left))
    return figure


def damping(landscape: Landscape, runs: Sequence[Run]) -> Picture | None:
    """λ along each run that has one. In two variables, also the first step that each λ would give."""
    runs = [run for run in runs if run.result.history[-1].damping]
    if not runs:
        return None
    has_map = len(landscape.start) == 2 and landscape.is_least_squares
    figure = picture(landscape.name, "damping", 9.2 if has_map else 6.4, 4.1)
    axes = figure.add_subplot(1, 1 + has_map, 1)
    entries: dict[str, Any] = {}
    for run in runs:
        entries |= _draw_along(axes, run, "damping")
    axes.set(yscale="log", ylabel="λ", title="λ rises until a step lowers f, and then falls")
    if has_map:
        _steps_by_damping(figure.add_subplot(1, 2, 2), landscape, runs[0].line["color"])
    figure.legend_below(entries | _rejection_marker(axes))
    return figure


def _draw_along(axes: Axes, run: Run, name: str) -> dict[str, Any]:
    """One number of each step, with a hollow dot where a try was rejected first. Returns a legend's entry."""
    history = run.result.history
    values = np.array([getattr(iterate, name) for iterate in history], dtype=float)  # None becomes NaN
    size = 4.5 if len(history) < 100 else 2.5
    (line,) = axes.plot(values, marker="o", markersize=size, linewidth=1.2, **run.line)
    retried = np.flatnonzero([bool(getattr(iterate.step, "rejected", ())) for iterate in history])
    axes.plot(retried, values[retried], "o", color=line.get_color(), markerfacecolor="white", markersize=size)
    count_on_x(axes)
    return {run.legend_label: line}


def _rejection_marker(axes: Axes) -> dict[str, Any]:
    return {"after a rejected step": axes.plot([], [], "o", color="black", markerfacecolor="white")[0]}


def _steps_by_damping(axes: Axes, landscape: Landscape, colour: str) -> None:
    """The curve x + p(λ) leaves the start straight downhill, and ends at the Gauss-Newton step."""
    start = np.array(landscape.start, dtype=float)
    G = landscape.problem().gauss_newton(start)

    def end(damping: float) -> Array:
        return start + G.solve(damping)

    powers = np.arange(-12, 6) + np.round(np.log10(G.diagonal().max() or 1.0))
    curve = np.array([end(each) for each in (0, *np.logspace(powers[0], powers[-1], 400))])
    contours = Contours(landscape, curve)
    axes.plot(*curve.T, color=colour, zorder=3)
    axes.plot(*np.array([start, curve[0]]).T, ":", color="black", linewidth=1)
    axes.set_title("where the first step would land, for each λ")

    labelled, occupied = [start], [curve]
    for each in (0, *10.0**powers):
        point = end(each)
        if min(abs((point - other) / contours.size / [0.3, 0.07]).max() for other in labelled) > 1:
            labelled.append(point)
            axes.plot(*point, "o", color=colour, markersize=5, zorder=3)
            side = 1 if point[0] < contours.x.mean() else -1
            text = f"λ = {each:g}" if each else "λ = 0: Gauss-Newton"
            placing: dict[str, Any] = {"ha": "left" if side > 0 else "right", "va": "center", "zorder": 5}
            axes.annotate(
                text, point, (8 * side, 0), textcoords="offset points", bbox=LABEL, size=8.5, **placing
            )
            across_text = np.array([side * 0.02 * len(text), 0]) * contours.size
            occupied.append(np.array([point, point + across_text, point]))
    contours.draw(axes, np.vstack(occupied))
