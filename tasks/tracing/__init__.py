"""`minidl trace`: pictures of optimizers at work on a small problem."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from PIL import Image

from minidl import optim
from minidl.tasks.reports import style
from minidl.tasks.reports.table import Row, Table
from minidl.tasks.tracing import curvature, paths, problems, searches
from minidl.tasks.tracing.runs import Run, race
from minidl.validation import require_whole

OPTIMIZERS = ("gd", "momentum", "adam", "cg", "lbfgs")
"""The default; a sum of squares adds `lm`."""

PICTURES = {
    "paths": paths.paths,
    "convergence": paths.convergence,
    "line-search": searches.line_searches,
    "damping": curvature.damping,
    "spectra": curvature.spectra,
}
"""Each gives a figure, or None if these runs have nothing for it to show."""


def trace(
    problem: str = "rosenbrock",
    optimizers: Sequence[str] | None = None,
    *,
    out: Path,
    start: Sequence[float] | None = None,
    steps: int = 500,
    lr: float | None = None,
    gif: bool = False,
) -> list[Path]:
    """Run the optimizers, print how each ended, and write the pictures as `out/PROBLEM-*.png`."""
    require_whole(1, steps=steps)
    landscape = problems.find(problem, start)
    names = optimizers or OPTIMIZERS + ("lm",) * landscape.is_least_squares
    runs = race(landscape, names, steps, lr)
    Table(landscape.name, {run.name: _row(run) for run in runs}, names="optimizer").show()

    out.mkdir(parents=True, exist_ok=True)
    written = []
    with matplotlib.rc_context(style.RC):
        for name, draw in PICTURES.items():
            if figure := draw(landscape, runs):
                written.append(out / f"{landscape.name}-{name}.png")
                figure.savefig(written[-1])
        if gif:
            written.append(out / f"{landscape.name}.gif")
            _save_gif(paths.film(landscape, runs), written[-1])
    return written


def _row(run: Run) -> Row:
    result = run.result
    status = optim.Status.CONVERGED if result.status is optim.Status.STOPPED else result.status
    counts = {"iterations": result.nit, "evaluations": result.nfev}
    return {"lr": run.lr, **counts, "f": run.values[-1], "status": status}


def _save_gif(figures: Iterable[Figure], path: Path) -> None:
    frames = []
    for figure in figures:
        figure.savefig(pixels := io.BytesIO(), format="rgba", dpi="figure")
        frames.append(
            Image.frombytes("RGBA", figure.canvas.get_width_height(), pixels.getvalue()).convert("RGB")
        )
    # One palette serves all frames, or the colours would flicker.
    palette = frames[-1].quantize(method=Image.Quantize.FASTOCTREE)
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    first.save(path, save_all=True, append_images=rest, duration=[200] * len(rest) + [2000], loop=0)
