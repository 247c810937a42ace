"""`trace`: run optimizers on a function, and draw what they did."""

import base64
from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from minidl.tasks.reports import style
from minidl.tasks.reports.table import Row, Table
from minidl.tasks.runs import entries, folders
from minidl.tasks.tracing import convergence, curvature, exports, paths, problems, searches, step_control
from minidl.tasks.tracing.drawing import png
from minidl.tasks.tracing.runs import Run, default_optimizers, run_all

PICTURES = {
    "paths": paths.paths,
    "convergence": convergence.convergence,
    "line-search": searches.line_searches,
    "trust-region": step_control.trust_regions,
    "damping": step_control.damping,
    "spectra": curvature.spectra,
}
"""Each gives a figure, or None if these runs have nothing for it to show."""


def trace(
    fun: Callable[..., Any] | str,
    x0: Any = None,
    optimizers: entries.Optimizers | None = None,
    jac: Callable[..., Any] | bool | None = None,
    *,
    args: Any = (),
    hess: Callable[..., Any] | None = None,
    hessp: Callable[..., Any] | None = None,
    steps: int = 500,
    lr: float | None = None,
) -> "Trace":
    """Minimize `fun` from x0 with each optimizer, for at most `steps` iterations, and draw the runs.

    fun: returns a number f, or residuals r for f = ½‖r‖². It may also name a built-in problem.
    optimizers: a list of names or optimizers, or a dict from your own labels to those.
    jac, args, hess, hessp: as in `optim.minimize`.
    lr: for the methods that need a learning rate. By default each gets the best stable one from a grid.
    """
    landscape = problems.find(fun, x0, jac=jac, args=args, hess=hess, hessp=hessp)
    factories = entries.factories(default_optimizers(landscape) if optimizers is None else optimizers)
    return Trace(landscape, run_all(landscape, factories, {}, steps, lr))


class Trace:
    """The runs of `trace`. It prints as a table, and a notebook shows the figures too."""

    def __init__(self, landscape: problems.Landscape, runs: Sequence[Run]) -> None:
        self.landscape, self.runs = landscape, runs
        self.results = {run.name: run.result for run in runs}
        """What `minimize` or `least_squares` returned, by optimizer."""
        self.figures: dict[str, Figure] = {}
        """Matplotlib figures, by name."""
        with matplotlib.rc_context(style.RC):
            for name, draw in PICTURES.items():
                if figure := draw(landscape, runs):
                    figure.fix_layout()
                    self.figures[name] = figure

    def table(self) -> Table:
        rows: dict[str, Row] = {
            run.name: {
                "lr": None if run.lr is None else f"{run.lr:g}",
                "iterations": run.result.nit,
                "evaluations": run.result.nfev,
                "f": f"{run.values[-1]:.6g}",
                "gradient norm": f"{run.result.history[-1].grad_norm:.2g}",
                "status": run.status,
            }
            for run in self.runs
        }
        form = ": f = ½‖r‖² of its residuals r" if self.landscape.is_least_squares else ""
        return Table(self.landscape.name + form, rows, names="optimizer")

    def files(self, gif: bool = False) -> dict[str, bytes]:
        """What `save` writes, by file name."""
        files = {f"-{name}.png": png(figure) for name, figure in self.figures.items()}
        files["-iterates.csv"] = exports.iterates_csv(self.runs)
        files["-results.json"] = exports.results_json(self.landscape, self.runs)
        if gif:
            with matplotlib.rc_context(style.RC):
                files[".gif"] = exports.gif(paths.animation(self.landscape, self.runs))
        return {self.landscape.name + ending: content for ending, content in files.items()}

    def save(self, folder: str | PathLike[str], gif: bool = False) -> list[Path]:
        """Write the figures, the numbers and, if asked, an animation. No other file is overwritten."""
        return folders.write_new(Path(folder).expanduser(), self.files(gif))

    def __repr__(self) -> str:
        return str(self.table()).strip("\n")

    def _repr_html_(self) -> str:
        images = [
            f'<p><img alt="{name}" src="data:image/png;base64,{base64.b64encode(png(figure)).decode()}"></p>'
            for name, figure in self.figures.items()
        ]
        return self.table().html() + "".join(images)
