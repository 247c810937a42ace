"""Run optimizers on a landscape, keep every iterate, and say how each run ended."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from minidl import optim
from minidl.interfaces import Array, Stepper
from minidl.optim import Status, registry
from minidl.tasks.reports import style
from minidl.tasks.runs import optimizers
from minidl.tasks.tracing.drawing import short
from minidl.tasks.tracing.problems import Landscape
from minidl.validation import require_whole

SOLVED = 1e-14
"""A run on a built-in problem has converged once f is this close to its lowest value."""
WORDS = {Status.MAX_ITER: "reached the limit of steps", Status.NOT_FINITE: "ended where f is not finite"}


@dataclass
class Run:
    name: str
    settings: dict[str, Any]
    optimizer: Stepper
    result: optim.Result
    landscape: Landscape
    line: dict[str, Any]
    """Keywords for `Axes.plot`."""

    @cached_property
    def points(self) -> Array:
        return np.array([iterate.x for iterate in self.result.history])

    @cached_property
    def values(self) -> Array:
        return np.array([iterate.fun for iterate in self.result.history])

    @property
    def lr(self) -> float | None:
        return self.settings.get("lr")

    def running_away(self, factor: float) -> Array:
        """Which iterates lie more than factor · |x₀| from x₀, in a run whose slope never flattens."""
        first, last = self.result.history[0], self.result.history[-1]
        far = abs(self.points - first.x).max(axis=1) > factor * max(abs(first.x).max(), 1)
        return far & (last.grad_norm > 0.99 * first.grad_norm or self.result.status is Status.NOT_FINITE)

    @property
    def in_view(self) -> Array:
        """Which iterates a picture must hold. A run that blows up, or falls without end, may leave it."""
        return (self.values <= self.values[0]) & ~self.running_away(3)

    @cached_property
    def false_minimum(self) -> str | None:
        """Whether the run ended on a "saddle point" or a "maximum"."""
        gradients = [iterate.grad_norm for iterate in self.result.history]
        if self.result.nit and gradients[-1] > 1e-3 * max(gradients) and not self.result.success:
            return None
        length = max(np.ptp(self.points, axis=0).max(), 1e-3 * abs(self.points[-1]).max())
        return false_minimum(self.landscape, self.points[-1], length if length > 1e-9 else 1.0)

    @property
    def status(self) -> str:
        """The result's status, unless the run stopped at a point that only looks like a minimum."""
        return f"ended on a {self.false_minimum}" if self.false_minimum else str(self.result.status)

    @property
    def status_in_words(self) -> str:
        return self.status if self.false_minimum else WORDS.get(self.result.status, self.status)

    @property
    def label(self) -> str:
        return short(self.name) + ("" if self.lr is None else f" (lr {self.lr:g})")

    @property
    def legend_label(self) -> str:
        return self.label + (f", {self.status}" if self.false_minimum else "")


def default_optimizers(landscape: Landscape) -> list[str]:
    return ["gd", "momentum", "adam", "cg", "lbfgs"] + ["lm"] * landscape.is_least_squares


def run_all(
    landscape: Landscape,
    factories: Mapping[str, optimizers.Factory],
    settings: Mapping[str, dict[str, Any]],
    steps: int,
    lr: float | None,
) -> list[Run]:
    """One run for each optimizer, with its `settings`. `lr` is for those that need a learning rate."""
    require_whole(1, steps=steps)
    if callable(lr):
        raise TypeError("lr must be a number: give a schedule to an optimizer, as in optim.SGD(schedule)")
    lines = style.lines(factories)

    def solved(iterate: optim.Iterate) -> bool:
        return landscape.lowest is not None and iterate.fun - landscape.lowest < SOLVED

    def run(name: str, **rate: float) -> Run:
        chosen: dict[str, Any] = rate | settings.get(name, {})
        optimizer = optimizers.build(factories[name], name, **chosen)
        result = landscape.solve(optimizer, landscape.start, max_iter=steps, callback=solved)
        if not result.history:
            raise ValueError(f"{landscape.name} or its gradient is not finite at the start")
        if result.status is Status.STOPPED:
            result.status, result.message = Status.CONVERGED, f"f is within {SOLVED:g} of its lowest value"
        return Run(name, chosen, optimizer, result, landscape, lines[name])

    runs = []
    for name, factory in factories.items():
        # The default is None for a method that finds its own step length.
        default = optimizers.open_settings(factory).get("lr")
        if default is None or "lr" in settings.get(name, {}):
            runs.append(run(name))
        elif lr is not None:
            runs.append(run(name, lr=lr))
        elif factory in registry.FACTORIES.values() or default is inspect.Parameter.empty:
            runs.append(with_best_rate(partial(run, name)))
        else:
            runs.append(run(name))
    for each in runs:
        if each.false_minimum:
            each.result.status, each.result.message = Status.STALLED, f"{each.status}, which is not a minimum"
    return runs


def with_best_rate(run: Callable[..., Run]) -> Run:
    """Try the rates 1e-6, 3e-6, 1e-5, …, 3. While the best is at one end, extend the grid at that end."""

    def run_number(k: int) -> Run:
        return run(lr=float(f"{3 if k % 2 else 1}e{k // 2}"))

    tried = {k: run_number(k) for k in range(-12, 2)}
    while True:
        k = min(tried, key=lambda k: _rank(tried[k], k))
        cannot_move = tried[k].result.history[0].grad_norm == 0
        if min(tried) < k < max(tried) or len(tried) == 60 or cannot_move:
            return tried[k]
        k += 1 if k == max(tried) else -1
        tried[k] = run_number(k)


def _rank(run: Run, k: int) -> tuple[float, ...]:
    """Among the rates at which f never climbs above its start, the best converges soonest or ends lowest."""
    values, result = run.values, run.result
    climbs = values.max() > values[0] + 1e-12 * abs(values[0])
    if climbs or result.status is Status.NOT_FINITE or run.running_away(1000).any():
        return 2, k
    return (0, result.nit, -k) if result.success else (1, values[-1], -k)


@np.errstate(all="ignore")
def false_minimum(landscape: Landscape, x: Array, length: float) -> str | None:
    """Whether x is a "saddle point" or a "maximum": the gradient vanishes, yet f curves down somewhere.

    `length` is a distance that counts as large in this problem.
    """
    problem = landscape.problem()
    (f, g), H = problem.value_and_grad(x), problem.hessian(x)
    if not np.isfinite(H).all():
        return None
    eigenvalues, vectors = np.linalg.eigh(H)
    least, v = eigenvalues[0], vectors[:, 0]
    # Along each eigenvector, the stationary point lies at a distance of |vᵀg / λ|.
    if least >= 0 or np.any(abs(vectors.T @ g) > 1e-4 * length * np.maximum(abs(eigenvalues), -least)):
        return None
    # A negative λ might be the error of finite differences, so f must really fall on both sides.
    for t in length * np.array([1e-3, 1e-2, 1e-1, 1]):
        if np.all(landscape.values([x + t * v, x - t * v]) < f + least * t**2 / 4 - 8 * np.spacing(abs(f))):
            return "maximum" if eigenvalues[-1] < 1e-6 * least else "saddle point"
    return None
