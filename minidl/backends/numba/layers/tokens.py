"""Token and position embeddings on tiles."""

from typing import Any

import numpy as np

from minidl.backends.numba.code import F64, I64, Code, Int, IntTable, Memory, Real
from minidl.backends.numba.elementwise import apply, copy, zero
from minidl.backends.numba.layers.base import Twin
from minidl.backends.numba.passes import DW, ONES, WEIGHTS, Pass, V, rows, sums
from minidl.backends.numba.products import multiply
from minidl.backends.numba.program import Buffer, Call, argument, offsets, pairs, spans
from minidl.layers import Embedding, Positions


def look_up(
    code: Code, features: IntTable, tokens: IntTable, ids: Memory, y: Memory, W: Memory, *sizes: Int, job: str
) -> None:
    """Copy each token's row of W to y, or add y to that row. A row of `tokens` has offsets in (ids, y).

    The jobs are "forward", "gradient" and "per sample". In the last, W is a tile with a table for each lane.
    """
    builder, (count, width) = code.builder, sizes
    for start, stop in features:
        for place, token in tokens:
            for lane in code.range(0, code.lanes):
                number: Any = Real(code, builder.fpext(builder.load((ids + place + lane).ir), F64))
                number = code.math(
                    "minnum", code.math("maxnum", number + 0.5, 0), (count - 1).real()
                )  # stay inside W
                row = Int(code, builder.fptosi(number.ir, I64)) * width
                for feature in code.range(start, stop):
                    entry = (row + feature) * code.lanes + lane if job == "per sample" else row + feature
                    weight, value = (W + entry).ir, (y + token + feature * code.lanes + lane).ir
                    if job == "forward":
                        builder.store(builder.load(weight), value)
                    else:
                        builder.store(builder.fadd(builder.load(weight), builder.load(value)), weight)


class EmbeddingTwin(Twin, of=Embedding):
    """Its input is a whole number, so no derivative passes through it."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.weights = self.layer.count * self.layer.features
        self.tokens = pairs(offsets((self.shape[0], self.L)), rows(self.out_shape, self.L))

    def call(self, job: str, tokens: Any, ids: Buffer, y: Buffer, W: Buffer) -> Call:
        features = self.layer.features
        arguments = spans(features, 32), tokens, ids, y, W, self.layer.count, features
        return Call(look_up, arguments, {"job": job}, len(tokens) * features * self.L)

    def rows_of(self, p: Pass, slot: int, ids: Buffer) -> Buffer:
        y = p.temporary(self.outputs * self.L)
        p.each_tile(self.call("forward", self.tokens, ids, y, self.own(slot)))
        return y

    def forward(self, p: Pass, x: Buffer) -> Buffer:
        p.keep(self, x=x)
        return self.rows_of(p, WEIGHTS, x)

    def tangent(self, p: Pass, Rx: Any) -> Buffer:
        return self.rows_of(p, V, p.recall(self, "x"))

    def input_grad(self, p: Pass, dy: Buffer) -> Buffer:
        return p.zeros(self.inputs * self.L)

    def weight_grad(self, p: Pass, dy: Buffer) -> None:
        """Threads share the features, not the tiles: a copy of a large table for each tile would not fit."""
        ids, out = p.recall(self, "x"), self.own(DW)
        tiles = pairs(offsets((p.tiles, ids.stride)), offsets((p.tiles, dy.stride)))
        p.once(apply(zero, self.weights, out))
        p.once(self.call("gradient", (tiles[:, None] + self.tokens).reshape(-1, 2), ids, dy, out))

    def sample_grads(self, p: Pass, dy: Buffer) -> Buffer:
        grads = p.zeros(self.weights * self.L)
        p.each_tile(self.call("per sample", self.tokens, p.recall(self, "x"), dy, grads))
        return grads


class PositionsTwin(Twin, of=Positions):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.weights = self.layer.length * self.layer.features
        self.places = (rows(self.shape, self.L)[:, None] + offsets((self.shape[1], self.L))).ravel()
        self.used = np.arange(len(self.places))

    def added(self, p: Pass, slot: int, x: Buffer) -> Buffer:
        if (y := p.overwrite(x)) is not x:
            p.each_tile(apply(copy, self.inputs * self.L, y, x))
        i, one = pairs(self.places, self.used), np.zeros((1, 2), int)
        p.each_tile(multiply("broadcast", y, self.own(slot), argument(ONES), i=i, j=one, k=one, add=True))
        return y

    def forward(self, p: Pass, x: Buffer) -> Buffer:
        return self.added(p, WEIGHTS, x)

    def tangent(self, p: Pass, Rx: Any) -> Buffer:
        return self.added(p, V, Rx or p.zeros(self.inputs * self.L))

    def input_grad(self, p: Pass, dy: Buffer) -> Buffer:
        return dy

    def weight_grad(self, p: Pass, dy: Buffer) -> None:
        out = p.partial_sums(self.own(DW), self.weights)
        p.each_tile(apply(zero, self.weights, out))
        p.each_tile(sums("dot", out, dy, pairs(self.used, self.places), offsets()))

    def sample_grads(self, p: Pass, dy: Buffer) -> Buffer:
        grads = p.zeros(self.weights * self.L)
        p.each_tile(sums("lanes", grads, dy, pairs(self.used * self.L, self.places), offsets()))
        return grads
