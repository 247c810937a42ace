"""The passes that take a batch of one shape through a run of built-in layers."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from minidl.backends.numba.code import LINE
from minidl.backends.numba.elementwise import apply, copy
from minidl.backends.numba.layers import base
from minidl.backends.numba.passes import DX, INPUT, OUTPUT, Pass
from minidl.backends.numba.program import Program, argument
from minidl.backends.numba.single import flat
from minidl.curvature.jacobian import Block, Outer, Rows
from minidl.interfaces import Array, Shape
from minidl.layers import Layer


class Plan:
    def __init__(self, layers: Sequence[Layer], batch_shape: Shape, itemsize: int) -> None:
        self.N, self.shape, self.itemsize, L = batch_shape[0], batch_shape[1:], itemsize, LINE // itemsize
        self.twins = base.make_twins(layers, self.shape, 0, L)
        self.out_shape = self.twins[-1].out_shape
        self.output_shape = (self.N, *self.out_shape)
        self.passes: dict[tuple[str, bool], Pass] = {}

        # The Jacobian's factors lie side by side in one matrix: each twin's rows, or else its dy.
        self.columns: dict[base.Twin, slice] = {}
        width = 0
        for twin in self.twins:
            if twin.weights:
                self.columns[twin] = slice(
                    width, width := width + (twin.outputs if twin.outer else twin.weights)
                )
        self.width = (-(-width // L) | 1) * L  # whole vectors, and odd against cache conflicts
        self.outer = [twin for twin in self.columns if twin.outer]
        self.outer_width = sum(twin.inputs for twin in self.outer)

    def get(self, kind: str, first: bool = False) -> Pass:
        key = kind, first
        return self.passes.get(key) or self.passes.setdefault(key, self.build(kind, first))

    def build(self, kind: str, first: bool) -> Pass:
        """If `first`, no weights come before these layers, and slot DX is not used."""
        earlier = {"hvp forward": ("hvp setup", first), "hvp backward": ("hvp forward", first)}
        before = None if kind in ("infer", "forward") else self.get(*earlier.get(kind, ("forward", False)))
        p = Pass(kind, first, (self.N, *self.shape), self.itemsize, before)
        p.columns, p.width = self.columns, self.width
        d: Any
        match kind:
            case "infer" | "forward":  # only the second keeps what the derivatives need
                x = p.batch = p.pack(INPUT, self.shape)
                for twin in self.twins:
                    x = twin.forward(p, x)
                p.unpack(x, OUTPUT, self.out_shape)
            case "tangent" | "hvp forward":
                d = None if first else p.pack(DX, self.shape)
                for twin in self.twins:
                    if d and twin.curved:
                        p.keep(twin, Rx=d)
                    d = twin.tangent(p, d) if d or twin.weights else None
                p.unpack(d or p.zeros(self.twins[-1].outputs * p.lanes), OUTPUT, self.out_shape)
            case "gradient" | "jacobian" | "hvp setup" | "hvp backward":
                d = p.pack(OUTPUT, self.out_shape)
                for twin in reversed(self.twins):
                    if d and twin.curved and twin.needs_dx(p):
                        p.keep(twin, dy=d)
                    d = d and (twin.hvp if kind == "hvp backward" else twin.backward)(p, d)
                if d:
                    p.unpack(d, DX, self.shape)
            case "outer inputs":
                start = 0
                for twin in self.outer:
                    p.unpack(p.recall(twin, "x"), OUTPUT, twin.shape, self.outer_width, start)
                    start += twin.inputs
        if p.last_calls:
            p.once(*p.last_calls)
        return p.finish()

    def blocks(self, factors: Array, inputs: Array) -> list[Block]:
        """From the results of the passes "jacobian" and "outer inputs". Neighbouring rows make one block."""
        blocks: list[Block] = []
        for outer, group in groupby(self.columns, lambda twin: twin.outer):
            twins = list(group)
            for twin in twins if outer else ():
                blocks.append(Outer(factors[:, :, self.columns[twin]], inputs[:, : twin.inputs]))
                inputs = inputs[:, twin.inputs :]
            if not outer:
                start, stop = self.columns[twins[0]].start, self.columns[twins[-1]].stop
                blocks.append(Rows(factors.reshape(-1, self.width)[:, start:stop]))
        return blocks

    @cached_property
    def single(self) -> Program | None:
        """The forward pass of one sample, if every twin has one."""
        p, x, where = (
            Program(self.itemsize),
            argument(INPUT),
            np.arange(math.prod(self.shape)).reshape(self.shape),
        )
        for twin in self.twins:
            if not (sample := twin.single(p, x, where)):
                return None
            x, where = sample
        p.once(apply(copy, where.size, argument(OUTPUT), flat(p, x, where)))
        return p.finish()
