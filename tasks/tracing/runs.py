"""Run optimizers on a landscape, and keep every iterate."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from minidl import optim
from minidl.interfaces import Array, Stepper
from minidl.optim.minibatch import RelaxedOptimizer
from minidl.tasks.reports import style
from minidl.tasks.runs import optimizers
from minidl.tasks.tracing.problems import Landscape

SOLVED = 1e-14
"""A run ends once f has come this close to its bound."""
RATES = [10.0**power * digit for power in range(-6, 1) for digit in (1, 3)]


@dataclass
class Run:
    name: str
    optimizer: Stepper
    result: optim.Result
    lr: float | None
    line: dict[str, Any]
    """Keywords for `Axes.plot`."""

    @property
    def label(self) -> str:
        return style.literal(self.name) + ("" if self.lr is None else f" (lr {self.lr:g})")

    @property
    def points(self) -> Array:
        return np.array([iterate.x for iterate in self.result.history])

    @property
    def values(self) -> Array:
        return np.array([iterate.fun for iterate in self.result.history])


def race(landscape: Landscape, names: Sequence[str], steps: int, lr: float | None) -> list[Run]:
    """One run for each name. `lr` is for the methods that do not find their own step length."""
    lines = style.lines(names)

    def run(name: str, lr: float | None) -> Run:
        optimizer = optimizers.make(name, **({} if lr is None else {"lr": lr}))
        return Run(name, optimizer, _solve(landscape, optimizer, steps), lr, lines[name])

    finds_its_step = {name: isinstance(optimizers.make(name), RelaxedOptimizer) for name in names}
    runs = []
    for name in finds_its_step:
        if finds_its_step[name]:
            runs.append(run(name, None))
        elif lr is None and name in optim.NAMES:
            runs.append(min((run(name, rate) for rate in RATES), key=_rank))
        else:
            runs.append(run(name, lr))
    return runs


def _solve(landscape: Landscape, optimizer: Stepper, steps: int) -> optim.Result:
    def solved(iterate: optim.Iterate) -> bool:
        return landscape.lowest is not None and iterate.fun - landscape.lowest < SOLVED

    solve = optim.least_squares if landscape.is_least_squares else optim.minimize
    result = solve(landscape.fun, landscape.start, landscape.jac, optimizer, max_iter=steps, callback=solved)
    if not result.history:
        raise ValueError(f"{landscape.name} or its gradient is not finite at the start")
    return result


def _rank(run: Run) -> tuple[bool, float, int]:
    """Among the rates that never climb above the start, the best solves it soonest, or ends lowest."""
    values = run.values
    wild = run.result.status is optim.Status.NOT_FINITE or values.max() > values[0]
    return wild, 0.0 if run.result.status is optim.Status.STOPPED else values[-1], len(values)
