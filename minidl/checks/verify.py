"""The check behind all others: does backward give the gradient of ⟨dout, forward(·)⟩?

One comparison at the user's point is not always enough. It is repeated

    at a point nearby     if there is a kink, where no single derivative exists;
    at points far away    if a whole gradient is 0 or lost in rounding, since most wrong formulas give 0 too;
    with another dout     if some outputs are so small that the large ones would hide their errors.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from minidl.checks.calls import Arrays, CheckFailure, Differentiable, epsilon
from minidl.checks.comparison import SlopeCheck
from minidl.checks.diagnosis import diagnose, entry_name
from minidl.checks.neighborhood import OUTSIDE_THE_DOMAIN, Neighborhood
from minidl.checks.report import CheckReport
from minidl.interfaces import Array

TOLERANCE = 1e-6
KINK_TRIES = 4
CONFIRMED = 1e-3
"""A gradient is confirmed once some slope is measured well enough to expose this relative error."""


@dataclass
class Finding:
    """The comparisons for one array, and where they were made."""

    here: Neighborhood
    comparisons: list[SlopeCheck]
    remark: str = ""

    def entries(self, verdict: str) -> set[int]:
        return {i for each in self.comparisons if each.verdict == verdict for i in each.entries.tolist()}

    @property
    def precision(self) -> float:
        return min(each.precision for each in self.comparisons)

    @property
    def is_settled(self) -> bool:
        return self.precision <= CONFIRMED or bool(self.entries("wrong"))


def verify(
    report: CheckReport,
    function: Differentiable,
    point: Arrays,
    seed: int,
    tolerance: float,
    dout: Array | None = None,
) -> None:
    """Check `function` at `point`, and add the outcome to the report. By default `dout` is random."""
    if not 0 < tolerance < 1:
        raise ValueError(f"tolerance must be between 0 and 1, not {tolerance}")
    names = [name for name, x in point.items() if x.size]
    if not names:
        raise ValueError("there is nothing to check: no input with a gradient has any entries")
    report.skipped |= {name: "it is empty" for name in point if name not in names}
    search = Search(tolerance, epsilon(*point.values()))
    point = {name: as_float64(name, x) for name, x in point.items()}
    function = replace(function, infinite={name: x for name, x in point.items() if np.isinf(x).any()})
    point |= {name: np.where(np.isinf(x), 0, x) for name, x in function.infinite.items()}
    rng = np.random.default_rng([seed, 1])  # not the stream that the caller may have drawn x from

    here = Neighborhood(function, point, dout, rng)
    if here.masked.any():
        report.skipped[f"{here.masked.sum()} entries of the output"] = "they are -inf"
    findings = search.off_kinks(here, names, report.notes)
    if not any(finding.entries("wrong") for finding in findings.values()):
        search.leave_flat_point(here, findings, report.notes)
        if dout is None:
            search.balance_outputs(here, findings)
    _record(report, findings, tolerance)


def as_float64(name: str, x: Array) -> Array:
    if x.dtype.kind not in "fiu":
        raise TypeError(f"{name} must hold real numbers, not {x.dtype}")
    if np.isnan(x).any():
        raise ValueError(f"{name} holds NaN, and must be finite or ±inf")
    return np.array(x, dtype=np.float64, order="C")


@dataclass
class Search:
    """Finds the points at which a comparison means something."""

    tolerance: float
    epsilon: float
    """The machine epsilon of the user's inputs. If they are float32, the constants often are too."""

    def off_kinks(self, here: Neighborhood, names: list[str], notes: list[str]) -> dict[str, Finding]:
        """Compare these arrays here, and again at points nearby for those that have a kink."""
        findings = self._compare(here, names)
        kinks = {name: entries for name in names if (entries := findings[name].entries("kink"))}
        smooth = [name for name in names if name not in kinks]
        where = next((entry_name(n, min(e), here.point[n].shape) for n, e in kinks.items()), "this point")
        if smooth and here.has_kink(smooth):
            kinks |= {name: set(range(here.point[name].size)) for name in smooth}
        if kinks:
            notes.append(
                f"there is a kink at {where}, with no single derivative, so a point nearby was checked"
            )
        for _ in range(KINK_TRIES):
            if kinks:
                here = here.off_kink()
                findings |= self._compare(here, list(kinks))
                kinks = {n: rest for n, e in kinks.items() if (rest := e & findings[n].entries("kink"))}
        for name in findings.keys() - kinks.keys():  # each entry has been checked at one of the points
            findings[name].comparisons = [c for c in findings[name].comparisons if c.verdict != "kink"]
        return findings

    def leave_flat_point(self, here: Neighborhood, findings: dict[str, Finding], notes: list[str]) -> None:
        points = here.other_points()
        while (names := [n for n in findings if not findings[n].is_settled]) and (point := next(points, {})):
            for name, found in self._elsewhere(here, point, here.dout, names).items():
                if not found.is_settled:
                    continue
                if small := findings[name].entries("too small"):
                    notes.append(
                        f"in {len(small)} of the {here.point[name].size} entries of {name}, the gradient is "
                        "too close to 0 to confirm, so another point was checked"
                    )
                findings[name] = replace(found, remark=" (at another point: at yours it is too close to 0)")

    def balance_outputs(self, here: Neighborhood, findings: dict[str, Finding]) -> None:
        if (dout := here.balanced_dout()) is not None:
            for name, found in self._elsewhere(here, here.point, dout, list(findings)).items():
                if found.entries("wrong"):
                    findings[name] = replace(found, remark=" (with a dout that magnifies the small outputs)")

    def _elsewhere(
        self, here: Neighborhood, point: Arrays, dout: Array, names: list[str]
    ) -> dict[str, Finding]:
        """A comparison that the user did not ask for, so the function is free to refuse it or to overflow."""
        with np.errstate(all="ignore"), suppress(CheckFailure, *OUTSIDE_THE_DOMAIN):
            return self.off_kinks(Neighborhood(here.function, point, dout, here.rng), names, [])
        return {}

    def _compare(self, here: Neighborhood, names: list[str]) -> dict[str, Finding]:
        results = here.compare(names, self.tolerance, self.epsilon)
        return {name: Finding(here, comparisons) for name, comparisons in results.items()}


