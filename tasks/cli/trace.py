"""`minidl trace`: pictures of optimizers at work."""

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
    jac: Annotated[
        str | None,
        Option(metavar="FILE.py:NAME", help="Your function's gradient, or its residuals' Jacobian."),
    ] = None,
    hess: Annotated[str | None, Option(metavar="FILE.py:NAME", help="Your function's Hessian.")] = None,
    steps: Annotated[int, Option(min=1, metavar="N", help="The most steps that an optimizer takes.")] = 500,
    lr: Annotated[
        float | None, Option(metavar="X", help="The learning rate, for the methods that need one.")
    ] = None,
    set_: o.Set = None,
    gif: Annotated[bool, Option("--gif", help="Also animate the paths.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Default: a new folder under runs/.")] = None,
) -> None:
    """Draw paths, convergence, line searches, trust regions and curvature."""
    from minidl.tasks.runs import entries, folders, plugins
    from minidl.tasks.tracing import problems, runs
    from minidl.tasks.tracing.api import Trace

    derivatives = {name: plugins.load(spec) for name, spec in {"jac": jac, "hess": hess}.items() if spec}
    landscape = problems.find(problem, o.numbers(start, "--start"), **derivatives)
    names = o.names(optimizers, runs.default_optimizers(landscape))
    settings = o.optimizer_options(names, None, set_)
    shown = Trace(landscape, runs.run_all(landscape, entries.factories(names), settings, steps, lr))
    shown.table().show()
    print(*shown.save(folders.choose("trace", out), gif), sep="\n")
