"""`minidl reproduce`: the paper's experiments."""

from typing import Annotated

from typer import Option

from minidl.tasks.cli import options as o


def reproduce(
    quick: Annotated[bool, Option("--quick", help="Short runs of one seed: a first look.")] = False,
    seeds: Annotated[int | None, Option(min=1, metavar="N", help="Runs of each optimizer.")] = None,
    out: o.Out = None,
    resume: o.Resume = False,
    backend: o.Backend = "numba",
    dtype: o.Dtype = "float32",
    data_dir: o.DataDir = None,
) -> None:
    """Repeat the paper's experiments, and judge its claims."""
    from dataclasses import replace

    from minidl.tasks.experiments.runner import Runner
    from minidl.tasks.paper import reproduce as paper

    size = paper.QUICK if quick else paper.FULL
    size = replace(size, seeds=seeds or size.seeds)
    paper.reproduce(Runner(data_dir), size, out, resume, backend, dtype)
