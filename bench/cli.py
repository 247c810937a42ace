"""The `minidl-bench` command."""

import dataclasses
import importlib
import json
import sys
from contextlib import nullcontext, suppress
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from minidl.bench.harness import report
from minidl.bench.harness.suite import Options, Skipped
from minidl.tasks.cli.options import names as words
from minidl.tasks.reports.table import Table
from minidl.tasks.runs import environment, folders
from minidl.tasks.runs.results import write_json

# Each suite's function, imported on use, and what it measures.
SUITES = {
    "sgd": ("steps.sgd", "an SGD step on the tasks' networks, against PyTorch and JAX"),
    "backends": ("backends.backends", "backend × dtype × network × optimizer × batch size"),
    "lm": ("steps.lm", "an exact LM step, against torch-levenberg-marquardt"),
    "lbfgs": ("steps.lbfgs", "an L-BFGS iteration"),
    "per-sample": ("steps.per_sample", "per-sample gradients, against vmap(grad)"),
    "hvp": ("hessian.hvp", "Hessian-vector products, and the largest eigenvalue"),
    "random": ("steps.random", "an SGD step on 20 random networks"),
    "wide": ("steps.wide", "an SGD step on 10 wide convolutional networks"),
    "shapes": ("steps.shapes", "other kernels, widths and batches; float64; inference"),
    "updates": ("steps.updates", "each update rule on 10 million parameters"),
    "train": ("commands.train", "a whole `minidl train` process, against a PyTorch script"),
    "start-up": ("commands.start_up", "--help, the first step, gradient checks and data loading"),
    "cpus": ("machine.cpus", "the kernels compiled for AVX2 and for a generic CPU"),
    "busy": ("machine.busy", "a step while one core is busy"),
    "growth": ("growth.growth", "ten times the data, full-batch LM included"),
    "long-run": ("growth.long_run", "memory over 100,000 steps"),
    "mgh": ("mgh.suite", "the Moré-Garbow-Hillstrom problems, against SciPy"),
    "newton": ("mgh.newton", "Newton and trust-region methods on the same problems, against SciPy"),
    "mgh-fits": ("mgh.fits", "least_squares on the same problems with no Jacobian, against SciPy"),
    "curves": ("curves.suite", "everyday curve fits, against SciPy's trf and lm"),
    "plain-lbfgs": ("plain_lbfgs.suite", "L-BFGS on a plain function, against L-BFGS-B"),
    "tables": ("tables.suite", "MLPRegressor against scikit-learn's, on noisy and clean tables"),
    "equations": ("equations.suite", "LM on differential equations, against PyTorch and JAX"),
    "games": ("games.suite", "DQN against Stable-Baselines3, and Flappy Bird's speed"),
    "mpi": ("mpi.suite", "two ranks against one"),
    "race": ("races.race", "time to a test accuracy: StochasticLM against tuned Adam"),
    "race-tuning": ("races.tuning", "the tuning that chose the race's settings"),
    "defaults": ("accuracy.defaults", "accuracy with no tuning"),
    "sinc": ("accuracy.sinc", "LM against tuned Adam in equal time"),
}
TRAINING = ("race", "race-tuning", "defaults", "sinc")
GROUPS = {"all": [name for name in SUITES if name not in TRAINING]}

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
GRID = "For `backends`: comma-separated"


