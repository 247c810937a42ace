"""Inside one line search: its trials, and the steps that it would have accepted."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes

from minidl.interfaces import Array
from minidl.optim import Armijo, SearchStep, StrongWolfe, Trial
from minidl.tasks.tracing.drawing import Picture, legend_entries, picture
from minidl.tasks.tracing.problems import OUTSIDE_DOMAIN, Landscape
from minidl.tasks.tracing.runs import Run

MAX_PANELS = 3
ACCEPTABLE, BOUND = "#cdebd3", "#b2182b"


def line_searches(landscape: Landscape, runs: Sequence[Run]) -> Picture | None:
    """For each optimizer with a Wolfe or an Armijo search, φ above and φ′ below."""
    chosen = [(run, i) for run in runs if (i := _clearest_iteration(run))][:MAX_PANELS]
    if not chosen:
        return None
    figure = picture(landscape.name, "one line search, φ(α) = f(x + αd)", 3.4 * len(chosen) + 1, 5.0)
    panels = figure.subplots(2, len(chosen), sharex="col", squeeze=False, height_ratios=[3, 2])
    for (run, iteration), (top, bottom) in zip(chosen, panels.T):
        _draw(top, bottom, landscape, run, iteration)
    figure.legend_below(legend_entries(*panels.flat))
    return figure


def _clearest_iteration(run: Run) -> int | None:
    """The first search with the most trials, among those whose trials lie far enough apart to draw."""
    if not isinstance(getattr(run.optimizer, "line_search", None), StrongWolfe | Armijo):
        return None
    scores = {}
    for i, (before, after) in enumerate(pairwise(run.result.history), start=1):
        step = after.step
        if isinstance(step, SearchStep) and before.fun - after.fun > 1e-9 * abs(before.fun):
            alphas = sorted(trial.alpha for trial in step.search)
            # With an `lr`, the step that was taken is none of the trials.
            if step.step_size in alphas[1:] and np.diff(alphas).min() > alphas[-1] / 14:
                scores[i] = step.step_size > alphas[-1] / 5, len(alphas)
    return max(scores, key=scores.__getitem__, default=None)


def _draw(top: Axes, bottom: Axes, landscape: Landscape, run: Run, iteration: int) -> None:
    before, after = run.result.history[iteration - 1 : iteration + 1]
    step, search = after.step, vars(run.optimizer)["line_search"]
    assert isinstance(step, SearchStep)
    start, *trials = step.search
    alpha = np.linspace(0, max(2 * step.step_size, *(1.08 * trial.alpha for trial in trials)), 400)
    phi, slope = _along(landscape, before.x, after.direction, alpha)

    ceiling = start.value + search.c1 * alpha * start.slope
    top.plot(alpha, ceiling, "--", color=BOUND, linewidth=1, label="decrease: φ ≤ φ(0) + c₁αφ′(0)")
    acceptable, rule = phi <= ceiling, "Armijo"
    if isinstance(search, StrongWolfe):
        band = search.c2 * abs(start.slope)
        acceptable, rule = acceptable & (np.abs(slope) <= band), f"Wolfe, c₂ = {search.c2:g}"
        label = "curvature: |φ′| ≤ c₂|φ′(0)|"
        for bound in (band, -band):
            bottom.axhline(bound, linestyle=":", color=BOUND, linewidth=1.2, label=label)

    for axes, curve in ((top, phi), (bottom, slope)):
        across = axes.get_xaxis_transform()
        axes.fill_between(
            alpha, 0, 1, where=acceptable, color=ACCEPTABLE, transform=across, label="acceptable α"
        )
        axes.plot(alpha, curve, color=run.line["color"])

    depth = start.value - min(phi[np.isfinite(phi)].min(), after.fun)
    top.set(ylim=(start.value - 1.15 * depth, start.value + 1.3 * depth), ylabel="φ(α)")
    top.set_title(f"{run.label}\niteration {iteration} ({rule})", fontsize=9.5)
    steepest = -slope[np.isfinite(slope)].min()
    bottom.set(xlim=alpha[[0, -1]], ylim=(-1.3 * steepest, 1.6 * steepest), xlabel="α", ylabel="φ′(α)")
    bottom.locator_params(axis="x", nbins=4)
    _mark(top, trials, step.step_size)


def _along(landscape: Landscape, x: Array, d: Array, alphas: Array) -> tuple[Array, Array]:
    """φ and φ′ at each α."""
    problem, (phi, slope) = landscape.problem(), np.full((2, len(alphas)), np.nan)
    for i, alpha in enumerate(alphas):
        with np.errstate(all="ignore"), suppress(*OUTSIDE_DOMAIN):
            phi[i], g = problem.value_and_grad(x + alpha * d)
            slope[i] = g @ d
    return phi, slope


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
