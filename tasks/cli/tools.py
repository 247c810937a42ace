"""The subcommands besides `compare`, `train` and `tune`. Each imports what it needs when it runs."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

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
    from minidl.tasks.experiments.runner import Runner
    from minidl.tasks.paper import reproduce as paper

    size = paper.QUICK if quick else paper.FULL
    size = replace(size, seeds=seeds or size.seeds)
    paper.reproduce(Runner(data_dir), size, out, resume, backend, dtype)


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
    out: o.Out = None,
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


def gradcheck(
    model: Annotated[str | None, Option(metavar="NAME", help="A task's network, or net.py:make.")] = None,
    input_shape: Annotated[str | None, Option(metavar="C,H,W", help="The shape of one sample.")] = None,
    plot: Annotated[Path | None, Option(metavar="FILE", help="Plot the error against the step size.")] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="Decides the points and directions.")] = 0,
    backend: o.Backend = "numba",
) -> None:
    """Check every derivative against finite differences."""
    from minidl.tasks.experiments.gradcheck import gradcheck

    shape = tuple(map(int, o.numbers(input_shape, "--input-shape") or ())) or None
    if not gradcheck(backend=backend, model=model, input_shape=shape, seed=seed, plot=plot):
        raise Exit(1)


def play(
    game: Annotated[str, Argument(metavar="GAME|DIR", help="A game, or the folder of a run to watch.")],
    agent: Annotated[
        Path | None, Option(metavar="PATH", help="A run's folder or model. With none, you play flappy.")
    ] = None,
    gif: Annotated[Path | None, Option(metavar="FILE", help="Write a GIF, and open no window.")] = None,
    episodes: Annotated[int | None, Option(min=1, metavar="N", help="How many to play.")] = None,
    seconds: Annotated[float | None, Option(metavar="S", help="Stop after this much play.")] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="Decides the episodes.")] = 0,
    backend: o.Backend = "numba",
) -> None:
    """Watch a trained agent, or play Flappy Bird yourself."""
    from minidl.tasks import rl
    from minidl.tasks.runs import folders

    if agent is None and Path(game).exists() and game not in ("cartpole", "flappy"):
        game, agent = folders.task_of(Path(game)), Path(game)
    scores = rl.play(game, agent, gif=gif, episodes=episodes, seed=seed, seconds=seconds, backend=backend)
    print(*scores, sep="\n")


def sample(
    run: Annotated[Path, Argument(metavar="DIR|FILE", help="A run's folder, or a saved model.")],
    prompt: Annotated[str, Option(metavar="TEXT", help="The start of the text.", show_default=False)] = "\n",
    length: Annotated[int, Option(min=0, metavar="N", help="How many characters to add.")] = 500,
    temperature: Annotated[float, Option(metavar="T", help="Lower is safer, and higher more varied.")] = 0.8,
    seed: Annotated[int, Option(min=0, metavar="N", help="Decides the random draws.")] = 0,
) -> None:
    """Write text with a trained shakespeare model."""
    from minidl import load
    from minidl.tasks import text

    model = load(run / "checkpoint.npz" if run.is_dir() else run, backend="numpy")
    print(text.sample(model, prompt, length=length, temperature=temperature, seed=seed))
