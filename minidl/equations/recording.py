"""Reading a user's residual function, by calling it once with symbols in place of u, du and d2u.

The symbols sit in ordinary NumPy arrays of objects, so indexing, stacking, sums and changes in place all mean
what they always do. Arithmetic on a symbol adds a step to the record of its point. A symbol has no value, so
whatever cannot be differentiated raises an error: a comparison, a cast to float, or a sum across points.

Everything else that the function computes is a constant of its point. So data in a closure stay with their
points through any batching, and terms such as sin(πx) are computed only once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from itertools import product
from numbers import Real
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np

from minidl.equations.formula import BINARY, UNARY, Formula, Unknown
from minidl.interfaces import Array

ResidualFunction: TypeAlias = Callable[[Array, Array, Array, Array], Any]
Operation: TypeAlias = tuple[Any, ...]


class NotDifferentiable(ValueError):
    pass


class Symbol:
    """Step number `index` of one point. All the symbols of a point share its `steps` and `constants`."""

    __slots__ = ("constants", "index", "steps")

    def __init__(self, steps: list[Operation], constants: list[float], step: Operation) -> None:
        self.steps, self.constants, self.index = steps, constants, len(steps)
        steps.append(step)

    def then(self, *step: Any) -> Symbol:
        return Symbol(self.steps, self.constants, step)

    def operand(self, other: Any) -> int:
        """The step of this point that holds `other`."""
        if type(other) is Symbol:
            if other.steps is not self.steps:
                raise NotDifferentiable("mixes different points, but a residual may use only its own point")
            return other.index
        if type(other) is not float and not isinstance(other, Real | np.bool_):
            raise NotDifferentiable(f"must compute with real numbers, not {other!r}")
        self.constants.append(float(other))
        return self.then("constant", len(self.constants) - 1).index

    def __pow__(self, n: Any) -> Any:
        """Whole powers become products, which are right at 0 and for negative numbers too."""
        if type(n) is Symbol or isinstance(n, np.ndarray) or n not in range(-64, 65):
            return binary("power")(self, n)
        if n < 0:
            return 1.0 / self**-n
        if n < 2:
            return self if n else 1.0
        half = self ** (n // 2)
        return half * half * self if n % 2 else half * half

    def __neg__(self) -> Any:
        return self * -1.0

    def __abs__(self) -> Symbol:
        return self.then("absolute", self.index)

    def __pos__(self) -> Symbol:
        return self

    def compare(self, *_: Any) -> NoReturn:
        raise NotDifferentiable(
            "compares u or its derivatives, as maximum, clip, sign and `if` do, "
            "and that cannot be differentiated: write max(a, b) as (a + b + abs(a - b)) / 2"
        )

    def cast(self, *_: Any) -> NoReturn:
        raise NotDifferentiable(
            "turns u or its derivatives into plain numbers, which cannot be differentiated: "
            "leave out casts, and join residuals with np.stack instead of filling an array of floats"
        )

    conjugate = __pos__
    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = __bool__ = compare
    __float__ = __int__ = __complex__ = __round__ = cast
    __add__: Any
    __mul__: Any
    __rtruediv__: Any


def binary(name: str, reflected: bool = False) -> Any:
    def method(self: Symbol, other: Any) -> Any:
        if isinstance(other, np.ndarray):  # NumPy will come back with each entry
            return NotImplemented
        a, b = self.index, self.operand(other)
        return Symbol(self.steps, self.constants, (name, b, a) if reflected else (name, a, b))

    return method


for operator, name in zip(("add", "sub", "mul", "truediv", "pow"), BINARY):
    setattr(Symbol, f"__r{operator}__", binary(name, reflected=True))
    if name != "power":
        setattr(Symbol, f"__{operator}__", binary(name))
for name in UNARY:  # np.sin of an array of objects calls the method sin of each
    setattr(Symbol, name, lambda self, name=name: self.then(name, self.index))


class PointGroup(NamedTuple):
    """Points with one formula. A function that treats some points differently gives several groups."""

    formula: Formula
    points: Array  # their row numbers
    constants: Array  # (constants, points)


class RecordedFunction:
    def __init__(self, function: ResidualFunction, x: Array, outputs: int, name: str) -> None:
        self.function, self.x, self.name = function, x, name
        N, d = x.shape
        orders = [(), *((i,) for i in range(d)), *((i, j) for i in range(d) for j in range(i, d))]
        self.outputs, self.unknowns = outputs, list(product(range(outputs), orders))

        R = self.call(self.trial_values()).shape[1]  # an ordinary mistake shows more clearly with numbers
        broadcast = ValueError(f"{name} returns shape {N, R}: it seems to mix the shapes (N,) and (N, 1)")
        if R == N > 50:
            raise broadcast
        try:
            self.groups = self.record()
        except Exception as error:
            raise self.refusal(error) from error
        if R == N > 1 and all(repeats_itself(group.formula) for group in self.groups):
            raise broadcast
        if not any(group.formula.unknowns() for group in self.groups):
            raise ValueError(f"{name} does not depend on its arguments u, du and d2u")
        for formula, points, constants in self.groups:
            used = [step[1] for step in formula.steps if step[0] == "constant"]
            if not (finite := np.isfinite(constants[used]).all(axis=0)).all():
                raise ValueError(f"{name} has a term that is not finite at x = {x[points[~finite][0]]}")
        self.require_unchanged()

    def record(self) -> list[PointGroup]:
        records: list[tuple[list[Operation], list[float]]] = [([], []) for _ in self.x]
        symbols = {}
        for unknown in self.unknowns:
            step = ("unknown", *unknown)
            symbols[unknown] = np.fromiter((Symbol(*record, step) for record in records), object)
        points = defaultdict(list)
        for n, (symbol, residuals) in enumerate(zip(symbols[0, ()], self.call(symbols).tolist())):
            results = tuple(map(symbol.operand, residuals))
            points[tuple(symbol.steps), results].append(n)
        return [
            PointGroup(pruned(*key), np.array(rows), np.array([records[n][1] for n in rows]).T.copy())
            for key, rows in points.items()
        ]

    def call(self, u: dict[Unknown, Array]) -> Array:
        """The function's residuals, of shape (N, R). It gets its own copy of each argument."""
        N, d = self.x.shape
        arguments = []
        for shape in (), (d,), (d, d):
            columns = [u[k, tuple(sorted(ij))] for k in range(self.outputs) for ij in np.ndindex(shape)]
            arguments.append(np.stack(columns, axis=1).reshape(N, self.outputs, *shape))
        with np.errstate(all="ignore"):
            r = self.function(self.x.copy(), *arguments)
        r = r.to_numpy() if hasattr(r, "to_numpy") else r  # data in a pandas column make the result one
        if type(r) is not np.ndarray or r.shape[:1] != (N,) or r.ndim > 2 or r.size == 0:
            found = f"shape {r.shape}" if type(r) is np.ndarray else f"a {type(r).__name__}"
            raise ValueError(f"{self.name} must return an array of shape ({N},) or ({N}, R), not {found}")
        return r.reshape(N, -1)

    def refusal(self, error: Exception) -> ValueError:
        cause: BaseException | None = error
        while cause and not isinstance(cause, NotDifferentiable):
            cause = cause.__cause__
        if cause:
            return ValueError(f"{self.name} {cause}")
        allowed = ", ".join(UNARY)
        reason = str(error).partition("\n")[0]
        return ValueError(f"{self.name} cannot be differentiated ({reason}): use arithmetic and {allowed}")

    def trial_values(self) -> dict[Unknown, Array]:
        values = np.random.default_rng(0).uniform(-0.5, 1, (len(self.unknowns), len(self.x)))
        return dict(zip(self.unknowns, values))

    @np.errstate(all="ignore")
    def require_unchanged(self) -> None:
        """On plain numbers, the function must give what its record gives, up to rounding."""
        u = self.trial_values()
        expected = self.call(u)
        for formula, points, constants in self.groups:
            at_points = {unknown: u[unknown][points] for unknown in formula.unknowns()}
            values = formula.run(np, at_points, constants)
            for column, i in zip(expected[points].T, formula.results):
                size = np.abs(column[np.isfinite(column)]).max(initial=0)
                if not np.allclose(values[i], column, rtol=0, atol=1e-10 * size, equal_nan=True):
                    raise ValueError(
                        f"{self.name} no longer gives what it gave when it was read: it must not be random, "
                        "and a change in its data or coefficients needs a new Equations"
                    )


def pruned(steps: tuple[Operation, ...], results: tuple[int, ...]) -> Formula:
    """Only the steps that the results need. The unknowns that remain are the ones to carry."""
    needed, given = set(results), ("unknown", "constant")
    for i in reversed(range(len(steps))):
        if i in needed and steps[i][0] not in given:
            needed.update(steps[i][1:])
    place = {i: new for new, i in enumerate(sorted(needed))}
    kept = [steps[i] if steps[i][0] in given else (steps[i][0], *map(place.get, steps[i][1:])) for i in place]
    return Formula(tuple(kept), tuple(place[i] for i in results))


def repeats_itself(formula: Formula) -> bool:
    """Whether all the residuals are one expression with different constants, as broadcasting makes them."""
    each = [pruned(formula.steps, (i,)).steps for i in formula.results]
    return len({tuple(step for step in steps if step[0] != "constant") for steps in each}) == 1
