"""Compare a claimed gradient with measured slopes, and narrow a disagreement down to single entries."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from minidl.checks.slopes import EPS, EPS32, Quotients, Slope, level_of, most_accurate
from minidl.interfaces import Array

ONE_BY_ONE = 64
"""An array of up to this many entries is checked entry by entry."""
GROUPS = 16
"""A larger one is split into this many groups, with one random direction for each."""
ENOUGH_WRONG = 4
"""In a large array, the search ends after this many wrong entries."""
LIKELY_STEPS = (3e-4, 3e-6)
"""These steps are tried first, since one of them confirms most correct gradients."""

Verdict = Literal["right", "wrong", "kink", "too small"]


@dataclass(frozen=True)
class SlopeCheck:
    """The claimed and the measured derivative: in one entry, or along a direction through several."""

    entries: Array
    claimed: float
    measured: float
    uncertainty: float
    error: float
    """|claimed − measured|, relative to the larger of them; it is scaled down where rounding explains it."""
    verdict: Verdict
    precision: float
    """The smallest relative error that this comparison could have found."""


def typical_size(x: Array) -> float:
    nonzero = np.abs(x[x != 0])
    return float(np.median(nonzero)) if nonzero.size else 1.0


def entry_sizes(x: Array) -> Array:
    return np.where(x, np.abs(x), typical_size(x))


def random_like(sizes: Array, rng: np.random.Generator) -> Array:
    """Random numbers of about these sizes: none is near 0, and no two are equal, so errors cannot cancel."""
    return np.asarray(sizes * rng.uniform(0.5, 1.5, sizes.shape) * rng.choice([-1, 1], sizes.shape))


def norm(a: Array) -> float:
    """‖a‖, even where the squares would overflow or vanish."""
    largest = float(np.abs(a).max(initial=0))
    return largest and largest * float(np.linalg.norm(a / largest))


@dataclass
class ArrayCheck:
    """Examines the gradient with respect to one flat array."""

    change: Callable[[Array], float]
    """x′ ↦ f(x′) − f(x)"""
    x: Array
    gradient: Array
    gradient_noise: Array
    """How far each entry of `gradient` moves when x moves in its last digits."""
    noise: float
    """The size of the rounding errors in f."""
    epsilon: float
    """The machine epsilon of the arithmetic behind `gradient`."""
    tolerance: float
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.direction = random_like(np.maximum(np.abs(self.x), typical_size(self.x)), self.rng)
        self.terms = self.gradient * self.direction
        self.largest = float(np.abs(self.gradient * entry_sizes(self.x)).max())

    def run(self) -> list[SlopeCheck]:
        size = self.x.size
        if size <= ONE_BY_ONE:
            return [self._compare_entry(i) for i in range(size)]
        # Each group holds entries of similar size, so that large ones cannot hide an error in small ones.
        groups = np.array_split(np.argsort(np.abs(self.terms)), GROUPS)
        results: list[SlopeCheck] = []
        wrong: list[int] = []
        while groups and len(wrong) < ENOUGH_WRONG:
            entries = np.sort(groups.pop())
            result, suspect = self._compare(entries)
            single = None if suspect is None else self._compare_entry(suspect)
            if single and single.verdict == "wrong":
                wrong.append(single.entries[0])
                if len(entries) > 1:
                    groups.append(entries[entries != suspect])
            results.append(single if single and single.verdict in ("wrong", "kink") else result)
        return results

    def _compare_entry(self, index: int) -> SlopeCheck:
        return self._compare(np.array([index]))[0]

    def _compare(self, entries: Array) -> tuple[SlopeCheck, int | None]:
        """Compare along these entries. If several disagree together, also return the likeliest cause."""
        terms = self.terms[entries]
        claimed, length = float(terms.sum()), norm(terms)
        one_term = self.tolerance * length / math.sqrt(len(entries))
        slope = self._measure(entries, claimed, one_term)
        gap = abs(claimed - slope.value)

        size = max(length, abs(claimed), abs(slope.value))
        margin = 10 * (slope.uncertainty + self._rounding_of_claim(entries))
        error = gap / max(margin / self.tolerance, size)
        verdict: Verdict = "right"
        if math.isnan(gap) or (slope.jump and gap < 100 * abs(slope.jump)):
            verdict, error = "kink", 0.0
        elif error > self.tolerance:
            verdict, error = "wrong", gap / size
        elif 0 < length < 100 * slope.uncertainty:
            verdict = "too small"

        several = len(entries) > 1
        is_off = gap > 3 * slope.uncertainty + one_term
        suspect = self._bisect(entries, slope) if several and is_off else None
        unit = 1.0 if several else float(self.direction[entries[0]])
        precision = margin / length if length and verdict != "kink" else math.inf
        values = claimed / unit, slope.value / unit, margin / abs(unit)
        return SlopeCheck(entries, *values, error, verdict, precision), suspect

    def _rounding_of_claim(self, entries: Array) -> float:
        """The gradient is rounded too: a small entry is often a difference of much larger terms."""
        moves = self.gradient_noise[entries] * np.abs(self.direction[entries])
        # Even in float64, its constants may be float32: that excuses the last digits, and no more.
        constants = np.minimum(EPS32 * self.largest, 1e-5 * np.abs(self.terms[entries]))
        return norm(moves + self.epsilon * self.largest + constants)

    def _measure(self, entries: Array, claimed: float, allowed: float) -> Slope:
        """The slope along these entries: from a likely step if that confirms the claim, or from all steps."""
        differences = self._differences(entries)
        for level in map(level_of, LIKELY_STEPS):
            value, rounding = differences.slope(level), differences.rounding(level)
            smooth = abs(differences.jump(level)) <= 10 * (allowed + rounding)
            accurate = rounding <= (100 * allowed or self.tolerance * self.largest)  # the latter for zeros
            if smooth and accurate and abs(value - claimed) <= max(allowed / 10, rounding):
                return Slope(value, rounding, level)

        estimates = differences.estimates(self._levels(entries))
        if not estimates:
            return Slope(math.nan, math.nan, 0)  # x is at the edge of the domain
        best = most_accurate(estimates)

        def worst_gap(estimate: Slope) -> float:
            return abs(estimate.value - claimed) + estimate.uncertainty

        # Tiny steps miss a term that rounds coarsely. So a longer step may confirm the claim.
        closest = min(estimates, key=worst_gap)
        return closest if 10 * worst_gap(closest) < min(abs(best.value - claimed), abs(claimed)) else best

    def _levels(self, entries: Array) -> range:
        """From steps that barely move the smallest entry, to steps as large as the entries or as 1."""
        x, direction = np.abs(self.x[entries]), np.abs(self.direction[entries])
        smallest = max(float((x / direction).min(where=x > 0, initial=1.0)), 1e-20)
        return range(level_of(1e-12 * smallest), level_of(0.1 / min(float(direction.max()), 1.0)))

    def _differences(self, entries: Array) -> Quotients:
        start, direction = self.x[entries], self.direction[entries]

        def phi(t: float) -> float:
            moved = self.x.copy()
            moved[entries] = start + t * direction
            return self.change(moved)

        return Quotients(phi, self.noise, step_rounding=EPS * float(np.abs(start / direction).max()))

    def _bisect(self, entries: Array, slope: Slope) -> int:
        """Halve the entries down to one, each time keeping the half that holds more of the disagreement."""
        gap = slope.value - self.terms[entries].sum()
        while len(entries) > 1:
            first, second = np.array_split(entries, 2)
            first_gap = self._differences(first).slope(slope.level) - self.terms[first].sum()
            second_gap = gap - first_gap
            entries, gap = (first, first_gap) if abs(first_gap) >= abs(second_gap) else (second, second_gap)
        return int(entries[0])
