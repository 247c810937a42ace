"""Pictures of a solution, and of its distance from the exact one."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import CenteredNorm, LogNorm
from matplotlib.figure import Figure

from minidl import Sequential
from minidl.tasks.equations.problems import PDE
from minidl.tasks.reports import style

PIXELS = 201
STYLE: dict[Any, Any] = style.RC | {"axes.grid": False}


@matplotlib.rc_context(STYLE)
def solutions(problem: PDE, models: Mapping[str, Sequential]) -> Figure:
    """The first model's solution, and the error of each model, all on one scale."""
    (across, (left, right)), (up, (bottom, top)) = problem.axes.items()
    grid = np.meshgrid(np.linspace(left, right, PIXELS), np.linspace(bottom, top, PIXELS))
    x = np.stack(grid, axis=-1).reshape(-1, 2)
    models = {style.literal(name): model for name, model in models.items()}
    u, exact = {name: model(x)[:, 0] for name, model in models.items()}, problem.exact(x)
    errors = {name: np.maximum(abs(values - exact), 1e-17) for name, values in u.items()}
    low = min(np.quantile(error, 0.05) for error in errors.values())
    scale = LogNorm(low, max(10 * low, *(error.max() for error in errors.values())))

    first = next(iter(u))
    panels: list[Any] = [(f"u, from {first}", u[first], "RdBu_r", CenteredNorm())]
    for name, model in models.items():
        title = f"|u − exact|, {name} (relative {problem.error(model):.1e})"
        panels.append((title, errors[name], "magma", scale))
    columns = math.ceil(len(panels) / math.ceil(len(panels) / 4))
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(3.9 * columns, 0.3 + 3 * rows))
    for i, (title, values, colours, norm) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, i + 1, xlabel=across, ylabel=up)
        axes.set_title(title, fontsize=9.5)
        pixels, extent = values.reshape(PIXELS, PIXELS), (left, right, bottom, top)
        figure.colorbar(axes.imshow(pixels, colours, norm, aspect="auto", origin="lower", extent=extent))
    figure.suptitle(problem.title)
    return figure


@matplotlib.rc_context(STYLE)
def save(problem: PDE, models: Mapping[str, Sequential], path: Path) -> None:
    solutions(problem, models).savefig(path)