def _record(report: CheckReport, findings: dict[str, Finding], tolerance: float) -> None:
    wrong = {name: (each.here, each.comparisons) for name, each in findings.items() if each.entries("wrong")}
    with np.errstate(all="ignore"):
        diagnoses = diagnose(wrong, tolerance)
    is_flat = all(finding.precision > 0.1 for finding in findings.values())
    for name, finding in findings.items():
        here, comparisons = finding.here, finding.comparisons
        kinks, small = finding.entries("kink"), finding.entries("too small")
        if name in wrong:
            report.faults.append(diagnoses[name] + finding.remark)
        elif len(kinks) == here.point[name].size:
            report.faults.append(
                f"{name} cannot be checked: each step in it meets a kink or leaves the domain"
            )
            continue
        elif is_flat and small:
            report.faults.append(f"{name} cannot be checked: rounding errors hide its effect on the output")
            continue
        elif not here.gradients[name].any():
            report.notes.append(
                f"no change in {name} was seen to affect the output, so its gradient of 0 is right"
            )
        else:
            if kinks:
                report.skipped[f"{len(kinks)} of the entries of {name}"] = (
                    "each step meets a kink or leaves the domain"
                )
            if small:
                report.skipped[f"{len(small)} of the entries of {name}"] = "rounding errors hide them"
            if 1e-4 < finding.precision < 0.1:
                report.notes.append(f"rounding hides relative errors below {finding.precision:.0e} in {name}")
        report.errors[name] = max(each.error for each in comparisons)
