"""Say where a gradient is wrong and how. A mistake is named only if it accounts for every wrong entry."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from minidl.checks import patterns
from minidl.checks.calls import CheckFailure
from minidl.checks.comparison import SlopeCheck
from minidl.checks.evidence import Evidence, measure, measure_matrix
from minidl.checks.neighborhood import Neighborhood
from minidl.checks.sums import Sums
from minidl.interfaces import Array, Shape

MOST_ROWS = 500
"""A Jacobian with more rows than this is described only through a random mixture of its rows."""


def entry_name(name: str, index: int, shape: Shape) -> str:
    return f"{name}[{', '.join(str(i) for i in np.unravel_index(index, shape))}]" if shape else name


def diagnose(wrong: dict[str, tuple[Neighborhood, list[SlopeCheck]]], tolerance: float) -> dict[str, str]:
    """A sentence for each array whose gradient is wrong."""
    measured = {name: measure(here, name, found, tolerance) for name, (here, found) in wrong.items()}
    evidence = {name: e for name, (e, _) in measured.items()}
    sentences = {}
    for name, (here, comparisons) in wrong.items():
        (e, J), form = measured[name], here.function.form
        is_small_matrix = form == "matrix" and J is not None and len(J) <= MOST_ROWS
        matrix = measure_matrix(here, e, J) if is_small_matrix else None
        if matrix and matrix.wrong.any():
            sentences[name] = _describe_matrix(here, matrix)
        elif e.wrong.any():
            sums = Sums(here, e, J) if form == "backward" and J is not None else None
            others = [each for other, each in evidence.items() if other != name]
            where = entry_name(name, e.entries[_worst(e)], e.whole.shape)
            product = f"{here.function.names[1]} times a random vector,"
            what = product if form == "matrix" else "the gradient"
            mistakes = _mistakes(here, e, others, sums)
            sentences[name] = _describe(e, f"{what} in {name}", f"{what} in {where}", mistakes)
        else:
            worst = max(comparisons, key=lambda each: each.error)
            values = _both_values(worst.claimed, worst.measured)
            sentences[name] = f"the gradient in {name} is wrong along a random direction: {values}"
    return sentences


def _mistakes(here: Neighborhood, e: Evidence, others: list[Evidence], sums: Sums | None) -> Iterator[str]:
    """The mistakes that fit the evidence, the most specific first."""
    for other in others:
        if other.whole.shape == e.whole.shape and e.agree(here.gradients[other.name].flat[e.entries], e.true):
            is_mutual = other.agree(e.whole.flat[other.entries], other.true)
            relation = "swapped with" if is_mutual else "returned in place of"
            yield f"it is {relation} the gradient in {other.name}"
    yield from patterns.plain_mistakes(e)
    yield from patterns.rearrangements(e)
    with suppress(CheckFailure):  # backward may refuse these other values of dout
        yield from sums.misuses_of_dout() if sums else ()
    counts = {count for x in here.point.values() for count in (*x.shape, x.size) if count > 1}
    yield from patterns.constants(e, counts, here.point.get(e.name))
    with suppress(CheckFailure):
        yield from sums.lost_terms() if sums else ()
        yield from sums.wrong_axes() if sums else ()
    yield from patterns.constants_along_axes(e)


def _describe_matrix(here: Neighborhood, e: Evidence) -> str:
    ((name, x),) = here.point.items()
    row, column = divmod(e.entries[_worst(e)], x.size)
    output = entry_name(f"{here.function.names[0]}({name})", row, here.out.shape)
    entry = f"the derivative of {output} in {entry_name(name, column, x.shape)}"
    return _describe(e, e.name, entry, _mistakes(here, e, [], None))


def _describe(e: Evidence, array: str, worst_entry: str, mistakes: Iterator[str]) -> str:
    claimed, true, mistake = e.claimed[_worst(e)], e.true[_worst(e)], next(mistakes, None)
    values = _both_values(claimed, true)
    if e.wrong.sum() == 1:
        mistake = mistake or f"that is a factor of {claimed / true if true else np.inf:.6g}"
        return f"{worst_entry} is wrong, in this one entry: {values}; {mistake}"
    extent = f"{e.wrong.sum()} of {len(e.entries)} entries" + " examined" * (len(e.entries) < e.whole.size)
    # A flip leaves the centre of a kernel in its place, which would look like a wrong border.
    if (region := next(patterns.regions(e), None)) and not any(patterns.rearrangements(e)):
        extent += f", all in {region}"
    mistake = mistake or "no simple pattern fits the errors, so look for a missing term or a wrong one"
    return f"{array} is wrong in {extent}: {mistake}; {worst_entry} is wrong by the most: {values}"


def _worst(e: Evidence) -> Array:
    return np.argmax(e.gap * e.wrong)


def _both_values(claimed: float, true: float) -> str:
    return f"it is {claimed:z.8g} and should be {true:z.8g}"
