"""Check that x is a minimum, from the values of f alone.

Along each principal axis v of the Hessian, f is a parabola: f(x + tv) ≈ f + bt + ct². Its lowest point is at
t = −b / 2c, and lies b² / 4c below f. Summed over the axes, these are the Newton step and the fall that is
still to be had. We measure each parabola at the scale that suits it, so the axes need only be roughly right,
and neither a wrong gradient nor a choice of units can mislead us.
"""

import math
from collections.abc import Callable
from enum import Enum
from functools import cached_property

import numpy as np

from minidl.interfaces import Array
from minidl.optim.functions.differences import EPS, FAR, FIRST_STEP, USABLE, best_stencil, largest, stencil


def arbitrary(n: int) -> Array:
    """A direction that no problem is likely to treat in a special way."""
    return np.random.default_rng(0).normal(size=n)


class Profile(Enum):
    """What f does along one axis."""

    BOWL = "a parabola that opens upwards"
    TROUGH = "a flat bottom, with walls on both sides"
    CONSTANT = "no change at any distance"
    SLOPE = "lower on one side"
    CREST = "lower on both sides"
    PLATEAU = "flat, with a wall on one side only"
    KINK = "a corner"


class Axis:
    """f along one direction from x. `direction` is scaled to the step that suits it."""

    def __init__(self, value: Callable[[Array], float], x: Array, f: float, v: Array, sizes: Array) -> None:
        v = v / largest(v / sizes)  # at t = 1, some variable has moved by its own size
        self.rises: dict[float, float] = {}

        def along(t: float) -> Array:
            self.rises[t] = value(x + t * v) - f
            return np.float64(self.rises[t])

        self.stencil = best_stencil(along, 0.0, np.float64(0), FIRST_STEP, FAR / min(largest(v), 1))
        self.direction = self.stencil.step * v
        self.depth, t = min([(0.0, 0.0), *((rise, t) for t, rise in self.rises.items() if rise < 0)])
        self.lowest = x + t * v
        self.b, self.c = float(self.stencil.linear), float(self.stencil.quadratic)
        if abs(self.b) <= 10 * EPS * self.c + 3 * abs(self.stencil.cubic):  # too small to measure
            self.b = 0.0
        self.constant = not any(self.rises.values())
        self.smooth = self.stencil.error <= USABLE
        self.bowl = self.smooth and self.c > 3 * abs(self.stencil.cubic)

    def fall(self) -> float:
        """How much lower f can get along this axis."""
        if self.smooth:
            return self.b / self.c * self.b / 4 if self.bowl else math.inf
        return -self.depth

    def profile(self, noise: Callable[[], float]) -> Profile:
        if self.smooth:
            return Profile.BOWL if self.bowl else Profile.CREST if -self.c > abs(self.b) else Profile.SLOPE
        if self.fall() > noise():
            return Profile.SLOPE
        walls = sorted((abs(t), rise, t > 0) for t, rise in self.rises.items() if not rise <= 100 * noise())
        if len({side for _, _, side in walls}) < 2:
            return Profile.PLATEAU if walls else Profile.CONSTANT
        # At a smooth minimum f grows at least like t². At a corner it grows like |t|.
        right = [(t, rise) for t, rise, on_right in walls if on_right][:3]
        (near, low), (far, high) = right[0], right[-1]
        return Profile.KINK if high / low < (far / near) ** 1.5 else Profile.TROUGH


def rounding_error(value: Callable[[Array], float], x: Array, f: float, d: Array) -> float:
    """How far f strays from a parabola at x, over steps much shorter than d."""

    def cubic(h: float) -> float:
        found = stencil(lambda t: np.float64(value(x + t * d)), 0.0, np.float64(f), h)
        if abs(found.cubic) < 100 * EPS * abs(found.quadratic) and abs(found.quadratic) > abs(f):
            return math.nan  # so far above f, we would see the rounding of the higher values
        return abs(float(found.cubic)) if found.finite else 0.0

    for h in (0.01**k for k in range(8 if np.any(d) else 0)):
        far, near = np.maximum(cubic(h / 5), cubic(h / 7)), np.maximum(cubic(h / 37), cubic(h / 53))
        # An error that shrinks with the step is not rounding at x: look closer.
        if not (0 < 20 * near < far or math.isnan(far + near)):
            return float(max(far, near))
    return 0.0


class Survey:
    """f around x, along the rows of `directions`. `sizes` are the typical sizes of the variables."""

    def __init__(self, value: Callable[[Array], float], x: Array, directions: Array, sizes: Array) -> None:
        self.value, self.x, self.f = value, x, value(x)
        self.axes = [Axis(value, x, self.f, v, sizes) for v in directions]
        self.bowls = [axis for axis in self.axes if axis.bowl]
        self.step = sum((-axis.b / axis.c / 2 * axis.direction for axis in self.bowls), np.zeros_like(x))
        self.fall = sum(axis.fall() for axis in self.axes)
        self.profiles = {axis.profile(lambda: self.noise) for axis in self.axes}

    @cached_property
    def noise(self) -> float:
        """A fall of this size cannot be told from the rounding errors of f."""
        measured = rounding_error(self.value, self.x, self.f, sum(axis.direction for axis in self.bowls))
        return 10 * max(EPS * abs(self.f), measured)

    def lowest(self) -> Array:
        """The lowest point that the survey saw."""
        return min(self.axes, key=lambda axis: axis.depth).lowest if self.axes else self.x

    def at_bottom(self) -> bool:
        """Whether the fall is lost in rounding. Often the size of f shows that, with no need to measure."""
        return self.fall <= 10 * EPS * abs(self.f) or self.fall <= self.noise

    def objection(self) -> str | None:
        """What speaks against a minimum near x, apart from the distance to it."""
        reasons = {
            Profile.CREST: "x is a saddle point or a maximum: try another start",
            Profile.SLOPE: "the method finds no lower point, though f still falls in some direction",
            Profile.KINK: "f has a corner at x, so these methods cannot tell whether x is a minimum",
            Profile.PLATEAU: "f is flat in some direction, so x need not be a minimum: try another start",
        }
        if self.profiles == {Profile.CONSTANT}:
            return "f does not change with x: check the function, or try another start"
        return next((reason for profile, reason in reasons.items() if profile in self.profiles), None)
