"""Finite differences that find their own step.

With a step h that is too short, rounding swamps the change in F. With one that is too long, F is no longer
nearly straight. No formula in x can tell the right h: a date of 2460000.3 may need 1e-7, and a float32 model
needs a thousand times more than a float64 one. So we measure. F at x and three more points fixes a cubic,

    F(x + th) ≈ F(x) + linear · t + quadratic · t² + cubic · t³

Both kinds of error show up in the last term. We look for the h that makes it small beside the other two.
Once h is known, one call (a forward difference) or two (a central one) give the slope at nearby points.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, partial

import numpy as np

from minidl.interfaces import Array

EPS = float(np.finfo(float).eps)
FIRST_STEP = EPS ** (1 / 3)  # relative to x; the best step for a well-scaled function in float64
FACTOR = 30.0  # between one step that is tried and the next
GOLDEN = (1 + math.sqrt(5)) / 2  # with unevenly spaced points, rounding errors cannot cancel exactly
USABLE = 0.03  # a stencil with a larger relative error tells nothing about derivatives
GOOD = 1e-7  # the relative error at which the search for a step usually ends
LOST = 1e-10  # a linear term that is this small beside the quadratic one has too few correct digits
FAR = 1e18  # how far from x, relative to its size, we look before we call a function flat


def largest(a: Array) -> float:
    """max |aᵢ|, or NaN if a holds one. On short vectors `argmax` is several times faster than `max`."""
    if isinstance(a, float):
        return abs(float(a))
    return abs(float(max(a.item(a.argmax()), -a.item(a.argmin()))))


@dataclass(frozen=True)
class Stencil:
    """The terms of the cubic for one step. They are NaN if the points do not fit in F's domain."""

    step: float
    linear: Array
    quadratic: Array
    cubic: Array
    rounding: float = 0.0
    """F's last digit. The cubic term can be smaller than this only by luck."""

    @property
    def slope(self) -> Array:
        return self.linear / self.step

    @property
    def finite(self) -> bool:
        return math.isfinite(largest(self.cubic))

    @property
    def flat(self) -> bool:
        return not (self.linear.any() or self.quadratic.any())

    @cached_property
    def error(self) -> float:
        """The cubic term, relative to the other two."""
        signal = largest(self.linear) + largest(self.quadratic)
        return max(largest(self.cubic), self.rounding) / signal if 0 < signal < math.inf else math.inf


def stencil(F: Callable[[float], Array], x: float, value: Array, h: float) -> Stencil:
    """The cubic through F(x) = `value` and three more points. At a domain's edge they go to one side."""
    nodes: list[float] = []
    secants: list[Array] = []
    outside: list[float] = []
    for t in (1, -1, GOLDEN, -GOLDEN, GOLDEN**2, -(GOLDEN**2)):
        if any(t * edge > 0 for edge in outside):
            continue
        point = x + t * h
        change = F(point) - value
        if not math.isfinite(largest(change)):
            outside.append(t)
            continue
        nodes.append((point - x) / h)  # not quite t, because `point` was rounded
        secants.append(change / nodes[-1])
        if len(nodes) == 2 and not (secants[0].any() or secants[1].any()):
            return Stencil(h, *np.zeros((3, *value.shape)))
        if len(nodes) == 3:  # Newton's divided differences
            (a, b, c), (Fa, Fb, Fc) = nodes, secants
            Fab = (Fb - Fa) / (b - a)
            Fabc = ((Fc - Fa) / (c - a) - Fab) / (c - b)
            # Points on both sides give the central difference, which is exactly 0 where F is symmetric.
            linear = Fa - a * Fab + (0 if a * b < 0 else a * b * Fabc)
            return Stencil(h, linear, Fab - (a + b) * Fabc, Fabc, EPS / 4 * largest(value * (Fa != 0)))
    return Stencil(h, *np.full((3, *value.shape), np.nan))


def best_stencil(
    F: Callable[[float], Array], x: float, value: Array, h: float, reach: float, good: float = GOOD
) -> Stencil:
    """Try steps shorter and longer than h, until the error is `good` or stops falling.

    Steps beyond `reach` are tried only while they help. If none is usable, the first finite one is returned.
    """
    if not (0 < h < math.inf and math.isfinite(x + reach)):
        return Stencil(h, *np.full((3, *value.shape), np.nan))
    shortest = max(8 * math.ulp(x), h / FAR)
    first = best = fallback = stencil(F, x, value, max(h, shortest))
    for factor in (1 / FACTOR, FACTOR):
        trial, shrinking = first, factor < 1
        while best.error > good:
            # A step that is far too long may look usable by chance, if F oscillates.
            step, lost = trial.step * factor, best.error > (USABLE**3 if shrinking else USABLE)
            if shrinking and (trial.flat or step <= shortest):
                break
            if not shrinking and (not trial.finite or not step < (reach if lost else FAR * reach)):
                break
            trial = stencil(F, x, value, step)
            fallback = fallback if fallback.finite else trial
            if trial.error < best.error / 2:
                best = trial
            elif not lost:
                break
        if best is not first and best.error <= USABLE:
            break
    return closer(F, x, value, best) if best.error <= USABLE else fallback


