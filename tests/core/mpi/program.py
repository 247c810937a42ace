"""What each rank runs in test_objective.py. Rank 0 prints what all of them measured, as JSON."""

import json
import sys

import numpy as np

import minidl as dl
from minidl import mpi, optim
from minidl.optim.line_search.line import Line, Point
from minidl.training import descend
from tests import fake_cupy

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(11, 1, 5, 5)), RNG.integers(3, size=11)
LAYERS = [dl.Conv2d(1, 1, 1), dl.Conv2d(1, 2, 3), dl.Tanh(), dl.Flatten(), dl.Dense(18, 2), dl.Dense(2, 3)]
OPTIMIZERS = ["momentum", "adam", "cg", "bfgs", "lbfgs", "gauss-newton", "lm", "stochastic-lm"]


def objective(backend="numpy", loss=None):
    model = dl.Sequential(LAYERS, dtype="float64", backend=backend)
    return dl.Objective(model, loss or dl.CrossEntropy(), X, Y, l2=0.01)


def error(compute, *arguments, **options):
    """How far the ranks' result is from one process's, which all the ranks must have bit for bit."""
    alone, shared = objective(**options), mpi.SharedObjective(objective(**options))
    expected, actual = (f.backend.to_host(compute(f, *arguments)) for f in (alone, shared))
    assert all((other == actual).all() for other in mpi.world().allgather(actual))
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def trained(f, name, batch_size):
    history = descend(f, optim.make(name), steps=4, batch_size=batch_size, validation=f)
    evaluated = [*history.loss, *history.validation_loss, *history.validation_accuracy]
    return np.concatenate([f.backend.to_host(f.model.params), evaluated])


def solved(f, solver, rows, memory=10**6):
    w = f.model.params
    G = f.batch(rows).gauss_newton(w, solver=solver, memory=memory)
    parts = [
        G.solve(0.1),
        G.solve(0.1, G.diagonal()),
        G.solve(0.1, centre=w),
        G.acceleration(w, 0.1),
        G @ w,
        G.dense().ravel(),
        G.gradient,
    ]
    return f.backend.xp.concatenate(parts)


def second_order(f, rows):
    f, w = f.batch(rows), f.model.params
    return np.concatenate([f.hvp(w, w), f.hessian(w).ravel(), f.eigenvalues(w, 2)])


def searched(first_trial):
    """Whether a parallel search along −g meets Wolfe's conditions, and leaves every rank the gradient."""
    f = objective()
    here = Point(f, f.model.params)
    line = Line(here, -here.g)
    alpha = optim.ParallelWolfe(c2=0.1)(line, first_trial)
    rounds, end = f.counts.gradients - 1, line.point(alpha)
    value, g = objective().value_and_grad(end.w)
    return {
        "alpha": alpha,
        "decreases": bool(value <= here.f + 1e-4 * alpha * line.start.slope),
        "flattens": bool(abs(g @ line.d) <= 0.1 * abs(line.start.slope)),
        "has the gradient": bool(end.f == value and (end.g == g).all() and f.counts.gradients == 1 + rounds),
        "trials a round": (len(line.trials) - 1) / rounds,
    }


def measure():
    # Batches of 5, 5 and 1 give uneven shares, and empty ones.
    errors = {f"{name}, batch {n}": error(trained, name, n) for name in OPTIMIZERS for n in (5, None)}
    for solver in ("sample", "parameter", "cg"):
        for rows in (slice(None), slice(3, 4), np.array([7, 2])):
            errors[f"{solver} solver, rows {rows}"] = error(solved, solver, rows, loss=dl.MSE())
    errors["sample solver, J streamed"] = error(solved, "sample", slice(None), 20_000, loss=dl.MSE())
    errors |= {f"Hessian, rows {rows}": error(second_order, rows) for rows in (slice(None), slice(3, 4))}
    sys.modules.update(fake_cupy.MODULES)
    for backend in ("numba", "cupy"):
        errors |= {
            f"{name} on {backend}": error(trained, name, 5, backend=backend) for name in ("lbfgs", "lm")
        }
    searches = [searched(first_trial) for first_trial in (1e-6, 1.0, 1e6)]
    return {"errors": errors, "searches": searches}


if __name__ == "__main__":
    measured = mpi.world().gather(measure())
    if measured:
        print(json.dumps(measured))
