"""Say how a wrong gradient is wrong."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from minidl.checks.calls import Arrays
from minidl.checks.comparison import Comparison
from minidl.interfaces import Array, Shape


def entry_name(name: str, index: int, shape: Shape) -> str:
    return f"{name}[{', '.join(str(i) for i in np.unravel_index(index, shape))}]" if shape else name


def diagnose(name: str, point: Arrays, gradient: Array, results: list[Comparison]) -> str:
    """Where the gradient in the named array is wrong, the pattern of its errors, and the worst of them."""
    x = point[name]
    singles = [result for result in results if len(result.entries) == 1]
    wrong = [result for result in singles if result.verdict == "wrong"]
    if not wrong:
        worst = max(results, key=lambda result: result.error)
        return f"the gradient in {name} is wrong along a random direction: {_both_values(worst)}"

    worst = max(wrong, key=lambda result: abs(result.claimed - result.measured))
    where = entry_name(name, worst.entries[0], x.shape)
    pattern = _pattern(name, point, gradient, wrong)
    if len(wrong) == 1:
        return f"the gradient in {where} is wrong, in this one entry: {_both_values(worst)}; {pattern}"
    extent = f"{len(wrong)} of {len(singles)} entries" + (" examined" if len(singles) < x.size else "")
    return f"the gradient in {name} is wrong in {extent}: {pattern}; at {where} {_both_values(worst)}"


def _both_values(result: Comparison) -> str:
    return f"it is {result.claimed:z.8g} and should be {result.measured:z.8g}"


def _pattern(name: str, point: Arrays, gradient: Array, wrong: list[Comparison]) -> str:
    entries = [result.entries[0] for result in wrong]
    x = point[name].flat[entries]
    claimed, measured, uncertainty = np.array([(p.claimed, p.measured, p.uncertainty) for p in wrong]).T
    missing = measured - claimed

    def explains(guess: Array) -> bool:
        return bool((np.abs(guess - measured) <= uncertainty + 1e-3 * np.abs(missing)).all())

    if not claimed.any():
        return "a zero stands where a term is missing"
    if explains(np.zeros_like(claimed)):
        return "f does not depend on it here, so a mask may be missing"
    if explains(-claimed):
        return "the sign is flipped"
    if len(wrong) == 1:  # one number fits any of the patterns below
        return f"that is a factor of {claimed[0] / measured[0]:.6g}"
    for mistake, restored in _rearrangements(gradient):
        if explains(restored.flat[entries]):
            return f"it is {mistake}"
    if explains(claimed * (scale := _multiple(measured, claimed))):
        return f"a constant factor makes it {1 / scale:.6g} times the true one{_count_hint(scale, point)}"
    if explains(claimed + np.median(missing)):
        return f"a missing term, the constant {np.median(missing):.6g}"
    if explains(claimed + (weight := _multiple(missing, x)) * x):
        return f"a missing term, {weight:.6g}·{name}"
    return "the errors follow no simple pattern, so look for a missing term or a wrong one"


def _multiple(a: Array, b: Array) -> float:
    """The c that makes a = cb hold where b is largest."""
    i = np.abs(b).argmax()
    return float(a[i] / b[i]) if b[i] else 0.0


def _rearrangements(gradient: Array) -> Iterator[tuple[str, Array]]:
    if gradient.ndim >= 2:
        yield "flipped in its last two axes", gradient[..., ::-1, ::-1]
        yield "transposed", gradient.reshape(gradient.shape[::-1]).T
        if gradient.shape[-1] == gradient.shape[-2]:
            yield "transposed", gradient.swapaxes(-1, -2)
    if gradient.ndim >= 1:
        yield "reversed", gradient[..., ::-1]


def _count_hint(scale: float, point: Arrays) -> str:
    for count in {count for x in point.values() for count in (*x.shape, x.size) if count > 1}:
        if np.isclose(scale, 1 / count, rtol=1e-4, atol=0):
            return f" (a lost 1/{count}?)"
        if np.isclose(scale, count, rtol=1e-4, atol=0):
            return f" (one division by {count} too many?)"
    return ""
