"""LM on differential equations: the time to an error against PyTorch, and one step against JAX."""

import time
from collections.abc import Sequence

import numpy as np

import minidl as dl
from minidl import optim
from minidl.bench.harness.case import Workload
from minidl.bench.harness.process import isolated
from minidl.bench.harness.suite import Options, Skipped, require
from minidl.bench.harness.timing import PEER_ENVIRONMENT, repeat
from minidl.bench.suites.more_equations import MORE
from minidl.interfaces import Array
from minidl.tasks.equations.problems import PDE, PROBLEMS
from minidl.tasks.reports.table import Row, Table

TARGETS = {"poisson": (1e-4, 1e-7), "burgers": (3e-3, 1e-5)} | dict.fromkeys(MORE, (1e-6,))
"""Relative L2 errors. PyTorch is timed to the first one, on the built-in tasks."""
MOST_STEPS = 1000
PEER_SECONDS = {"poisson": 50, "burgers": 110}
DAMPING = 100.0
"""For the timed step. It is large enough that the first try is accepted."""


def suite(options: Options) -> Table:
    rows: dict[str, Row] = {}
    for name in options.select(f"{name}, one step" for name in PROBLEMS):
        rows[name] = _one_step(name.partition(",")[0], options)
    for name, targets in TARGETS.items():
        labels = {target: f"{name}, to {target:.0e}" for target in targets}
        if chosen := [target for target in targets if options.only in labels[target]]:
            rows |= zip(map(labels.__getitem__, chosen), isolated(_our_times, name, chosen))
        if options.peers and name in PROBLEMS and targets[0] in chosen:
            row = rows[labels[targets[0]]]
            row |= _against_torch(name, targets[0], row["minidl s"])
    note = (
        "All start from the same weights and points, in float64, and times leave out compiling and measuring "
        "the error. minidl runs LevenbergMarquardt(geodesic=True) with its defaults. JAX compiles that same "
        "step as one function. PyTorch takes its derivatives by autograd, with the faster of one and all "
        "threads, and runs Adam and then L-BFGS with a strong Wolfe search. It is stopped after "
        f"{' and '.join(map(str, PEER_SECONDS.values()))} s, and the speedup is then a lower bound."
    )
    return Table("Differential equations", rows, note)


def _start(name: str) -> tuple[PDE, dl.Sequential]:
    problem = (PROBLEMS | MORE)[name]()
    return problem, dl.Sequential(problem.layers(), dtype="float64")


def _our_times(name: str, targets: Sequence[float]) -> list[Row]:
    """One run, with a row for each target. Its clock includes reading the equations."""
    problem, model = _start(name)
    start = time.perf_counter()
    equations = dl.Equations(model, problem.parts)
    reading, rows = time.perf_counter() - start, list[Row]()

    def all_reached(history: dl.History) -> bool:
        error = problem.error(model)
        while len(rows) < len(targets) and error <= targets[len(rows)]:
            rows.append({"minidl s": reading + history.seconds[-1], "steps": history.step})
        return len(rows) == len(targets)

    lm = optim.LevenbergMarquardt(geodesic=True)
    steps = dl.descend(equations, lm, steps=MOST_STEPS, batch_size=None, callback=all_reached).step
    missed: Row = {"minidl s": f"stops at {problem.error(model):.1e}", "steps": steps}
    return rows + [dict(missed) for _ in targets[len(rows) :]]


def _against_torch(name: str, target: float, ours: float | str | None) -> Row:
    try:
        seconds, error = isolated(_torch_time, name, target, PEER_SECONDS[name], env=PEER_ENVIRONMENT)
    except Skipped:
        return {"peer": "PyTorch: skipped"}
    peer = "PyTorch" if error <= target else f"PyTorch, stopped at {error:.1e}"
    return {"peer": peer, "peer s": seconds, "speedup": seconds / ours if isinstance(ours, float) else None}


def _torch_time(name: str, target: float, most_seconds: float) -> tuple[float, float]:
    """The seconds of training, and the least error that they gave."""
    require("torch")
    from minidl.bench.peers import equations_torch

    (problem, model), error = _start(name), np.inf
    model = model.to("numpy")  # our own threads must not run beside PyTorch's
    for seconds in equations_torch.train(name, problem, model):
        with dl.get_backend("numba").training():
            error = min(error, problem.error(model))
        if error <= target or seconds >= most_seconds:
            break
    return seconds, error


def _one_step(name: str, options: Options) -> Row:
    ours, our_move = isolated(_step_time, name, False, options.seconds)
    row: Row = {"minidl s": ours, "steps": 1}
    if not options.peers:
        return row
    try:
        theirs, their_move = isolated(_step_time, name, True, options.seconds, env=PEER_ENVIRONMENT)
    except Skipped:
        return row | {"peer": "JAX: skipped"}
    if not np.linalg.norm(their_move - our_move) < 1e-6 * np.linalg.norm(our_move):
        raise ValueError(f"JAX takes another step than minidl on {name}")
    return row | {"peer": "JAX", "peer s": theirs, "speedup": theirs / ours}


def _step_time(name: str, peer: bool, seconds: float) -> tuple[float, Array]:
    """The best time of a step from the initial weights, and how it moves them."""
    problem, model = _start(name)
    if peer:
        require("jax")
        from minidl.bench.peers import equations_jax

        workload = equations_jax.prepare(name, problem, model, DAMPING)
    else:
        equations = dl.Equations(model, problem.parts)

        def step() -> Array:
            w = model.params.copy()
            optim.LevenbergMarquardt(DAMPING, max_tries=1, geodesic=True).step(equations, w)
            return w - model.params

        workload = Workload(step, np.asarray, context=model.backend.training())
    with workload.context:
        move = workload.answer(workload.run())
        return repeat(workload, 2.5 * seconds)[0], move
