"""`minidl trace`: pictures of optimizers at work."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from minidl.tasks.cli import options as o


def trace(
    problem: Annotated[
        str, Argument(help="rosenbrock, quadratic, beale, himmelblau, network, or your own as file.py:name.")
    ] = "rosenbrock",
    optimizers: Annotated[str | None, Option(metavar="A,B", help=f"From {o.OPTIMIZERS}.")] = None,
    start: Annotated[str | None, Option(metavar="X,Y", help="Where the paths begin.")] = None,
    steps: Annotated[int, Option(min=1, metavar="N", help="The most steps that an optimizer takes.")] = 500,
    lr: Annotated[float | None, Option(metavar="X", help="The learning rate.")] = None,
    gif: Annotated[bool, Option("--gif", help="Also animate the paths.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: a new folder under runs/.")] = None,
) -> None:
    """Draw paths, line searches, damping and curvature."""
    from minidl.tasks.runs import folders
    from minidl.tasks.tracing import trace

    folder, point = folders.choose("trace", out), o.numbers(start, "--start")
    pictures = trace(
        problem, o.names(optimizers) or None, out=folder, start=point, steps=steps, lr=lr, gif=gif
    )
    print(*pictures, sep="\n")
