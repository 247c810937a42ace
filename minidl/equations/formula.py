"""The residuals of one point as a list of elementary steps, which can be run for many points at once.

Each step is a function y(a) or y(a, b) of earlier steps. Its slopes are in the table below, so the chain rule
gives the slopes of the residuals in u and its derivatives:

    ∂y/∂u = (∂y/∂a)·(∂a/∂u) + (∂y/∂b)·(∂b/∂u)
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from minidl.equations.derivatives import Order
from minidl.interfaces import Array, ArrayModule

Unknown: TypeAlias = tuple[int, Order]
"""One derivative of one output of the model."""

BINARY: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "add": (lambda xp, y, a, b: 1.0, lambda xp, y, a, b: 1.0),
    "subtract": (lambda xp, y, a, b: 1.0, lambda xp, y, a, b: -1.0),
    "multiply": (lambda xp, y, a, b: b, lambda xp, y, a, b: a),
    "divide": (lambda xp, y, a, b: 1 / b, lambda xp, y, a, b: -y / b),
    "power": (lambda xp, y, a, b: b * a ** (b - 1), lambda xp, y, a, b: y * xp.log(a + (a == 0))),
}
UNARY: dict[str, Callable[..., Any]] = {
    "absolute": lambda xp, y, a: xp.sign(a.real),
    "sqrt": lambda xp, y, a: 0.5 / y,
    "exp": lambda xp, y, a: y,
    "expm1": lambda xp, y, a: y + 1,
    "log": lambda xp, y, a: 1 / a,
    "log1p": lambda xp, y, a: 1 / (1 + a),
    "log10": lambda xp, y, a: 1 / (math.log(10) * a),
    "sin": lambda xp, y, a: xp.cos(a),
    "cos": lambda xp, y, a: -xp.sin(a),
    "tan": lambda xp, y, a: 1 + y * y,
    "arcsin": lambda xp, y, a: 1 / xp.sqrt(1 - a * a),
    "arccos": lambda xp, y, a: -1 / xp.sqrt(1 - a * a),
    "arctan": lambda xp, y, a: 1 / (1 + a * a),
    "sinh": lambda xp, y, a: xp.cosh(a),
    "cosh": lambda xp, y, a: xp.sinh(a),
    "tanh": lambda xp, y, a: 1 - y * y,
    "arcsinh": lambda xp, y, a: 1 / xp.cosh(y),
    "arccosh": lambda xp, y, a: 1 / xp.sinh(y),
    "arctanh": lambda xp, y, a: 1 / (1 - a * a),
}
STEEP = {"power", "sqrt", "arcsin", "arccos", "arccosh"}
"""Their slope is infinite at the edge of their domain. But where u does not move a, as in √(x·u) at x = 0,
it does not move y either: the chain rule's ∞·0 is 0."""


class Formula(NamedTuple):
    """A step is ("unknown", k, order), ("constant", c), or a function's name and the steps that it takes."""

    steps: tuple[tuple[Any, ...], ...]
    results: tuple[int, ...]
    """The steps that are residuals."""

    def unknowns(self) -> list[Unknown]:
        return [(step[1], step[2]) for step in self.steps if step[0] == "unknown"]

    def run(self, xp: ArrayModule, u: Mapping[Unknown, Array], constants: Sequence[Array]) -> list[Array]:
        """The value of every step, at each point."""
        values: list[Array] = []
        for name, *operands in self.steps:
            if name == "unknown":
                values.append(u[operands[0], operands[1]])
            elif name == "constant":
                values.append(constants[operands[0]])
            elif name == "absolute":  # in this form it can take a complex step
                values.append(values[operands[0]] * xp.sign(values[operands[0]].real))
            else:
                values.append(getattr(xp, name)(*(values[i] for i in operands)))
        return values

    @np.errstate(divide="ignore", invalid="ignore")
    def slopes(self, xp: ArrayModule, values: Sequence[Array]) -> list[dict[Unknown, Array]]:
        """For each residual, its slope in each unknown that it depends on."""
        slopes: list[dict[Unknown, Array]] = []
        for y, (name, *operands) in zip(values, self.steps):
            total: dict[Unknown, Array] = {(operands[0], operands[1]): 1.0} if name == "unknown" else {}
            for i, rule in zip(operands, BINARY.get(name) or ([UNARY[name]] if name in UNARY else [])):
                slope = rule(xp, y, *(values[k] for k in operands)) if slopes[i] else None
                for unknown, inner in slopes[i].items():
                    outer = xp.where(xp.zeros_like(y) == inner, 0, slope) if name in STEEP else slope
                    total[unknown] = total.get(unknown, 0.0) + outer * inner
            slopes.append(total)
        return [slopes[i] for i in self.results]
