"""f = ⟨dout, forward(·)⟩ near one point: its claimed gradient, its slopes and its rounding noise."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from minidl.checks.calls import Arrays, Differentiable, epsilon
from minidl.checks.comparison import ArrayCheck, SlopeCheck, entry_sizes, norm, random_like
from minidl.checks.slopes import Quotients, level_of, rounding_noise
from minidl.interfaces import Array

OFF_KINK = 1e-3
"""How far to step off a kink, relative to each entry."""
OUTSIDE_THE_DOMAIN = (ArithmeticError, AssertionError, IndexError, ValueError)


class Neighborhood:
    """One point, with its output, claimed gradients and rounding errors. With no `dout`, that is random."""

    def __init__(
        self, function: Differentiable, point: Arrays, dout: Array | None, rng: np.random.Generator
    ) -> None:
        self.function, self.point, self.rng = function, point, rng
        out = function.checked_output(point)
        self.masked = np.isneginf(out)
        self.out = np.where(self.masked, 0, out)
        self.dout = np.where(self.masked, 0, random_like(np.ones(out.shape), rng) if dout is None else dout)
        self.gradients = function.checked_gradients(point, self.dout)
        self.sizes = {name: entry_sizes(x) for name, x in point.items()}
        self.noise = self._noise()

    def compare(
        self, names: Iterable[str], tolerance: float, least_epsilon: float
    ) -> dict[str, list[SlopeCheck]]:
        """Compare the gradients in these arrays with finite differences."""
        coarsest = max(least_epsilon, epsilon(self.out, *self.gradients.values()))
        gradient_noise, results = self._gradient_noise(), {}
        for name in names:
            arrays = (self.point[name].ravel(), self.gradients[name].ravel(), gradient_noise[name].ravel())
            change = partial(self._change_in, name)
            results[name] = ArrayCheck(change, *arrays, self.noise, coarsest, tolerance, self.rng).run()
        return results

    def has_kink(self, names: list[str]) -> bool:
        """In these arrays, do the slopes along several directions differ from the slope along their sum?

        This finds kinks that no single entry shows, such as the median of three equal numbers.
        """
        parts = [self.random_direction(names) for _ in range(6)]
        whole = {name: sum(part[name] for part in parts) for name in names}

        def excess(t: float) -> float:
            return self._along(whole, t) - sum(self._along(part, t) for part in parts) if t > 0 else 0.0

        return all(each.jump for each in Quotients(excess, 3 * self.noise).estimates([level_of(1e-9)]))

    def off_kink(self) -> "Neighborhood":
        """The same function at a point nearby, inside the domain if such a point can be found."""
        direction, point = self.random_direction(self.point), self.point
        upwards = {name: np.abs(d) for name, d in direction.items()}
        for way, t in ((direction, OFF_KINK), (upwards, OFF_KINK), (upwards, -OFF_KINK)):
            if math.isfinite(self._along(way, t)):
                point = self.moved(way, t)
                break
        there = Neighborhood(self.function, point, self.dout, self.rng)
        there.noise = max(there.noise, self.noise)  # coarse rounding is easy to miss at one point
        return there

    def other_points(self) -> Iterator[Arrays]:
        """Alternatives to a flat point: near, of the opposite sign, of size 1 and, if f never moves, huge."""
        direction = self.random_direction(self.point)
        points = [self.moved(direction, t) for t in (0.1, 3, -3)]
        points.append({name: random_like(np.ones(x.shape), self.rng) for name, x in self.point.items()})
        yield from points
        if not any(self.output_change(point).any() for point in points):
            yield from (self.moved(direction, t) for t in (1e3, 1e6))

    def balanced_dout(self) -> Array | None:
        """A dout that gives all outputs a similar influence on f, or None if they have that already."""
        rise = self.output_change(self.moved(self.random_direction(self.point), 1e-10))
        rise = np.abs(np.nan_to_num(rise, posinf=0, neginf=0))
        sizes = np.abs(self.out) + 1e10 * rise
        largest = sizes.max() or 1.0
        # An output that does not move may be nothing but rounding error, so it is not magnified.
        sizes = np.where(rise, np.maximum(sizes, 1e-24 * largest), largest)
        return self.dout * (largest / sizes) if sizes.min() < 1e-3 * largest else None

    def random_direction(self, names: Iterable[str]) -> Arrays:
        return {name: random_like(self.sizes[name], self.rng) for name in names}

    def moved(self, direction: Arrays, t: float) -> Arrays:
        return self.point | {name: np.asarray(self.point[name] + t * d) for name, d in direction.items()}

    def output_change(self, moved: Arrays) -> Array:
        """out(moved) − out(point), or NaN outside the domain."""
        with np.errstate(all="ignore"), suppress(*OUTSIDE_THE_DOMAIN):
            out = self.function.output(moved)
            return np.where(self.masked, 0, np.subtract(out, self.out, dtype=np.float64))
        return np.full(self.out.shape, math.nan)

    def _noise(self) -> float:
        """The size of the rounding errors in f."""
        phi, size = partial(self._along, self.random_direction(self.point)), norm(self.dout * self.out)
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
            moved = self.function.gradients(self.moved(inwards, 1e-14), self.dout)
        return {name: np.nan_to_num(np.abs(1.0 * moved[name] - g)) for name, g in self.gradients.items()}

    def _along(self, direction: Arrays, t: float) -> float:
        return self._change(self.moved(direction, t))

    def _change_in(self, name: str, flat: Array) -> float:
        return self._change(self.point | {name: flat.reshape(self.point[name].shape)})

    def _change(self, moved: Arrays) -> float:
        """f(moved) − f(point). Subtracting before the sum removes the rounding of outputs that stay put."""
        return float(np.vdot(self.dout, self.output_change(moved)))
