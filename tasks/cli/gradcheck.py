"""`minidl gradcheck`: every derivative against finite differences."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from minidl.tasks.cli import options as o


def gradcheck(
    model: Annotated[str | None, Option(metavar="NAME", help="A task's network, or net.py:make.")] = None,
    input_shape: Annotated[str | None, Option(metavar="C,H,W", help="The shape of one sample.")] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Plot the error against the step size.")] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="Decides the points and directions.")] = 0,
    backend: Annotated[str, Option(metavar="NAME", help="numba, numpy or cupy.")] = "numba",
) -> None:
    """Check every derivative against finite differences."""
    from minidl.tasks.experiments.gradcheck import gradcheck

    shape = tuple(map(int, o.numbers(input_shape, "--input-shape") or ())) or None
    if not gradcheck(backend=backend, model=model, input_shape=shape, seed=seed, plot=plot):
        raise typer.Exit(1)
