"""The check behind all others: does backward give the gradient of ⟨dout, forward(·)⟩?"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from minidl.checks.diagnosis import diagnose, entry_name
from minidl.checks.probes import Probe, Prober, Verdict, norm, typical_size
from minidl.checks.report import CheckReport
from minidl.checks.slopes import Line, rounding_noise, rung_of
from minidl.checks.subject import Fault, Named, Subject, epsilon
from minidl.interfaces import Array

TOLERANCE = 1e-6
NUDGE = 1e-3
"""How far to step off a kink, relative to each entry."""


def verify(
    title: str, subject: Subject, point: Named, seed: int, tolerance: float, dout: Array | None = None
) -> CheckReport:
    """Check `subject` at `point`, or beside it if there is a kink. By default `dout` is random."""
    if not tolerance > 0:
        raise ValueError(f"tolerance must be positive, not {tolerance}")
    if not any(x.size for x in point.values()):
        raise ValueError("there is nothing to check: no array has any entries")
    given_epsilon = epsilon(*point.values())  # constants that go with float32 inputs are seldom finer
    point = {name: _as_float64(name, x) for name, x in point.items()}
    rng = np.random.default_rng([seed, 1])  # not the stream that the caller may have drawn x from
    report = CheckReport(title)
    try:
        site = _Site(subject, point, dout, rng)
        probes = site.probe(tolerance, given_epsilon)
        kink = _first(probes, "kink", point)
        if kink or (_first(probes, "wrong", point) and site.has_kink()):
            report.notes.append(
                f"there is a kink{f' at {kink}' if kink else ' here'}, where no one derivative exists, "
                "so the check moved to a point nearby"
            )
            site = _Site(subject, site.nearby(), site.dout, rng)
            probes = site.probe(tolerance, given_epsilon)
    except Fault as fault:
        report.faults.append(str(fault))
        return report

    for name, found in probes.items():
        report.errors[name] = max(probe.error for probe in found)
        if any(probe.verdict == "wrong" for probe in found):
            report.faults.append(diagnose(name, site.point[name], site.gradients[name], found))
        if faint := sum(len(probe.entries) for probe in found if probe.verdict == "faint"):
            report.notes.append(
                f"in {faint} of the {point[name].size} entries of {name}, "
                "the gradient is too close to 0 for differences to confirm its digits"
            )
    if epsilon(site.out) > epsilon():
        report.notes.append(f"{subject.names[0]} rounds to {site.out.dtype}, which blunts the check")
    return report


def _as_float64(name: str, x: Array) -> Array:
    if x.dtype.kind not in "fiu":
        raise TypeError(f"{name} must hold real numbers, not {x.dtype}")
    if not np.isfinite(x).all():
        raise ValueError(f"{name} must be finite")
    return np.array(x, dtype=np.float64, order="C")


def _first(probes: dict[str, list[Probe]], verdict: Verdict, point: Named) -> str | None:
    """Where this verdict was first given."""
    for name, found in probes.items():
        for probe in found:
            if probe.verdict == verdict:
                alone = len(probe.entries) == 1
                return entry_name(name, probe.entries[0], point[name].shape) if alone else name
    return None


@dataclass
class _Site:
    """The scalar f = ⟨dout, forward(·)⟩ around one point."""

    subject: Subject
    point: Named
    dout: Array
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.out = self.subject.checked_output(self.point)
        if self.dout is None:
            self.dout = self._uneven(np.ones(self.out.shape))
        self.gradients = self.subject.checked_gradients(self.point, self.dout)
        sizes = {name: np.where(x == 0, typical_size(x), np.abs(x)) for name, x in self.point.items()}
        self.direction = {name: self._uneven(size) for name, size in sizes.items()}

        largest = max(float(size.max(initial=0)) for size in sizes.values())
        measured = rounding_noise(self._along_direction, longest=0.1 / min(largest, 1.0))
        # An f that never moves is flat, or saturated. In that case it was rounded near 1, as in log(1 − ε).
        floor = epsilon(self.out) * norm(self.dout * self.out)
        self.noise = max(floor, epsilon(self.out) if measured is None else measured)

    def probe(self, tolerance: float, given_epsilon: float) -> dict[str, list[Probe]]:
        coarsest = max(given_epsilon, epsilon(self.out, *self.gradients.values()))
        probes = {}
        for name, x in self.point.items():
            if x.size:
                change, gradient = partial(self._change_in, name), self.gradients[name].ravel()
                probes[name] = Prober(
                    change, x.ravel(), gradient, self.noise, coarsest, tolerance, self.rng
                ).run()
        return probes

    def has_kink(self) -> bool:
        """Some kinks show only when entries move together: the median of three equal numbers, say."""
        line = Line(self._along_direction, self.noise)
        estimates = line.estimates(range(rung_of(1e-9), rung_of(1e-7)))
        return all(estimate.jump for estimate in estimates)

    def nearby(self) -> Named:
        """A point off the kink and, if it can be found, inside the domain."""
        for turn in (np.positive, np.abs, lambda d: -np.abs(d)):
            moved = {
                name: np.asarray(x + NUDGE * turn(self.direction[name])) for name, x in self.point.items()
            }
            if math.isfinite(self._change(moved)):
                return moved
        return self.point

    def _uneven(self, size: Array) -> Array:
        return np.asarray(
            size * self.rng.uniform(0.5, 1.5, size.shape) * self.rng.choice([-1, 1], size.shape)
        )

    def _along_direction(self, t: float) -> float:
        return self._change(
            {name: np.asarray(x + t * self.direction[name]) for name, x in self.point.items()}
        )

    def _change_in(self, name: str, flat: Array) -> float:
        return self._change(self.point | {name: flat.reshape(self.point[name].shape)})

    def _change(self, moved: Named) -> float:
        """f(moved) − f(point), or NaN outside the domain. Outputs that stay put cancel before the sum."""
        try:
            with np.errstate(all="ignore"):
                out = self.subject.output(moved)
                return float(np.vdot(self.dout, np.subtract(out, self.out, dtype=np.float64)))
        except (ArithmeticError, AssertionError, ValueError):
            return math.nan
