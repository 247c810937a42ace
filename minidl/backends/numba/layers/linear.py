"""What dense layers and convolutions share: y = Wx + b, where W has `units` rows of `fan_in` weights."""

from typing import Any

from minidl.backends.numba.layers.base import Twin
from minidl.backends.numba.passes import WEIGHTS, Pass, V, sums
from minidl.backends.numba.products import multiply
from minidl.backends.numba.program import Buffer, Call, offsets, pairs
from minidl.interfaces import Array


class LinearTwin(Twin):
    curved = True
    units: int
    fan_in: int
    by_rows = True
    """Whether dW is computed row by row, which reads x many times and dy once, or column by column."""

    def affine(self, p: Pass, slot: int, x: Buffer, y: Buffer, add: bool) -> None:
        """y = Wx + b or, with `add`, y += Wx; for the weights in that slot."""
        raise NotImplementedError

    def transposed(self, p: Pass, terms: list[tuple[int, Buffer]]) -> Buffer:
        """The sum of Wᵀdy over the terms (slot of W, dy)."""
        raise NotImplementedError

    def outer_sum(self, p: Pass, terms: list[tuple[Buffer, Buffer]]) -> None:
        """Write dW, the sum of dy xᵀ over the terms (x, dy), and db from the first term alone."""
        raise NotImplementedError

    def bias(self, slot: int) -> Buffer:
        return self.own(slot) + self.units * self.fan_in

    def forward(self, p: Pass, x: Buffer) -> Buffer:
        p.keep(self, x=x)
        y = p.temporary(self.outputs * self.L)
        self.affine(p, WEIGHTS, x, y, add=False)
        return y

    def tangent(self, p: Pass, Rx: Any) -> Buffer:
        Ry = p.temporary(self.outputs * self.L)
        self.affine(p, V, p.recall(self, "x"), Ry, add=False)
        if Rx:
            self.affine(p, WEIGHTS, Rx, Ry, add=True)
        return Ry

    def input_grad(self, p: Pass, dy: Buffer) -> Buffer:
        return self.transposed(p, [(WEIGHTS, dy)])

    def weight_grad(self, p: Pass, dy: Buffer) -> None:
        self.outer_sum(p, [(p.recall(self, "x"), dy)])

    def hvp(self, p: Pass, Rdy: Buffer) -> Buffer | None:
        """RdW = Rdy xᵀ + dy Rxᵀ, and Rdx = WᵀRdy + Vᵀdy."""
        if not self.needs_dx(p):
            return super().hvp(p, Rdy)
        dy = p.recall(self, "dy")
        self.outer_sum(p, [(p.recall(self, "x"), Rdy), (p.recall(self, "Rx"), dy)])
        return self.transposed(p, [(WEIGHTS, Rdy), (V, dy)])

    def gradients(
        self,
        kind: str,
        out: Buffer,
        x: Buffer,
        dy: Buffer,
        units: Array,
        inputs: Array,
        k: Array,
        add: bool = False,
    ) -> list[Call]:
        """dW = dy xᵀ and db = dy·1, summed over k; or, with `add`, only dW += dy xᵀ.

        `units` has the offset of each unit in dy, and `inputs` that of each input in x.
        """
        width = self.L if kind == "lanes" else 1
        i = pairs(offsets((self.units, self.fan_in * width)), units)
        j = pairs(offsets((self.fan_in, width)), inputs)
        dW = multiply(kind, out, dy, x, i=i, j=j, k=k, add=add, by_rows=self.by_rows)
        return [dW] if add else [dW, self.bias_gradient(kind, out, dy, units, k)]

    def bias_gradient(self, kind: str, out: Buffer, dy: Buffer, units: Array, k: Array) -> Call:
        width = self.L if kind == "lanes" else 1
        i = pairs(offsets((self.units, width)), units)
        return sums(kind, out + self.units * self.fan_in * width, dy, i, k[:, 0])
