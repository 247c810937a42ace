"""Mistakes in the sum gᵢ = Σₒ doutₒ Jₒᵢ: terms that are left out, overwritten or from the wrong axis."""

import math
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from minidl.checks.evidence import Evidence
from minidl.checks.neighborhood import Neighborhood
from minidl.interfaces import Array

LONGEST_AXIS = 256
"""Finding what backward sums over takes one call for each index of each axis."""


class Sums:
    """The true terms of a gradient, and the user's backward pass to compare them with."""

    def __init__(self, here: Neighborhood, e: Evidence, J: Array) -> None:
        self.here, self.e = here, e
        self.terms = here.dout.reshape(-1, 1) * J
        shapes = here.function.output_shapes(here.point)
        self.outputs = np.repeat(range(len(shapes)), [math.prod(shape) for shape in shapes])
        """For each term, the number of the output that it comes from."""
        self.axes = [
            np.concatenate([np.indices(shape)[axis].ravel() for shape in shapes])
            for axis in range(min(map(len, shapes)))
        ]
        """For each axis of dout, each term's index along it."""

    def misuses_of_dout(self) -> Iterator[str]:
        e, negated = self.e, self._claimed(-self.here.dout)
        if e.claimed[e.wrong].any() and e.agree(negated, e.claimed):
            yield "it does not change with the sign of dout: the chain rule multiplies by dout"
        if (np.abs(negated + e.claimed) > 30 * e.margin + 1e-3 * np.abs(e.claimed)).any():
            yield "it is not linear in dout, as every backward pass must be"

    def lost_terms(self) -> Iterator[str]:
        e = self.e
        for output, part in enumerate(_grouped(self.terms, self.outputs)):
            if self.outputs[-1] and e.agree(e.true - part, e.claimed):
                yield f"it ignores the gradient that comes from output {output}"
        for axis, index in enumerate(self.axes):
            parts, unit = _grouped(self.terms, index), "slice" if axis else "sample"
            for i, part in enumerate(parts):
                if e.agree(part, e.claimed, everywhere=True) and len(parts) > 1:
                    hint = " (`=` for `+=` in a loop?)" if i == len(parts) - 1 else ""
                    yield f"one {unit}, dout[{':, ' * axis}{i}], is used in place of the sum{hint}"
        for count in range(1, len(self.axes) + 1):
            for axes in combinations(self.axes, count):  # the axes that a loop may run over
                turn = np.ravel_multi_index(axes, [index.max() + 1 for index in axes])
                parts = _grouped(self.terms, turn)
                for ordered in (parts, parts[::-1]):
                    survivor = ordered[(ordered != 0).argmax(axis=0), range(len(e.entries))]
                    if e.agree(survivor, e.claimed, least=2, everywhere=True):
                        yield "where terms overlap, only one of them is kept: `=` stands for `+=`"
        for axis, index in enumerate(self.axes):
            for i, part in enumerate(_grouped(self.terms, index)):
                if e.agree(e.true - part, e.claimed, everywhere=True):
                    yield f"the sum leaves out the terms from dout[{':, ' * axis}{i}]"

    def wrong_axes(self) -> Iterator[str]:
        """Compare the axes of dout that an entry sums over with those that it should sum over."""
        if not self.axes or max(index.max() for index in self.axes) >= LONGEST_AXIS:
            return
        dout, margin = self.here.dout.ravel(), 30 * self.e.margin
        extra, lacking, sums_at_all = [], [], False
        for axis, index in enumerate(self.axes):
            claimed = np.array([self._claimed(dout * (index == i)) for i in range(index.max() + 1)])
            true = _grouped(self.terms, index)
            used = (np.abs(claimed) > margin).sum(axis=0).max()
            sums_at_all |= used > 1
            if 1 < used == len(true) and (true != 0).sum(axis=0).max() <= 1:
                extra.append(axis)
            if used <= 1 and (np.abs(true) > margin).sum(axis=0).max() > 1:
                lacking.append(axis)
        if extra:
            instead = f", and not axis {lacking[0]}" if lacking else ""
            yield f"a sum runs over the wrong axis: it mixes entries along axis {extra[0]} of dout{instead}"
        elif lacking and not sums_at_all and self.e.whole.shape == self.here.out.shape:
            yield f"it has only the diagonal of the Jacobian: a sum over axis {lacking[0]} of dout is missing"

    def _claimed(self, dout: Array) -> Array:
        gradients = self.here.function.gradients(self.here.point, dout)
        return 1.0 * gradients[self.e.name].flat[self.e.entries]


def _grouped(terms: Array, groups: Array) -> Array:
    sums = np.zeros((groups.max() + 1, terms.shape[1]))
    np.add.at(sums, groups, terms)
    return sums
