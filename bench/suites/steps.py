"""Suites that time one step, update or pass, against the peers."""

import itertools
import statistics
from collections.abc import Sequence

from minidl.bench.harness.case import RULES, Case
from minidl.bench.harness.networks import SHAPES
from minidl.bench.harness.suite import Options
from minidl.bench.harness.timing import gflops, measure, speedup
from minidl.tasks.reports.table import Row, Table

TASKS = [Case("cifar10", 1000), Case("mnist", 64), Case("mnist-small", 64), Case("flappy", 32)]
TASKS += [Case("cartpole", 32), Case("cifar10-resnet", 128), Case("shakespeare", 32)]
WIDE_BATCHES = {16: 256, 24: 100, 40: 48, 56: 12, 96: 32, 128: 6, 224: 4}
"""The batch size for each side of the image."""


def sgd(options: Options) -> Table:
    return Table("An SGD step", versus(TASKS, options, others=["JAX", "numpy"]))


def lm(options: Options) -> Table:
    sizes = {"mnist": 64, "cifar10": 128, "flappy": 32, "sinc": 1000}
    rows: dict[str, Row] = {}
    for name, batch in sizes.items():  # one process each, for the sake of the peak memory
        rows |= versus([Case(name, batch, "lm")], options, memory=True)
    return Table("An exact LM step", rows, "The peer is torch-levenberg-marquardt, with Cholesky.")


def lbfgs(options: Options) -> Table:
    cases = [Case("mnist", 256, "lbfgs"), Case("mnist-small", 1000, "lbfgs"), Case("cifar10", 1000, "lbfgs")]
    return Table("An L-BFGS iteration", versus(cases, options))


def per_sample(options: Options) -> Table:
    sizes = {"cifar10": 128, "mnist": 64, "mnist-small": 64, "flappy": 32, "cartpole": 32}
    cases = [Case(name, batch, job="per-sample") for name, batch in sizes.items()]
    return Table("Per-sample gradients", versus(cases, options))


def random(options: Options) -> Table:
    batches = itertools.cycle([32, 50, 64, 100, 128, 24, 200])
    rows = versus([Case(f"random-{seed}", batch) for seed, batch in zip(range(20), batches)], options)
    return Table("Random networks", with_summary(rows))


def wide(options: Options) -> Table:
    batches = {"vgg-128-channels": 128, "vgg-256-channels": 64, "vgg-224-pixels": 8}
    batches |= {f"wide-{side}": batch for side, batch in WIDE_BATCHES.items()}
    rows = versus([Case(name, batch) for name, batch in batches.items()], options)
    return Table("Wide networks", with_summary(rows))


def shapes(options: Options) -> Table:
    cases = [Case(name, 100) for name in SHAPES]
    cases += [Case(name, batch) for name in ("cifar10", "dense-deep") for batch in (1, 7, 100, 4096)]
    cases += [Case("mnist", 1), Case("mnist", 7), Case("dense-wide", 1), Case("dense-wide", 7)]
    cases += [Case(name, 100, dtype="float64") for name in ("cifar10", "mnist", "dense-wide")]
    cases += [Case(name, 1, job="inference") for name in ("cifar10", "mnist", "flappy", "cartpole")]
    cases += [Case(name, 1000, job="inference") for name in ("cifar10", "mnist")]
    return Table("Other shapes", versus(list(dict.fromkeys(cases)), options))


def updates(options: Options) -> Table:
    cases = [Case("dense-9999-1000", 4, name, job="update") for name in RULES]
    return Table("An update of 10 million parameters", versus(cases, options))


def with_summary(rows: dict[str, Row]) -> dict[str, Row]:
    """The rows, followed by the geometric mean and the lowest of their speedups."""
    speedups = [row["speedup"] for row in rows.values() if isinstance(row["speedup"], float)]
    if speedups:
        rows["geometric mean"] = {"speedup": statistics.geometric_mean(speedups)}
        rows["lowest"] = {"speedup": min(speedups)}
    return rows


def versus(
    cases: Sequence[Case], options: Options, others: Sequence[str] = (), memory: bool = False
) -> dict[str, Row]:
    """One row per case, with our time beside PyTorch's."""
    cases, ours = options.select(cases), options.backends[0]
    contenders = list(dict.fromkeys([ours, "PyTorch", *others])) if options.peers else [ours]
    timings = {name: measure(name, cases, options) for name in contenders}
    rows: dict[str, Row] = {}
    for case in cases:
        timed = {name: timings[name][case] for name in contenders if case in timings[name]}
        peer = timed.get("PyTorch")
        rows[str(case)] = {
            **{f"{name} ms": timed[name].milliseconds if name in timed else "skipped" for name in contenders},
            "speedup": speedup(timed.get(ours), peer),
            "GFLOP/s": gflops(case, timed.get(ours)),
            **{f"{name} MB": timing.megabytes for name, timing in timed.items() if memory},
            "error": max((timing.error for timing in timed.values()), default=None),
            "PyTorch's settings": peer.describe_settings() if peer else None,
        }
    return rows
