"""Small problems to watch optimizers on. Ours are all sums of squares, f = ½‖r‖², so every method applies."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from minidl import Dense, Sequential, Tanh
from minidl.interfaces import Array
from minidl.optim.functions.problems import Function, Residuals
from minidl.tasks.runs import plugins

MAX_VARIABLES = 200
"""Each spectrum takes a Hessian, from differences of gradients."""


@dataclass(frozen=True)
class Landscape:
    name: str
    fun: Callable[[Array], Any]
    """x ↦ the vector r, or the number f."""
    jac: Callable[[Array], Any] | None
    start: Sequence[float]
    minima: Sequence[tuple[float, float]] = ()
    """Points where f = 0, to mark in the picture."""
    lowest: float | None = 0.0
    """A bound that f cannot pass, if one is known."""

    @cached_property
    def is_least_squares(self) -> bool:
        with np.errstate(all="ignore"):
            return np.ndim(self.fun(np.array(self.start, dtype=float))) > 0

    def problem(self) -> Function | Residuals:
        return (Residuals if self.is_least_squares else Function)(self.fun, self.jac)


def rosenbrock() -> Landscape:
    """A curved, narrow valley."""
    return Landscape(
        "rosenbrock",
        lambda x: np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]]),
        lambda x: np.array([[-20 * x[0], 10], [-1, 0]]),
        start=(-1.2, 1.0),
        minima=[(1, 1)],
    )


def quadratic() -> Landscape:
    """A tilted bowl with condition number 18."""
    cos, sin = math.cos(0.4), math.sin(0.4)
    A = np.diag([1, math.sqrt(18)]) @ np.array([[cos, sin], [-sin, cos]])
    return Landscape("quadratic", lambda x: A @ x, lambda x: A, start=(-4.0, -0.5), minima=[(0, 0)])


def beale() -> Landscape:
    """A long flat valley between steep walls."""
    k, c = np.arange(1, 4), np.array([1.5, 2.25, 2.625])
    return Landscape(
        "beale",
        lambda x: c - x[0] * (1 - x[1] ** k),
        lambda x: np.stack([x[1] ** k - 1, k * x[0] * x[1] ** (k - 1)], axis=1),
        start=(1.0, 1.0),
        minima=[(3, 0.5)],
    )


def himmelblau() -> Landscape:
    """Four minima around a hilltop, where the Hessian is negative."""
    return Landscape(
        "himmelblau",
        lambda x: np.array([x[0] ** 2 + x[1] - 11, x[0] + x[1] ** 2 - 7]),
        lambda x: np.array([[2 * x[0], 1], [1, 2 * x[1]]]),
        start=(0.0, 0.0),
        minima=[(3, 2), (-2.805118, 3.131312), (-3.779310, -3.283186), (3.584428, -1.848126)],
    )


def network() -> Landscape:
    """A tanh network of 19 parameters, fitted to sin(πx)/πx."""
    model = Sequential([Dense(1, 6), Tanh(), Dense(6, 1)], dtype="float64", backend="numpy")
    inputs = np.linspace(-3, 3, 40)[:, None]

    def residuals(w: Array) -> Array:
        model.params = w
        return (model(inputs) - np.sinc(inputs))[:, 0]

    def jacobian(w: Array) -> Array:
        model.params = w
        return model.jacobian(inputs)[:, 0]

    return Landscape("network", residuals, jacobian, start=model.params.tolist())


LANDSCAPES = {make.__name__: make for make in (rosenbrock, quadratic, beale, himmelblau, network)}


def find(name: str, start: Sequence[float] | None) -> Landscape:
    """One of ours, or the user's `file.py:name`: a function of a vector that returns f or residuals."""
    if name in LANDSCAPES:
        landscape = LANDSCAPES[name]()
        if start is not None and len(start) != len(landscape.start):
            raise ValueError(f"{name} has {len(landscape.start)} variables, but --start gives {len(start)}")
        return landscape if start is None else replace(landscape, start=start)
    if ":" not in name:
        raise ValueError(f"unknown problem {name!r}: choose from {', '.join(LANDSCAPES)}, or file.py:name")
    if start is None:
        raise ValueError(f"{name} needs a starting point, such as --start 1,2")
    if len(start) > MAX_VARIABLES:
        raise ValueError(f"trace takes at most {MAX_VARIABLES} variables, not {len(start)}")
    return Landscape(name.rpartition(":")[2], plugins.load(name), None, start, lowest=None)
