"""The check behind all others: does backward give the gradient of ⟨dout, forward(·)⟩?"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from minidl.checks.calls import Arrays, CheckFailure, Function, epsilon
from minidl.checks.comparison import ArrayCheck, Comparison, entry_sizes, norm, random_like
from minidl.checks.diagnosis import diagnose, entry_name
from minidl.checks.report import CheckReport
from minidl.checks.slopes import EPS, Differences, level_of, rounding_noise
from minidl.interfaces import Array

TOLERANCE = 1e-6
NUDGE = 1e-3
"""How far to step off a kink, relative to each entry."""
OUTSIDE_THE_DOMAIN = (ArithmeticError, AssertionError, ValueError)


def verify(
    title: str, function: Function, point: Arrays, seed: int, tolerance: float, dout: Array | None = None
) -> CheckReport:
    """Check `function` at `point`, or beside it if there is a kink. By default `dout` is random."""
    if not tolerance > 0:
        raise ValueError(f"tolerance must be positive, not {tolerance}")
    if not any(x.size for x in point.values()):
        raise ValueError("there is nothing to check: no array has any entries")
    given_epsilon = epsilon(*point.values())  # constants that go with float32 inputs are seldom finer
    point = {name: as_float64(name, x) for name, x in point.items()}
    rng = np.random.default_rng([seed, 1])  # not the stream that the caller may have drawn x from
    report = CheckReport(title)
    try:
        here = Neighborhood(function, point, dout, rng)
        results = here.compare(tolerance, given_epsilon)
        kink = _first_kink(results, point)
        if kink or here.has_kink():
            report.notes.append(
                f"there is a kink{f' at {kink}' if kink else ' here'}, where no one derivative exists, "
                "so the check moved to a point nearby"
            )
            noise, here = here.noise, Neighborhood(function, here.nearby(), here.dout, rng)
            here.noise = max(here.noise, noise)  # coarse rounding is easy to miss at one point
            results = here.compare(tolerance, given_epsilon)
    except CheckFailure as fault:
        report.faults.append(str(fault))
        return report

    for name, found in results.items():
        report.errors[name] = max(result.error for result in found)
        if any(result.verdict == "wrong" for result in found):
            report.faults.append(diagnose(name, here.point, here.gradients[name], found))
        elif all(result.verdict == "kink" for result in found):
            report.faults.append(
                f"{name} cannot be checked: each step in it meets a kink or leaves the domain"
            )
        if small := sum(len(result.entries) for result in found if result.verdict == "too small"):
            report.notes.append(
                f"in {small} of the {point[name].size} entries of {name}, "
                "the gradient is too close to 0 for differences to confirm its digits"
            )
    if epsilon(here.out) > EPS:
        report.notes.append(f"{function.names[0]} rounds to {here.out.dtype}, which limits the check")
    return report


def as_float64(name: str, x: Array) -> Array:
    if x.dtype.kind not in "fiu":
        raise TypeError(f"{name} must hold real numbers, not {x.dtype}")
    if not np.isfinite(x).all():
        raise ValueError(f"{name} must be finite")
    return np.array(x, dtype=np.float64, order="C")


def _first_kink(results: dict[str, list[Comparison]], point: Arrays) -> str | None:
    for name, found in results.items():
        for result in found:
            if result.verdict == "kink":
                alone = len(result.entries) == 1
                return entry_name(name, result.entries[0], point[name].shape) if alone else name
    return None


@dataclass
class Neighborhood:
    """The scalar f = ⟨dout, forward(·)⟩ around one point."""

    function: Function
    point: Arrays
    dout: Array
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.out = self.function.checked_output(self.point)
        if self.dout is None:
            self.dout = random_like(np.ones(self.out.shape), self.rng)
        self.gradients = self.function.checked_gradients(self.point, self.dout)
        self.sizes = {name: entry_sizes(x) for name, x in self.point.items()}
        self.noise = self._noise()

    def compare(self, tolerance: float, given_epsilon: float) -> dict[str, list[Comparison]]:
        coarsest = max(given_epsilon, epsilon(self.out, *self.gradients.values()))
        results = {}
        for name, gradient_noise in self._gradient_noise().items():
            if gradient_noise.size:
                arrays = (self.point[name].ravel(), self.gradients[name].ravel(), gradient_noise.ravel())
                change = partial(self._change_in, name)
                results[name] = ArrayCheck(change, *arrays, self.noise, coarsest, tolerance, self.rng).run()
        return results

    def has_kink(self) -> bool:
        """Do the slopes along several directions fail to add up to the slope along their sum?

        This finds kinks that no single entry shows, such as the median of three equal numbers.
        """
        parts = [self._random_direction() for _ in range(6)]
        whole = {name: sum(part[name] for part in parts) for name in self.point}

        def excess(t: float) -> float:
            return self._along(whole, t) - sum(self._along(part, t) for part in parts) if t > 0 else 0.0

        return all(
            estimate.jump for estimate in Differences(excess, 3 * self.noise).estimates([level_of(1e-9)])
        )

    def nearby(self) -> Arrays:
        """A point off the kink and, if it can be found, inside the domain."""
        direction = self._random_direction()
        upwards = {name: np.abs(d) for name, d in direction.items()}
        for way, t in ((direction, NUDGE), (upwards, NUDGE), (upwards, -NUDGE)):
            if math.isfinite(self._along(way, t)):
                return self._moved(way, t)
        return self.point

    def _noise(self) -> float:
        """The size of the rounding errors in f."""
        phi, size = partial(self._along, self._random_direction()), norm(self.dout * self.out)
        longest = 0.1 / min(1.0, max(float(each.max(initial=0)) for each in self.sizes.values()))
        fine = rounding_noise(phi, 1e-11, longest)
        if fine is None:  # f is flat, or saturated: then it was rounded near 1, as in log(1 − ε)
            return epsilon(self.out) * max(size, 1.0)
        # A term in float32 shows only on a longer stretch. Any more scatter than it explains is curvature.
        coarse = min(rounding_noise(phi, 1e-8, longest) or 0.0, 1e-6 * size)
        return max(fine, coarse, epsilon(self.out) * size)

    def _gradient_noise(self) -> Arrays:
        """Near a minimum, say, the gradient is a small difference of large terms, and has few good digits."""
        inwards = {name: x * self.rng.uniform(-1, 0, x.shape) for name, x in self.point.items()}
        moved = self.gradients
        with np.errstate(all="ignore"), suppress(*OUTSIDE_THE_DOMAIN):
            moved = self.function.gradients(self._moved(inwards, 1e-14), self.dout)
        return {name: np.nan_to_num(np.abs(1.0 * moved[name] - g)) for name, g in self.gradients.items()}

    def _random_direction(self) -> Arrays:
        return {name: random_like(size, self.rng) for name, size in self.sizes.items()}

    def _moved(self, direction: Arrays, t: float) -> Arrays:
        return {name: np.asarray(x + t * direction[name]) for name, x in self.point.items()}

    def _along(self, direction: Arrays, t: float) -> float:
        return self._change(self._moved(direction, t))

    def _change_in(self, name: str, flat: Array) -> float:
        return self._change(self.point | {name: flat.reshape(self.point[name].shape)})

    def _change(self, moved: Arrays) -> float:
        """f(moved) − f(point), or NaN outside the domain. Outputs that stay put cancel before the sum."""
        try:
            with np.errstate(all="ignore"):
                out = self.function.output(moved)
                return float(np.vdot(self.dout, np.subtract(out, self.out, dtype=np.float64)))
        except OUTSIDE_THE_DOMAIN:
            return math.nan