@app.command(
    epilog="\b\nSuites:\n"
    + "".join(f"  {name:12} {about}\n" for name, (_, about) in SUITES.items())
    + f"  {'all':12} every suite above `{TRAINING[0]}`"
)
def bench(
    suites: Annotated[list[str] | None, Argument(help="By default, sgd and backends.")] = None,
    only: Annotated[str, Option(help="Only the cases whose name contains this text.")] = "",
    peers: Annotated[bool, Option(help="Time the installed peers too.")] = True,
    compile: Annotated[bool, Option("--compile", help="Let PyTorch try torch.compile.")] = False,
    seconds: Annotated[float, Option(min=0.01, help="How long to repeat each step.")] = Options.seconds,
    backend: Annotated[str, Option(help="The first is compared with the peers.")] = "numba,numpy,cupy",
    model: Annotated[str | None, Option(help=f"{GRID} networks, or your own as net.py:make.")] = None,
    input_shape: Annotated[str | None, Option(help="One input of your model, such as 1,28,28.")] = None,
    optimizer: Annotated[str | None, Option(help=f"{GRID} optimizers.")] = None,
    dtype: Annotated[str | None, Option(help=f"{GRID} dtypes.")] = None,
    batch_size: Annotated[str | None, Option(help=f"{GRID} batch sizes.")] = None,
    data_dir: Annotated[Path | None, Option(help="Where MNIST and CIFAR-10 are (or MINIDL_DATA).")] = None,
    out: Annotated[Path | None, Option(help="A folder for results.json, results.md and the plots.")] = None,
    page: Annotated[Path | None, Option(help="A Markdown file whose tables to refresh.")] = None,
    baseline: Annotated[Path | None, Option(help="Fail if a speedup is below this results.json's.")] = None,
    tolerance: Annotated[float, Option(min=0, max=1, help="How far a speedup may fall: 0.15 is 15%.")] = 0.15,
) -> None:
    """Time minidl's backends and other libraries (the peers), and check that their results agree."""
    axes: dict[str, Any] = {
        "networks": words(model),
        "optimizers": words(optimizer),
        "dtypes": words(dtype),
        "batch_sizes": _sizes(batch_size, "--batch-size"),
        "input_shape": _sizes(input_shape, "--input-shape"),
    }
    axes = {name: tuple(values) for name, values in axes.items() if values}
    backends = tuple(words(backend, Options.backends))
    options = Options(only, peers, compile, seconds, data_dir, backends, **axes)
    names = suites or (["backends"] if axes else ["sgd", "backends"])
    names = list(dict.fromkeys(name for asked in names for name in GROUPS.get(asked, [asked])))
    if unknown := [name for name in names if name not in SUITES]:
        raise ValueError(f"unknown suite {unknown[0]!r}: choose from {', '.join([*SUITES, *GROUPS])}")
    if axes and "backends" not in names:
        raise ValueError("--model, --optimizer, --dtype and --batch-size are for `backends` alone")
    if unknown := [name for name in options.backends if name not in Options.backends]:
        raise ValueError(f"unknown backend {unknown[0]!r}: choose from numba, numpy, cupy")
    earlier = _read(baseline) if baseline else None

    tables: dict[str, Table] = {}
    with folders.locked(out) if out else nullcontext():
        if out:
            folders.refuse_to_overwrite(out, ("results.json", "results.md", *(f"{n}.png" for n in names)))
        if page:
            report.check_page(page, names)
        for name in names:
            if table := _run(name, options):
                tables[name] = table
                table.show()
                _write(name, tables, options, out, page)
    if only and not tables:
        raise ValueError(f"no case ran whose name contains {only!r}")
    if earlier is not None and (fallen := report.regressions(tables, earlier, tolerance)):
        sys.exit("\n".join(fallen))


def _sizes(listed: str | None, option: str) -> list[int]:
    if not all(word.isdecimal() and int(word) > 0 for word in words(listed)):
        raise ValueError(f"{option} takes positive whole numbers, not {listed!r}")
    return [int(word) for word in (listed or "").split(",") if word.strip()]


def _run(name: str, options: Options) -> Table | None:
    module, function = SUITES[name][0].split(".")
    print(f"Running {name}: {SUITES[name][1]}", file=sys.stderr)
    try:
        table: Table = getattr(importlib.import_module(f"minidl.bench.suites.{module}"), function)(options)
    except Skipped as skipped:
        print(f"Skipped {name}: {skipped}")
        return None
    return table if table.rows else None


def _write(
    name: str, tables: dict[str, Table], options: Options, out: Path | None, page: Path | None
) -> None:
    """Save the suite that has just finished, so that an interruption loses no earlier one."""
    table = tables[name]
    if out:
        suites = {name: dataclasses.asdict(table) for name, table in tables.items()}
        asked = dataclasses.asdict(options) | {"data_dir": options.data_dir and str(options.data_dir)}
        write_json(out / "results.json", {"environment": _environment(), "options": asked, "suites": suites})
        report.write_page(out / "results.md", name, table)
        report.plot(table, out / f"{name}.png")
    if page:
        report.write_page(page, name, table)


def _environment() -> dict[str, str]:
    facts = environment.describe()
    for peer in ("torch", "torch-levenberg-marquardt", "jax", "stable-baselines3"):
        with suppress(metadata.PackageNotFoundError):
            facts[peer] = metadata.version(peer)
    return facts


def _read(path: Path) -> dict[str, Table]:
    try:
        return {name: Table(**table) for name, table in json.loads(path.read_bytes())["suites"].items()}
    except (ValueError, TypeError, KeyError, AttributeError):
        raise ValueError(f"{path} is not a results.json from minidl-bench") from None


def main() -> None:
    try:
        app(prog_name="minidl-bench")
    except (ValueError, TypeError, MemoryError, OSError) as error:
        sys.exit(f"error: {error}")
