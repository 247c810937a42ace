"""How time and memory grow with the data, and with the length of a run."""

import time

import numpy as np

import minidl as dl
from minidl import optim
from minidl.bench.harness.case import LM_DAMPING
from minidl.bench.harness.process import isolated, peak_megabytes
from minidl.bench.harness.suite import Options, dataset
from minidl.tasks import networks
from minidl.tasks.reports.table import Row, Table

INNER_ITERATIONS = 5
JOBS = ("full-batch LM iteration", "full-batch L-BFGS step", "Adam epoch", "StochasticLM epoch", "inference")


def growth(options: Options) -> Table:
    rows: dict[str, Row] = {}
    for job in options.select(JOBS):
        (small, before), (large, after) = (isolated(_work, job, n, options) for n in (5_000, 50_000))
        rows[job] = {"5,000: s": small, "50,000: s": large, "time ratio": large / small}
        rows[job] |= {"5,000: peak MB": before, "50,000: peak MB": after}
    note = f"LM takes {INNER_ITERATIONS} inner iterations and one try. Each process loads the whole data set."
    return Table("Ten times the data", rows, note, plot="time ratio")


def _work(job: str, samples: int, options: Options) -> tuple[float, float | None]:
    data = dataset("cifar10", options)
    for n in (4_000, samples):  # the first pass is the warm-up
        model = dl.Sequential(networks.layers("cifar10"), backend=options.backends[0])
        x, y, loss = data.x_train[:n], data.y_train[:n], dl.CrossEntropy()
        start = time.perf_counter()
        match job:
            case "full-batch LM iteration":
                objective, w = dl.Objective(model, dl.MSE(), x, y), model.params
                G = objective.gauss_newton(w, cg_iterations=INNER_ITERATIONS)
                objective.value(w + G.solve(LM_DAMPING))
            case "full-batch L-BFGS step":
                dl.fit(model, loss, optim.LBFGS(), x, y, batch_size=None)
            case "Adam epoch":
                dl.fit(model, loss, optim.Adam(), x, y)
            case "StochasticLM epoch":
                dl.fit(model, loss, optim.StochasticLM(), x, y, batch_size=500)
            case "inference":
                model(x)
        model.backend.synchronize()
    return time.perf_counter() - start, peak_megabytes()


def long_run(options: Options) -> Table:
    return Table("A long run", isolated(_long_run, options), "The history keeps 16 bytes per step.")


def _long_run(options: Options) -> dict[str, Row]:
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((4096, 4)), rng.integers(2, size=4096)
    model = dl.Sequential(networks.layers("cartpole"), backend=options.backends[0])
    rows: dict[str, Row] = {}

    def record(history: dl.History) -> None:
        if history.step in (1_000, 10_000, 100_000):
            rows[f"{history.step:,} Adam steps"] = {"s": history.seconds[-1], "peak MB": peak_megabytes()}

    dl.fit(model, dl.CrossEntropy(), optim.Adam(), x, y, steps=100_000, batch_size=32, callback=record)
    return rows
