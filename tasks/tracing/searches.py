"""Inside one line search: its trials, and the steps that it would have accepted."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from minidl.interfaces import Array
from minidl.optim import SearchStep, StrongWolfe, Trial
from minidl.tasks.reports import style
from minidl.tasks.tracing.problems import Landscape
from minidl.tasks.tracing.runs import Run

MAX_PANELS = 3
ACCEPTABLE, BOUND = "#cdebd3", "#b2182b"


def line_searches(landscape: Landscape, runs: Sequence[Run]) -> Figure | None:
    """For each optimizer with a Wolfe search, φ above and φ′ below."""
    chosen = [(run, i) for run in runs if (i := _telling_iteration(run))][:MAX_PANELS]
    if not chosen:
        return None
    figure = Figure(figsize=(3.4 * len(chosen) + 2.8, 5.4))
    figure.suptitle(f"{style.literal(landscape.name)}: one line search, φ(α) = f(x + αd)")
    panels = figure.subplots(2, len(chosen), sharex="col", squeeze=False, height_ratios=[3, 2])
    for (run, iteration), (top, bottom) in zip(chosen, panels.T):
        _draw(top, bottom, landscape, run, iteration)
    entries = [entry for axes in panels[:, 0] for entry in zip(*axes.get_legend_handles_labels())]
    figure.legend(*zip(*entries), loc="outside lower center", ncols=3)
    return figure


def _telling_iteration(run: Run) -> int | None:
    """The earliest of the longest searches, among those whose trials fit on one linear axis."""
    if not isinstance(getattr(run.optimizer, "line_search", None), StrongWolfe):
        return None
    scores = {}
    for i, (before, after) in enumerate(pairwise(run.result.history), start=1):
        step = after.step
        if isinstance(step, SearchStep) and step.accepted and before.fun - after.fun > 1e-9 * abs(before.fun):
            alphas = sorted(trial.alpha for trial in step.search)
            legible = np.diff(alphas).min() > alphas[-1] / 25 and step.step_size > alphas[-1] / 5
            scores[i] = legible, len(alphas)
    return max(scores, key=scores.__getitem__, default=None)


def _draw(top: Axes, bottom: Axes, landscape: Landscape, run: Run, iteration: int) -> None:
    before, after = run.result.history[iteration - 1 : iteration + 1]
    step, search = after.step, vars(run.optimizer)["line_search"]
    assert isinstance(step, SearchStep)
    start, *trials = step.search
    alpha = np.linspace(0, max(2 * step.step_size, *(1.08 * trial.alpha for trial in trials)), 800)
    phi, slope = _along(landscape, before.x, (after.x - before.x) / step.step_size, alpha)

    ceiling = start.value + search.c1 * alpha * start.slope
    band = search.c2 * abs(start.slope)
    acceptable = (phi <= ceiling) & (np.abs(slope) <= band)

    for axes, curve in ((top, phi), (bottom, slope)):
        region = "both Wolfe conditions hold" if axes is top else None
        across = axes.get_xaxis_transform()
        axes.fill_between(alpha, 0, 1, where=acceptable, color=ACCEPTABLE, transform=across, label=region)
        axes.plot(alpha, curve, color=run.line["color"])
    top.plot(alpha, ceiling, "--", color=BOUND, linewidth=1, label="decrease: φ ≤ φ(0) + c₁αφ′(0)")
    bottom.axhline(band, linestyle=":", color=BOUND, linewidth=1.2, label="curvature: |φ′| ≤ c₂|φ′(0)|")
    bottom.axhline(-band, linestyle=":", color=BOUND, linewidth=1.2)

    depth = start.value - np.nanmin(phi)
    top.set(ylim=(start.value - 1.15 * depth, start.value + 1.3 * depth), ylabel="φ(α)")
    top.set_title(f"{run.label}, iteration {iteration} (c₂ = {search.c2:g})")
    steepest = max(abs(start.slope), -np.nanmin(slope))
    bottom.set(xlim=alpha[[0, -1]], ylim=(-1.3 * steepest, 1.6 * steepest), xlabel="α", ylabel="φ′(α)")
    bottom.locator_params(axis="x", nbins=5)
    _mark(top, trials, step.step_size)


def _along(landscape: Landscape, x: Array, d: Array, alphas: Array) -> tuple[Array, Array]:
    problem = landscape.problem()
    with np.errstate(all="ignore"):
        pairs = [problem.value_and_grad(x + alpha * d) for alpha in alphas]
    return np.array([f for f, _ in pairs]), np.array([g @ d for _, g in pairs])


def _mark(axes: Axes, trials: Sequence[Trial], accepted: float) -> None:
    """Number the trials. One that is too high to show sits at the top edge, with an arrow."""
    low, high = axes.get_ylim()
    edge = high - 0.06 * (high - low)
    axes.plot([], [], "o", color="black", markerfacecolor="white", markersize=9, label="trials, in order")
    axes.plot([], [], "o", color="black", markersize=9, label="the accepted trial")
    for number, trial in enumerate(trials, start=1):
        ink, paper = ("white", "black") if trial.alpha == accepted else ("black", "white")
        text, height = (str(number), trial.value) if trial.value <= edge else (f"{number}↑", edge)
        circle = {"boxstyle": "circle,pad=0.25", "facecolor": paper}
        axes.text(trial.alpha, height, text, color=ink, ha="center", va="center", fontsize=8, bbox=circle)
