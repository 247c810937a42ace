"""When to say "converged".

The size of a gradient depends on the units of x and f, so by default we do not go by it. We ask instead what
a Newton step from x would do. x is a minimum if that step is negligible beside x, or if the fall that it
promises is lost in the rounding errors of f. Finite differences are refined before we trust them.
"""

from collections.abc import Callable

import numpy as np

from minidl.interfaces import Array
from minidl.optim.functions.differences import EPS, Accuracy, largest
from minidl.optim.functions.driver import Ending
from minidl.optim.functions.problems import PlainProblem
from minidl.optim.functions.results import Iterate, Status

AT_MINIMUM = Ending(Status.CONVERGED, "x is a minimum")


class Extent:
    """The range that each variable has covered. It gives "small" a meaning in any units."""

    def __init__(self, x: Array) -> None:
        self.low, self.high = x.copy(), x.copy()

    def visit(self, x: Array) -> None:
        np.minimum(self.low, x, out=self.low)
        np.maximum(self.high, x, out=self.high)

    def sizes(self) -> Array:
        """The largest |xᵢ| so far, or 1 for a variable that has always been zero."""
        sizes = np.maximum(-self.low, self.high)
        return np.where(sizes > 0, sizes, 1.0)

    def negligible(self, p: Array, x: Array, weights: Array, tolerance: float) -> bool:
        """Whether p is small beside both x and the distance covered. `weights` are the effects on f."""
        allowed = np.maximum(tolerance * np.minimum(abs(x), self.high - self.low), 10 * EPS * abs(x))
        # A variable near zero may instead have an effect that is tiny beside the others'.
        effect = largest(np.maximum(1e-6 * allowed, 10 * EPS * abs(x)) * weights)
        slack = np.where(weights > 0, effect / weights, 0)
        return bool(np.all(abs(p) <= allowed + slack))

    def exact_zero(self, value: Callable[[Array], float], x: Array, tolerance: float) -> Array | None:
        """x with zeros for the variables that have all but vanished, if f is exactly zero there.

        Where both x and f tend to zero, no step is small beside x, and no fall is small beside f.
        """
        zero = np.where(abs(x) < tolerance * (self.high - self.low), 0.0, x)
        return zero if (zero != x).any() and value(zero) == 0 else None


def stalled(problem: PlainProblem, reason: str = "no step lowers f, yet x is not a minimum") -> str:
    return reason + ("; check that jac is the function's derivative" if problem.jac else "")


class GradientTest:
    """The classic test, for a user who gives `gtol`: no |gᵢ| exceeds it."""

    def __init__(self, problem: PlainProblem, gtol: float) -> None:
        self.problem, self.gtol = problem, gtol

    def __call__(self, here: Iterate, stuck: bool) -> Ending | None:
        small = here.grad_norm <= self.gtol
        if (small or stuck) and (
            self.problem.refine(here.x, Accuracy.CENTRAL)
            or (stuck and self.problem.refine(here.x, Accuracy.BEST))
        ):
            small = largest(self.problem.derivative(here.x)) <= self.gtol
        return Ending(Status.CONVERGED, "no entry of the gradient exceeds gtol") if small else None

    def why_not(self) -> str:
        return stalled(
            self.problem, "no step lowers f, yet the gradient exceeds gtol, which may be too tight"
        )