def closer(F: Callable[[float], Array], x: float, value: Array, found: Stencil) -> Stencil:
    """Near a minimum a long step may fit a parabola well, yet lose the slope in its errors. So zoom in."""
    for _ in range(6):
        h = found.step * 1e-6
        resolved = largest(found.linear) > LOST * largest(found.quadratic) + 3 * largest(found.cubic)
        if resolved or h < 8 * math.ulp(x):
            break
        trial = stencil(F, x, value, h)
        if trial.error > 1e-4:
            break
        found = trial
    return found


class Accuracy(IntEnum):
    FORWARD = 0
    """Forward differences, wherever they give four digits."""
    CENTRAL = 1
    BEST = 2
    """Central differences, with the steps that err least."""


class FiniteDifferences:
    """The derivative of F along a path. Each variable keeps its step from one point to the next."""

    def __init__(self, F: Callable[[Array], Array]) -> None:
        self.F = F
        self.accuracy = Accuracy.FORWARD
        self.sizes: Array = 0.0  # the largest |x| so far
        self.stencils: dict[int, Stencil] = {}
        self.measured_at: dict[int, tuple[float, float]] = {}  # xᵢ and the size of F when its step was found
        self.forward_fails: set[int] = set()

    def __call__(self, x: Array, value: Array) -> Array:
        """∂F/∂x, with x's axis last. `value` is F(x)."""
        self.sizes = np.maximum(self.sizes, abs(x))
        columns = []
        for i, xi in enumerate(x.tolist()):
            F = partial(self._along, x, i)
            column = self._quick(F, i, xi, value) if self._step_holds(i, xi, value) else None
            columns.append(self._measure(F, i, xi, value) if column is None else column)
        return np.array(columns).T

    def refine(self, accuracy: Accuracy) -> None:
        """Work to this accuracy from now on, and find every step afresh at the next point."""
        self.accuracy = accuracy
        self.measured_at.clear()

    def steps(self) -> Array:
        return np.array([found.step for found in self.stencils.values()])

    def errors(self) -> Array:
        """The relative error of each column, as it was when its step was found."""
        errors = np.array([min(found.error, USABLE) for found in self.stencils.values()])
        return errors if self.accuracy else np.maximum(errors, math.sqrt(EPS))

    def _along(self, x: Array, i: int, xi: float) -> Array:
        moved = x.copy()
        moved[i] = xi
        return self.F(moved)

    def _step_holds(self, i: int, x: float, value: Array) -> bool:
        """Whether the last search found a step, and x's size and F's rounding are about as they were."""
        found = self.stencils.get(i)
        if i not in self.measured_at or found is None or found.error > USABLE:
            return False
        then, height = self.measured_at[i]
        small, large = sorted((abs(x), abs(then)))
        noisier = EPS * largest(value) > 1e3 * max(EPS * height, largest(found.cubic))
        return large <= FACTOR * (small + found.step) and not noisier

    def _measure(self, F: Callable[[float], Array], i: int, x: float, value: Array) -> Array:
        size = float(self.sizes[i]) or 1.0
        h = FIRST_STEP * size
        if i in self.stencils and self.stencils[i].error <= USABLE:
            h, size = min(h, self.stencils[i].step), max(size, FACTOR * self.stencils[i].step)
        # A variable may have no effect for now. We try wild values for it only when we seem to be done.
        thorough = self.accuracy and i not in self.measured_at
        reach = FAR * max(size, 1.0) if thorough else size
        found = best_stencil(F, x, value, h, reach, 100 * EPS if self.accuracy is Accuracy.BEST else GOOD)
        self.stencils[i], self.measured_at[i] = found, (x, largest(value))
        self.forward_fails.discard(i)
        return found.slope

    def _quick(self, F: Callable[[float], Array], i: int, x: float, value: Array) -> Array | None:
        """A forward or central difference. None if the step no longer serves."""
        found = self.stencils[i]
        if self.accuracy is Accuracy.FORWARD and i not in self.forward_fails:
            # A step th errs by bend · t² + noise. Relative to the change in F, that is least at this t.
            bend = largest(found.quadratic)
            noise = max(largest(found.cubic), EPS * (largest(value) + abs(x) * largest(found.slope)))
            t = math.sqrt(noise / bend) if noise < bend else 1.0
            point = x + t * found.step
            change = F(point) - value
            if 1e4 * (bend * t**2 + noise) < largest(change) < math.inf:
                return change / (point - x)
            self.forward_fails.add(i)
        above, below = x + found.step, x - found.step
        high, low = F(above), F(below)
        signal = largest(high - value) + largest(low - value)
        if not (largest(found.linear) + largest(found.quadratic)) * 1e-3 < signal < math.inf:
            return None
        return (high - low) / (above - below) if largest(high - low) > LOST * signal else None
