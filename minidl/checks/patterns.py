"""Mistakes that show in the numbers of a wrong derivative. Each function yields those that fit."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from minidl.checks.evidence import Evidence
from minidl.interfaces import Array


def regions(e: Evidence) -> Iterator[str]:
    """Where the errors are, if they fill one part of the array and the rest is right."""
    shape, wrong = e.whole.shape, e.indices[:, e.wrong]
    low, high = wrong.min(axis=1, keepdims=True), wrong.max(axis=1, keepdims=True)

    def fills(inside: Array) -> bool:
        right = e.clearly_right
        return not (e.wrong & ~inside).any() and (right & ~inside).any() and not (right & inside).any()

    if fills(((low <= e.indices) & (e.indices <= high)).all(axis=0)):
        spans = []
        for indices, first, last in zip(e.indices, low.ravel(), high.ravel()):
            is_whole = not (e.clearly_right & ((indices < first) | (indices > last))).any()
            spans.append(":" if is_whole else f"{first}" if first == last else f"{first}:{last + 1}")
        is_line = len(spans) == 2 and ":" in spans and any(span.isdigit() for span in spans)
        kind = "block" if not is_line else "row" if spans[1] == ":" else "column"
        yield f"the {kind} {e.name}[{', '.join(spans)}]"
    if len(shape) == 2 and shape[0] == shape[1]:
        if fills(on_diagonal := e.indices[0] == e.indices[1]):
            yield "the diagonal"
        if fills(~on_diagonal):
            yield "the part off the diagonal"
    if len(shape) >= 2:
        last = np.array(shape[-2:])[:, None] - 1
        near, far = e.indices[-2:].min(axis=0), (last - e.indices[-2:]).min(axis=0)
        for width in (1, 2):
            if fills(np.minimum(near, far) < width) or fills(near < width) or fills(far < width):
                yield "the border of its last two axes"


def plain_mistakes(e: Evidence) -> Iterator[str]:
    if not e.claimed[e.wrong].any():
        yield "a zero stands where a term is missing"
    if e.agree(np.zeros_like(e.true), e.true):
        yield "the output does not depend on it here, so a mask may be missing"
    if e.agree(-e.claimed, e.true):
        yield "the sign is flipped"


def rearrangements(e: Evidence) -> Iterator[str]:
    for mistake, restored in _undone(e.whole):
        values = restored.flat[e.entries]
        moved = (e.clearly_wrong & (np.abs(values) > e.margin)).sum()  # zeros that meet zeros prove nothing
        if moved >= 2 and e.agree(values, e.true, e.clearly_wrong.sum() // 4, everywhere=True):
            yield f"it is {mistake}"
    claimed, true = np.sort(e.claimed[e.wrong]), np.sort(e.true[e.wrong])
    if len(set(claimed)) > 1 and np.abs(claimed - true).max() < 1e-4 * np.median(e.gap[e.wrong]):
        yield "it holds the right numbers in the wrong order"


def _undone(g: Array) -> Iterator[tuple[str, Array]]:
    if g.ndim >= 2:
        yield "flipped in its last two axes", g[..., ::-1, ::-1]
        yield "transposed", g.reshape(g.shape[::-1]).T
        if g.shape[-1] == g.shape[-2]:
            yield "transposed", g.swapaxes(-1, -2)
    if g.ndim >= 1:
        yield "reversed", g[..., ::-1]
    axes = range(g.ndim)[-2:]
    for shifts in filter(any, product((0, 1, -1, 2, -2), repeat=len(axes))):
        margins = [(2, 2) if axis in axes else (0, 0) for axis in range(g.ndim)]
        padded: Array = np.pad(g, margins, constant_values=np.nan)
        window = (slice(2 + shift, 2 + shift + g.shape[axis]) for axis, shift in zip(axes, shifts))
        where = " and ".join(f"{shift} along axis {axis}" for axis, shift in zip(axes, shifts) if shift)
        yield f"shifted by {where}", padded[(..., *window)]


def constants(e: Evidence, counts: set[int], x: Array | None) -> Iterator[str]:
    """One number explains all errors. `counts` are the sizes of the inputs, and x is this input."""
    everywhere, missing = np.zeros(len(e.entries), int), e.true - e.claimed
    scale = _multiples(e, e.true, e.claimed, everywhere)
    if scale[0] and e.agree(scale * e.claimed, e.true, least=2):
        hint = _count_hint(scale[0], counts)
        yield f"a constant factor makes it {1 / scale[0]:.6g} times the true one{hint}"
    term = _multiples(e, missing, np.ones_like(missing), everywhere)
    if e.agree(e.claimed + term, e.true, least=2):
        yield f"a missing term, the constant {term[0]:.6g}"
    if x is not None:
        weight = _multiples(e, missing, x.flat[e.entries], everywhere)
        if e.agree(e.claimed + weight * x.flat[e.entries], e.true, least=2):
            yield f"a missing term, {weight[0]:.6g}·{e.name}"


def constants_along_axes(e: Evidence) -> Iterator[str]:
    """One number explains the errors in each line of the array."""
    for axis in range(e.whole.ndim if e.whole.ndim > 1 else 0):
        lines = np.unique(np.delete(e.indices, axis, axis=0), axis=1, return_inverse=True)[1].ravel()
        least = len(set(lines[e.wrong])) + 2
        term = _multiples(e, e.true - e.claimed, np.ones_like(e.true), lines)
        if e.agree(e.claimed + term, e.true, least):
            yield f"a term that is constant along axis {axis} is missing or wrong"
        if e.agree(_multiples(e, e.true, e.claimed, lines) * e.claimed, e.true, least):
            yield f"a factor that is constant along axis {axis} is missing or wrong"


def _multiples(e: Evidence, a: Array, b: Array, groups: Array) -> Array:
    """For each entry, the c that best fits a = cb over the wrong entries of its group."""
    b = e.wrong * b / (size := np.abs(e.wrong * b).max() or 1.0)
    ab, bb = np.bincount(groups, a * b), np.bincount(groups, b * b)
    return (ab / np.where(bb, bb, 1) / size)[groups]


def _count_hint(scale: float, counts: set[int]) -> str:
    for count in counts:
        if np.isclose(scale, 1 / count, rtol=1e-4, atol=0):
            return f" (a lost 1/{count}?)"
        if np.isclose(scale, count, rtol=1e-4, atol=0):
            return f" (one division by {count} too many?)"
    return ""
