"""Hold a claimed gradient against measured slopes, and track a disagreement down to single entries."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from minidl.checks.slopes import EPS, EPS32, Line, Slope, rung_of, sharpest
from minidl.interfaces import Array

ONE_BY_ONE = 64
"""An array of up to this many entries is probed entry by entry."""
GROUPS = 16
"""A larger one is split into this many groups, with one random direction for each."""
CULPRITS = 4
"""In a large array, the search ends after this many wrong entries..."""
SAMPLE = 12
"""...and this many random ones then show whether the fault is local or everywhere."""
LIKELY_STEPS = (3e-4, 3e-6)
"""Tried before the whole ladder. One of them confirms most correct gradients."""

Verdict = Literal["right", "wrong", "kink", "faint"]


@dataclass(frozen=True)
class Probe:
    """The claimed and the measured derivative: in one entry, or along a direction through several."""

    entries: Array
    claimed: float
    measured: float
    uncertainty: float
    error: float
    """|claimed − measured|, relative to the larger of them or to the least that could be told apart."""
    verdict: Verdict


def typical_size(x: Array) -> float:
    nonzero = np.abs(x[x != 0])
    return float(np.median(nonzero)) if nonzero.size else 1.0


def entry_sizes(x: Array) -> Array:
    return np.where(x, np.abs(x), typical_size(x))


def uneven(sizes: Array, rng: np.random.Generator) -> Array:
    """Random numbers of about these sizes: none vanishes, and no two are alike and could cancel."""
    return np.asarray(sizes * rng.uniform(0.5, 1.5, sizes.shape) * rng.choice([-1, 1], sizes.shape))


def norm(a: Array) -> float:
    """‖a‖, even where the squares would overflow or vanish."""
    largest = float(np.abs(a).max(initial=0))
    return largest and largest * float(np.linalg.norm(a / largest))


@dataclass
class Prober:
    """Examines the gradient with respect to one flat array."""

    change: Callable[[Array], float]
    """x′ ↦ f(x′) − f(x)"""
    x: Array
    gradient: Array
    wobble: Array
    """How far each entry of `gradient` moves when x moves in its last digits."""
    noise: float
    """The size of the rounding errors in f."""
    epsilon: float
    """The machine epsilon of the arithmetic behind `gradient`."""
    tolerance: float
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.direction = uneven(np.maximum(np.abs(self.x), typical_size(self.x)), self.rng)
        self.terms = self.gradient * self.direction
        self.largest = float(np.abs(self.gradient * entry_sizes(self.x)).max())

    def run(self) -> list[Probe]:
        size = self.x.size
        if size <= ONE_BY_ONE:
            return [self._probe_entry(i) for i in range(size)]
        # Like goes with like, so that large entries of the gradient cannot drown small ones.
        groups = np.array_split(np.argsort(np.abs(self.terms)), GROUPS)
        probes: list[Probe] = []
        culprits: list[int] = []
        while groups and len(culprits) < CULPRITS:
            entries = np.sort(groups.pop())
            probe, suspect = self._probe(entries)
            single = None if suspect is None else self._probe_entry(suspect)
            if single and single.verdict == "wrong":
                culprits.append(single.entries[0])
                if len(entries) > 1:
                    groups.append(entries[entries != suspect])
            probes.append(single if single and single.verdict in ("wrong", "kink") else probe)
        if culprits:
            sample = set(self.rng.choice(size, SAMPLE, replace=False)) - set(culprits)
            probes += [self._probe_entry(i) for i in sorted(sample)]
        return probes

    def _probe_entry(self, index: int) -> Probe:
        return self._probe(np.array([index]))[0]

    def _probe(self, entries: Array) -> tuple[Probe, int | None]:
        """Probe along these entries. If they are several and something is off, also name the likeliest."""
        terms = self.terms[entries]
        claimed, length = float(terms.sum()), norm(terms)
        one_term = self.tolerance * length / math.sqrt(len(entries))
        slope = self._measure(entries, claimed, one_term)
        gap = abs(claimed - slope.value)

        size = max(length, abs(claimed), abs(slope.value))
        blur = 10 * (slope.uncertainty + self._rounding_of_claim(entries))
        error = gap / max(blur / self.tolerance, size)
        verdict: Verdict = "right"
        if math.isnan(gap) or (slope.jump and gap < 100 * abs(slope.jump)):
            verdict, error = "kink", 0.0
        elif error > self.tolerance:
            verdict, error = "wrong", gap / size
        elif 0 < length < 100 * slope.uncertainty:
            verdict = "faint"

        several = len(entries) > 1
        is_off = gap > 3 * slope.uncertainty + one_term
        suspect = self._bisect(entries, slope) if several and is_off else None
        unit = 1.0 if several else float(self.direction[entries[0]])
        probe = Probe(entries, claimed / unit, slope.value / unit, blur / abs(unit), error, verdict)
        return probe, suspect

    def _rounding_of_claim(self, entries: Array) -> float:
        """The gradient is rounded too: a small entry is often what is left of terms like the largest."""
        moves = self.wobble[entries] * np.abs(self.direction[entries])
        # Even in float64, its constants may be float32: that excuses the last digits, and no more.
        constants = np.minimum(EPS32 * self.largest, 1e-5 * np.abs(self.terms[entries]))
        return norm(moves + self.epsilon * self.largest + constants)

    def _measure(self, entries: Array, claimed: float, close_enough: float) -> Slope:
        """The slope along these entries: from a likely step if that confirms the claim, or from all steps."""
        line = self._line(entries)
        for rung in map(rung_of, LIKELY_STEPS):
            value, rounding = line.slope(rung), line.rounding(rung)
            smooth = abs(line.jump(rung)) <= 10 * (close_enough + rounding)
            sharp = rounding <= (100 * close_enough or self.tolerance * self.largest)  # the latter for zeros
            if smooth and sharp and abs(value - claimed) <= max(close_enough / 10, rounding):
                return Slope(value, rounding, rung)

        estimates = line.estimates(self._ladder(entries))
        if not estimates:
            return Slope(math.nan, math.nan, 0)  # x is at the edge of the domain
        best = sharpest(estimates)

        def worst_gap(estimate: Slope) -> float:
            return abs(estimate.value - claimed) + estimate.uncertainty

        # Tiny steps miss a term that rounds coarsely. A longer one that bears the claim out is no accident.
        kindest = min(estimates, key=worst_gap)
        return kindest if 10 * worst_gap(kindest) < min(abs(best.value - claimed), abs(claimed)) else best

    def _ladder(self, entries: Array) -> range:
        """From steps that barely move the smallest entry, to steps as large as the entries or as 1."""
        x, direction = np.abs(self.x[entries]), np.abs(self.direction[entries])
        smallest = max(float((x / direction).min(where=x > 0, initial=1.0)), 1e-20)
        return range(rung_of(1e-12 * smallest), rung_of(0.1 / min(float(direction.max()), 1.0)))

    def _line(self, entries: Array) -> Line:
        start, direction = self.x[entries], self.direction[entries]

        def phi(t: float) -> float:
            moved = self.x.copy()
            moved[entries] = start + t * direction
            return self.change(moved)

        return Line(phi, self.noise, grain=EPS * float(np.abs(start / direction).max()))

    def _bisect(self, entries: Array, slope: Slope) -> int:
        """Halve the entries down to one, each time keeping the half that holds more of the disagreement."""
        gap = slope.value - self.terms[entries].sum()
        while len(entries) > 1:
            first, second = np.array_split(entries, 2)
            first_gap = self._line(first).slope(slope.rung) - self.terms[first].sum()
            second_gap = gap - first_gap
            entries, gap = (first, first_gap) if abs(first_gap) >= abs(second_gap) else (second, second_gap)
        return int(entries[0])
