"""What `minimize` and `least_squares` return, and how it prints."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from minidl.interfaces import Array, Step
from minidl.optim.functions.rank import Spectrum

MAX_ROWS = 60  # a longer history prints its first and last rows only
MAX_PRINTED = 4  # variables; with more, the iteration table has no columns for x


class Status(StrEnum):
    CONVERGED = "converged"
    MAX_ITER = "max_iter"
    MAX_EVALS = "max_evals"
    STALLED = "stalled"
    NOT_FINITE = "not_finite"
    STOPPED = "stopped"


def from_step(name: str) -> Any:
    """A property that reads the optimizer's step record. It is None where the record has no such field."""
    return property(lambda iterate: getattr(iterate.step, name, None))


@dataclass(slots=True)
class Iterate:
    """One entry of a history: a point, and the step that led to it. The first entry has no step.

    In the history, `grad` and `direction` are None for more than 100 variables, and `x` for more than 1,000.
    """

    x: Array
    fun: float
    grad: Array
    grad_norm: float
    """The largest |gᵢ|."""
    nfev: int
    step: Step | None
    """The optimizer's record of the step."""

    direction = from_step("direction")
    step_size = from_step("step_size")
    radius = from_step("radius")
    gain_ratio = from_step("gain_ratio")
    damping = from_step("damping")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """NumPy's functions see x, which is what SciPy gives to a callback."""
        return np.array(self.x, dtype)


class Iterates(list[Iterate]):
    """A list of iterates that prints as an iteration table."""

    def cells(self) -> list[list[str]]:
        """The headings, then one row per iterate. Columns that the method does not fill are left out."""
        columns: dict[str, Sequence[Any]] = {"k": range(len(self))}
        if self and self[0].x is not None and self[0].x.size <= MAX_PRINTED:
            columns |= {f"x[{i}]": [it.x[i] for it in self] for i in range(self[0].x.size)}
        columns["f"] = [it.fun for it in self]
        precise = set(columns)
        for name in ("grad_norm", "step_size", "radius", "gain_ratio", "damping", "nfev"):
            values = [getattr(it, name) for it in self]
            if any(value is not None for value in values):
                columns[name] = values

        def text(name: str, k: int) -> str:
            value = columns[name][k]
            return "" if value is None else format(value, ".8g" if name in precise | {"nfev"} else ".3g")

        rows = [[text(name, k) for name in columns] for k in range(len(self))]
        if len(rows) > MAX_ROWS:
            rows[MAX_ROWS // 2 : -MAX_ROWS // 2] = [["..."] * len(columns)]
        return [list(columns), *rows]

    def __repr__(self) -> str:
        return aligned(self.cells())

    def _repr_html_(self) -> str:
        headings, *rows = self.cells()
        head = "".join(f"<th>{heading}</th>" for heading in headings)
        body = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.rjust, row, widths)).rstrip() for row in rows)


@dataclass(repr=False)
class Result:
    """SciPy's fields, but `status` is a string."""

    x: Array
    fun: Any
    jac: Array
    status: Status
    message: str
    nit: int
    nfev: int
    """Calls of the function, finite differences included."""
    njev: int
    nhev: int
    """Calls of `hess` or `hessp`."""
    history: Iterates
    hess_inv: Any = None
    """A quasi-Newton method's estimate of the inverse Hessian, or None if it has learned nothing."""

    @property
    def success(self) -> bool:
        return self.status is Status.CONVERGED

    def __repr__(self) -> str:
        counts = f"nit = {self.nit}, nfev = {self.nfev}, njev = {self.njev}, nhev = {self.nhev}"
        return f"{self.status}: {self.message}\n{self._solution()}\n{counts}"

    def _solution(self) -> str:
        x = np.array2string(self.x, threshold=20, prefix="x = ")
        return f"x = {x}\nfun = {self.fun:.10g}, largest gradient entry = {abs(self.jac).max():.3g}"


@dataclass(repr=False)
class LeastSquaresResult(Result):
    """As in SciPy, `fun` is the vector r and `jac` is its Jacobian J."""

    spectrum: Spectrum | None = None
    """The singular values of J, or None if J is not finite."""

    @cached_property
    def covariance(self) -> Array:
        """The covariance of x, as in SciPy's `curve_fit`. It is infinite for a parameter left open."""
        if self.spectrum is None:
            return np.full((self.x.size, self.x.size), np.inf)
        return self.spectrum.covariance(self.fun)

    @property
    def stderr(self) -> Array:
        """The standard error of each parameter."""
        return np.sqrt(np.diag(self.covariance))

    @property
    def cost(self) -> float:
        """½‖r‖²."""
        return float(np.vdot(self.fun, self.fun)) / 2

    @property
    @np.errstate(all="ignore")
    def grad(self) -> Array:
        """Jᵀr."""
        return self.jac.T @ self.fun

    @property
    def optimality(self) -> float:
        """The largest |gᵢ|."""
        return float(abs(self.grad).max())

    def _solution(self) -> str:
        cost = f"cost = {self.cost:.10g}, from {self.fun.size} residuals"
        if self.x.size > MAX_ROWS:
            return f"x = {np.array2string(self.x, threshold=20, prefix='x = ')}\n{cost}"
        rows = [[f"x[{i}]", f"{x:.10g}", f"{e:.3g}"] for i, (x, e) in enumerate(zip(self.x, self.stderr))]
        return aligned([["", "value", "stderr"], *rows]) + "\n" + cost
