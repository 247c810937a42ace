"""What dense layers and convolutions share: y = Wx + b, where W has `units` rows of `fan_in` weights."""

from typing import Any

import numpy as np

from minidl.backends.numba.layers.base import Twin
from minidl.backends.numba.passes import DW, ONES, WEIGHTS, Pass
from minidl.backends.numba.products import multiply
from minidl.backends.numba.program import Buffer, Call, argument, offsets, pairs
from minidl.interfaces import Array


class LinearTwin(Twin):
    units: int
    fan_in: int

    def affine(self, p: Pass, slot: int, x: Buffer, y: Buffer, add: bool) -> None:
        """y = Wx + b or, with `add`, y += Wx; for the weights in that slot."""
        raise NotImplementedError

    def bias(self, slot: int) -> Buffer:
        return self.own(slot) + self.units * self.fan_in

    def forward(self, p: Pass, x: Buffer) -> Buffer:
        p.keep(self, x=x)
        y = p.temporary(self.outputs * self.L)
        self.affine(p, WEIGHTS, x, y, add=False)
        return y

    def tangent(self, p: Pass, dx: Any) -> Buffer:
        dy = p.temporary(self.outputs * self.L)
        self.affine(p, DW, p.recall(self, "x"), dy, add=False)
        if dx:
            self.affine(p, WEIGHTS, dx, dy, add=True)
        return dy

    def gradients(
        self, kind: str, out: Buffer, x: Buffer, dy: Buffer, unit: int, inputs: Array, k: Array
    ) -> list[Call]:
        """dW = dy xᵀ and db = dy·1, summed over k. One unit's dy is `unit` reals after the last one's."""
        width, rows = self.L if kind == "lanes" else 1, offsets((self.units, unit))
        i, j = (
            pairs(offsets((self.units, self.fan_in * width)), rows),
            pairs(offsets((self.fan_in, width)), inputs),
        )
        db, bias_i = out + self.units * self.fan_in * width, pairs(offsets((self.units, width)), rows)
        return [
            multiply(kind, out, dy, x, i=i, j=j, k=k, by_rows=True),
            multiply(kind, db, dy, argument(ONES), i=bias_i, j=np.zeros((1, 2), int), k=k * (1, 0)),
        ]
