"""Small functions to watch optimizers on. Ours are sums of squares, f = ½‖r‖², so every method applies."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from minidl import Dense, Sequential, Tanh, optim
from minidl.interfaces import Array, Stepper
from minidl.optim.functions.arrays import start_vector
from minidl.optim.functions.problems import Function, Residuals
from minidl.tasks.runs import plugins

Map: TypeAlias = Callable[[Array], Any]

OUTSIDE_DOMAIN = ValueError, ArithmeticError
MAX_VARIABLES = 200
"""The pictures need the dense Hessian at many points."""


@dataclass(frozen=True)
class Landscape:
    """A function to minimize, and where to start."""

    name: str
    fun: Callable[..., Any]
    """x ↦ the vector r, or the number f."""
    derivatives: dict[str, Any] = field(repr=False)
    """Any of the arguments `jac`, `hess`, `hessp` and `args` of `minimize`."""
    start: Sequence[float]
    minima: Sequence[tuple[float, float]] = ()
    """Points where f = 0, to mark in the picture."""
    lowest: float | None = 0.0
    """A lower bound on f, if one is known."""

    @cached_property
    def is_least_squares(self) -> bool:
        with np.errstate(all="ignore"):
            return len(Residuals(self.fun, **self.derivatives).output(np.array(self.start, dtype=float))) > 1

    def problem(self) -> Function | Residuals:
        return (Residuals if self.is_least_squares else Function)(self.fun, **self.derivatives)

    def values(self, points: Iterable[Any]) -> Array:
        """f at each point. A picture may reach beyond the function's domain, and there f is NaN."""
        problem, values = self.problem(), []
        for x in points:
            values.append(np.nan)
            with np.errstate(all="ignore"), suppress(*OUTSIDE_DOMAIN):
                values[-1] = problem.value(np.array(x, dtype=float))
        return np.array(values)

    def solve(self, optimizer: Stepper, x0: Any, **limits: Any) -> optim.Result:
        solve = optim.least_squares if self.is_least_squares else optim.minimize
        return solve(self.fun, x0, method=optimizer, **self.derivatives, **limits)


def _sum_of_squares(
    name: str, r: Map, J: Map, r_hessians: Map, start: Sequence[float], minima: Any
) -> Landscape:
    """The Hessian of f is JᵀJ + Σ rᵢ ∇²rᵢ, where `r_hessians` gives the matrices ∇²rᵢ."""

    def hessian(x: Array) -> Array:
        return np.transpose(J(x)) @ J(x) + np.tensordot(r(x), r_hessians(x), 1)

    return Landscape(name, r, {"jac": J, "hess": hessian}, start, minima)


def rosenbrock() -> Landscape:
    """A curved, narrow valley."""
    return _sum_of_squares(
        "rosenbrock",
        lambda x: [10 * (x[1] - x[0] ** 2), 1 - x[0]],
        lambda x: [[-20 * x[0], 10], [-1, 0]],
        lambda x: [np.diag([-20, 0]), np.zeros((2, 2))],
        start=(-1.2, 1.0),
        minima=[(1, 1)],
    )


def quadratic() -> Landscape:
    """A tilted bowl with condition number 18."""
    cos, sin = math.cos(0.4), math.sin(0.4)
    A = np.diag([1, math.sqrt(18)]) @ np.array([[cos, sin], [-sin, cos]])
    derivatives = {"jac": lambda x: A, "hess": lambda x: A.T @ A}
    return Landscape("quadratic", lambda x: A @ x, derivatives, start=(-4.0, -0.5), minima=[(0, 0)])


def beale() -> Landscape:
    """A long flat valley between steep walls."""
    k, c = np.arange(1, 4), np.array([1.5, 2.25, 2.625])
    return _sum_of_squares(
        "beale",
        lambda x: c - x[0] * (1 - x[1] ** k),
        lambda x: np.stack([x[1] ** k - 1, k * x[0] * x[1] ** (k - 1)], axis=1),
        lambda x: [
            [[0, 1], [1, 0]],
            [[0, 2 * x[1]], [2 * x[1], 2 * x[0]]],
            [[0, 3 * x[1] ** 2], [3 * x[1] ** 2, 6 * x[0] * x[1]]],
        ],
        start=(1.0, 1.0),
        minima=[(3, 0.5)],
    )


def himmelblau() -> Landscape:
    """Four minima around a hilltop, where the Hessian is negative definite."""
    return _sum_of_squares(
        "himmelblau",
        lambda x: [x[0] ** 2 + x[1] - 11, x[0] + x[1] ** 2 - 7],
        lambda x: [[2 * x[0], 1], [1, 2 * x[1]]],
        lambda x: [np.diag([2, 0]), np.diag([0, 2])],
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

    return Landscape("network", residuals, {"jac": jacobian}, start=model.params.tolist())


LANDSCAPES = {make.__name__: make for make in (rosenbrock, quadratic, beale, himmelblau, network)}


def find(fun: Callable[..., Any] | str, x0: Any, **derivatives: Any) -> Landscape:
    """A built-in problem by its name, or the user's function, which may be named as `file.py:name`."""
    derivatives = {key: value for key, value in derivatives.items() if value is not None}
    start = None if x0 is None else start_vector(x0).tolist()
    if isinstance(fun, str) and ":" not in fun:
        return _built_in(fun, start, derivatives)
    name = fun.rpartition(":")[2] if isinstance(fun, str) else getattr(fun, "__name__", "")
    name = name if name.isidentifier() else "f"
    function = plugins.load(fun) if isinstance(fun, str) else fun
    if not callable(function):
        raise TypeError(f"trace needs a function or the name of a problem, not {function!r}")
    if start is None:
        raise ValueError(f"{name} needs a starting point: x0 in Python, or --start 1,2 on the command line")
    if len(start) > MAX_VARIABLES:
        raise ValueError(f"trace takes at most {MAX_VARIABLES} variables, not {len(start)}")
    return Landscape(name, function, derivatives, start, lowest=None)


def _built_in(name: str, start: list[float] | None, derivatives: dict[str, Any]) -> Landscape:
    if name not in LANDSCAPES:
        raise ValueError(f"unknown problem {name!r}: choose from {', '.join(LANDSCAPES)}, or file.py:name")
    landscape = LANDSCAPES[name]()
    if given := [key for key, value in derivatives.items() if not isinstance(value, tuple) or value]:
        raise ValueError(f"{name} is a built-in problem, and takes no {given[0]}")
    if start is not None and len(start) != len(landscape.start):
        raise ValueError(f"{name} has {len(landscape.start)} variables, but the start has {len(start)}")
    return landscape if start is None else replace(landscape, start=start)
