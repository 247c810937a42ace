"""Box bounds for Levenberg-Marquardt, by an active set.

A variable is held if it is at a bound and the gradient pushes it outwards. The step is solved for the others.
If it leaves the box, we follow it as far as the first bound, hold that variable too, and solve again.
The user's function is never called outside the box.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from minidl.interfaces import Array
from minidl.optim.functions.arrays import numbers
from minidl.optim.functions.jacobian import JacobianCurvature
from minidl.optim.functions.problems import Residuals


def box(bounds: Any, x: Array) -> tuple[Array, Array]:
    """The lower and the upper bound of each variable, from a pair or from SciPy's `Bounds`."""
    pair = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
    form = f"bounds must be (lower, upper), each one number or {x.size} numbers, with ±np.inf for no bound"
    if not hasattr(pair, "__len__") or len(pair) != 2 or any(side is None for side in pair):
        raise ValueError(form)
    sides = [numbers("bounds", side) for side in pair]
    if any(side.shape not in ((), (1,), x.shape) or np.isnan(side).any() for side in sides):
        raise ValueError(form)
    lower, upper = (np.broadcast_to(side, x.shape) for side in sides)
    for i in range(x.size):
        if not lower[i] < upper[i]:
            raise ValueError(
                f"x[{i}] has the lower bound {lower[i]:g}, which is not below {upper[i]:g}: {form}"
            )
        if not lower[i] <= x[i] <= upper[i]:
            raise ValueError(f"x0[{i}] = {x[i]:g} is outside its bounds, [{lower[i]:g}, {upper[i]:g}]")
    return lower, upper


class BoundedResiduals(Residuals):
    def __init__(self, lower: Array, upper: Array, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.lower, self.upper = lower, upper

    def _call(self, x: Array) -> tuple[Array, Array]:
        inside = np.all((self.lower <= x) & (x <= self.upper))
        return super()._call(x) if inside else self._outside_domain()

    def _curvature(self, J: Array, r: Array, x: Array, errors: Array) -> JacobianCurvature:
        return BoundedCurvature(J, r, x, errors, self.output, self.lower, self.upper)


class BoundedCurvature(JacobianCurvature):
    def __init__(
        self,
        J: Array,
        r: Array,
        x: Array,
        errors: Array,
        residuals: Callable[[Array], Array],
        lower: Array,
        upper: Array,
    ) -> None:
        super().__init__(J, r, x, errors, residuals)
        self.lower, self.upper = lower, upper
        # The longest moves down and up, shortened where x + p would round to a point outside the box.
        self.down = np.where(x + (lower - x) < lower, np.nextafter(lower - x, 0), lower - x)
        self.up = np.where(x + (upper - x) > upper, np.nextafter(upper - x, 0), upper - x)
        room = np.where(self.gradient > 0, -self.down, self.up)
        self.free = ~(room * np.sqrt(self.diagonal()) <= 10 * self.rounding) | (self.gradient == 0)

    def solve(self, damping: float, scale: Array | None = None, centre: Array | None = None) -> Array:
        free = self.free.copy()
        p, target = np.zeros_like(self.x), super().solve(damping, scale)
        while (outside := (target < self.down) | (target > self.up)).any():
            edge = np.clip(target, self.down, self.up)
            fractions = np.where(outside, (edge - p) / (target - p), np.inf)
            first = int(np.argmin(fractions))
            p = np.clip(p + fractions[first] * (target - p), self.down, self.up)
            p[first], free[first] = edge[first], False
            held = np.where(free, 0.0, p)
            rest = JacobianCurvature(
                self.J * free, self.r + self.J @ held, self.x, self.errors, self.residuals
            )
            target = held + rest.solve(damping, scale)
        return target

    def acceleration(self, p: Array, damping: float, scale: Array | None = None) -> Array:
        """The acceleration, less what would take the step off a bound that it has met, or across one."""
        a = super().acceleration(p, damping, scale)
        inside = (self.down < p) & (p < self.up) & (self.down <= p + a / 2) & (p + a / 2 <= self.up)
        return a * inside


def keeping_signs(G: JacobianCurvature, x0: Array, held: Array) -> BoundedCurvature:
    """G with more bounds, which keep the `held` variables on the side of zero where they started."""
    lower, upper = (G.lower, G.upper) if isinstance(G, BoundedCurvature) else (-np.inf, np.inf)
    lower = np.maximum(lower, np.where(held & (x0 > 0), x0 / 1000, -np.inf))
    upper = np.minimum(upper, np.where(held & (x0 < 0), x0 / 1000, np.inf))
    return BoundedCurvature(G.J, G.r, G.x, G.errors, G.residuals, lower, upper)
