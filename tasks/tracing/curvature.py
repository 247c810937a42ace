"""What second-order methods see: Levenberg-Marquardt's damping, and the spectra of the curvature."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from minidl.interfaces import Array
from minidl.tasks.reports import style
from minidl.tasks.tracing.paths import Terrain
from minidl.tasks.tracing.problems import Landscape
from minidl.tasks.tracing.runs import Run

SNAPSHOTS = 40
LABEL = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1.5}
POSITIVE, NEGATIVE = "#0072B2", "#b2182b"


def damping(landscape: Landscape, runs: Sequence[Run]) -> Figure | None:
    """λ along the first run that has one; in two variables, also the step that each λ would give."""
    run = next((run for run in runs if _dampings(run)), None)
    if run is None:
        return None
    is_flat = len(landscape.start) == 2 and landscape.is_least_squares
    figure = Figure(figsize=(9.6 if is_flat else 6.4, 4.1))
    figure.suptitle(f"{style.literal(landscape.name)}: the damping of {run.label}")
    axes = figure.add_subplot(1, 1 + is_flat, 1)
    iterations, lambdas, tries = np.array(_dampings(run)).T
    colour = run.line["color"]
    axes.semilogy(iterations, lambdas, color=colour, linewidth=1.2)
    for chosen, face, label in ((tries <= 1, colour, "first try"), (tries > 1, "white", "after a rejection")):
        size = 5 if len(tries) < 100 else 2.5
        marker = {"color": colour, "markerfacecolor": face, "markersize": size}
        axes.plot(iterations[chosen], lambdas[chosen], "o", label=label, **marker)
    axes.set(xlabel="iteration", ylabel="λ", title="λ rises until a step lowers f, then relaxes")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    if is_flat:
        _steps_by_damping(figure.add_subplot(1, 2, 2), landscape, colour)
    return figure


def spectra(landscape: Landscape, runs: Sequence[Run]) -> Figure:
    """Every eigenvalue of the Hessian, and of the Gauss-Newton matrix, along the best run."""
    run = min(runs, key=lambda run: run.values[-1])
    iterations = np.unique(np.linspace(0, run.result.nit, SNAPSHOTS).round().astype(int))
    points = run.points[iterations]
    matrices = {"Hessian ∇²f": [landscape.problem().hessian(x) for x in points]}
    if landscape.is_least_squares:
        matrices["Gauss-Newton JᵀJ"] = [landscape.problem().gauss_newton(x).dense() for x in points]

    figure = Figure(figsize=(4.2 * len(matrices) + 1.4, 3.9))
    figure.suptitle(f"{style.literal(landscape.name)}: curvature along the path of {run.label}")
    panels = figure.subplots(1, len(matrices), sharey=True, squeeze=False)[0]
    for axes, (title, stack) in zip(panels, matrices.items()):
        eigenvalues = np.linalg.eigvalsh(np.nan_to_num(stack))
        # Smaller ones are lost in the differences that the Hessian comes from.
        shown = np.abs(eigenvalues) > 1e-10 * np.abs(eigenvalues).max()
        when = np.broadcast_to(iterations[:, None], eigenvalues.shape)
        for sign, marker, colour, label in ((1, "o", POSITIVE, "positive"), (-1, "x", NEGATIVE, "negative")):
            chosen = shown & (sign * eigenvalues > 0)
            axes.plot(
                when[chosen], sign * eigenvalues[chosen], marker, color=colour, markersize=4, label=label
            )
        axes.set(title=title, xlabel="iteration", yscale="log" if shown.any() else "linear")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    panels[0].set_ylabel("size of each eigenvalue")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def _dampings(run: Run) -> list[tuple[int, float, int]]:
    """(iteration, λ, tries)"""
    steps = enumerate(iterate.step for iterate in run.result.history)
    return [(i, step.damping, step.trials) for i, step in steps if step and step.damping]


def _steps_by_damping(axes: Axes, landscape: Landscape, colour: str) -> None:
    """The curve x + p(λ) leaves the start straight downhill, and ends at the Gauss-Newton step."""
    start = np.array(landscape.start, dtype=float)
    G = landscape.problem().gauss_newton(start)

    def end(damping: float) -> Array:
        return start + G.solve(damping)

    curve = np.array([end(each) for each in (0, *np.geomspace(1e-10, 1e10, 400))])
    Terrain(landscape, curve).draw(axes)
    axes.plot(*curve.T, color=colour)
    axes.plot(*np.array([start, curve[0]]).T, ":", color="black", linewidth=1)
    axes.set_title("where the first step would land, for each λ")

    extent, labelled = np.ptp([axes.get_xlim(), axes.get_ylim()], axis=1), [start]
    for each in (0, *10.0 ** np.arange(-8, 9)):
        if min(np.linalg.norm((end(each) - other) / extent) for other in labelled) > 0.08:
            labelled.append(end(each))
            axes.plot(*end(each), "o", color=colour, markersize=5)
            text = f"λ = {each:g}" if each else "λ = 0: Gauss-Newton"
            side = 1 if end(each)[0] < np.mean(axes.get_xlim()) else -1
            placing: dict[str, Any] = {"ha": "left" if side > 0 else "right", "va": "center"}
            axes.annotate(
                text,
                end(each),
                (10 * side, 0),
                textcoords="offset points",
                fontsize=8.5,
                bbox=LABEL,
                **placing,
            )
