"""What second-order methods see: the eigenvalues of the Hessian and of the Gauss-Newton matrix."""

from collections.abc import Sequence

import numpy as np

from minidl.tasks.tracing.drawing import Picture, count_on_x, legend_entries, picture
from minidl.tasks.tracing.problems import Landscape
from minidl.tasks.tracing.runs import Run

SNAPSHOTS = 40
POSITIVE, NEGATIVE = "#0072B2", "#b2182b"


def spectra(landscape: Landscape, runs: Sequence[Run]) -> Picture:
    """Every eigenvalue along the run that ended lowest."""
    run = min(runs, key=lambda run: run.values[-1])
    # With no derivatives given, a Hessian costs about 4n² evaluations.
    is_costly = not landscape.derivatives.get("jac") and len(landscape.start) > 30
    iterations = np.unique(np.linspace(0, run.result.nit, 4 if is_costly else SNAPSHOTS).round().astype(int))
    points = run.points[iterations]
    with np.errstate(all="ignore"):
        matrices = {"Hessian ∇²f": [landscape.problem().hessian(x) for x in points]}
        if landscape.is_least_squares:
            matrices["Gauss-Newton JᵀJ"] = [landscape.problem().gauss_newton(x).dense() for x in points]

    figure = picture(landscape.name, "curvature along the lowest path", 4.2 * len(matrices) + 0.8, 3.9)
    panels = figure.subplots(1, len(matrices), sharey=True, squeeze=False)[0]
    for axes, (title, stack) in zip(panels, matrices.items()):
        eigenvalues = np.linalg.eigvalsh([H if np.isfinite(H).all() else np.zeros_like(H) for H in stack])
        # Smaller ones are lost in the error of finite differences.
        shown = np.abs(eigenvalues) > 1e-10 * np.abs(eigenvalues).max(axis=1, keepdims=True)
        when = np.broadcast_to(iterations[:, None], eigenvalues.shape)
        for sign, marker, colour, label in ((1, "o", POSITIVE, "positive"), (-1, "x", NEGATIVE, "negative")):
            chosen = shown & (sign * eigenvalues > 0)
            axes.plot(when[chosen], abs(eigenvalues[chosen]), marker, color=colour, markersize=4, label=label)
        axes.set_title(title + ("" if shown.all() else "\n(eigenvalues too near 0 to measure are left out)"))
        count_on_x(axes, f"iteration of {run.label}")
    sizes = np.concatenate([line.get_ydata() for axes in panels for line in axes.lines])
    low, high = (sizes.min(), sizes.max()) if sizes.size else (1, 1)
    panels[0].set(ylim=(low / 4, high * 4), yscale="log", ylabel="size of each eigenvalue")
    figure.legend_below(legend_entries(*panels))
    return figure
