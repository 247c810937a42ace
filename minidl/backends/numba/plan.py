"""The programs that take a batch of one shape through a run of built-in layers, forward and backward."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

from minidl import layers
from minidl.backends.numba import moves
from minidl.backends.numba.code import LINE
from minidl.backends.numba.lowering import (
    DW,
    DX,
    INPUT,
    LOWERED,
    OUTPUT,
    Activation,
    Conv,
    Dense,
    Linear,
    Lowered,
    Pool,
    move_rows,
)
from minidl.backends.numba.program import KEPT, Arena, Buffer, Call, Program
from minidl.interfaces import Shape


def lower(run: Sequence[layers.Layer], shape: Shape, N: int, L: int) -> tuple[list[Lowered], Shape]:
    steps: list[Lowered] = []
    for layer in run:
        if type(layer) is not layers.Flatten:
            step = LOWERED[type(layer)](layer, shape, sum(step.weights for step in steps), N, L)
            last = steps[-1] if steps else None
            # ReLU and max pooling commute, and the pooling kernel can do both.
            pair = last and (type(last.layer), type(layer))
            if isinstance(step, Pool) and pair == (layers.ReLU, layers.MaxPool2d):
                steps[-1], step.relu = step, True
            elif isinstance(last, Pool) and pair == (layers.MaxPool2d, layers.ReLU):
                last.relu = True
            else:
                steps.append(step)
        shape = layer.output_shape(shape) or ()
    return steps, shape


class Plan:
    def __init__(self, run: Sequence[layers.Layer], batch_shape: Shape, itemsize: int) -> None:
        self.N, self.L, self.itemsize = batch_shape[0], LINE // itemsize, itemsize
        self.tiles = -(-self.N // self.L)
        self.steps, shape = lower(run, batch_shape[1:], self.N, self.L)
        self.inputs, self.outputs = math.prod(batch_shape[1:]), math.prod(shape)
        self.output_shape = (self.N, *shape)

        # Only what the derivatives read is kept: a linear layer's input, an activation's output, and winners.
        self.kept = Arena(self.L)
        self.ys: list[Buffer | None] = []
        for step, following in zip(self.steps, [*self.steps[1:], None]):
            needed = isinstance(step, Activation) or isinstance(following, Linear | Activation)
            previous = self.steps[len(self.ys) - 1] if self.ys else None
            in_place = isinstance(step, Activation) and isinstance(previous, Linear | Pool)
            self.ys.append(self.ys[-1] if in_place else self.keep(step.outputs * self.L) if needed else None)
            if isinstance(step, Pool) and type(step.layer) is layers.MaxPool2d:
                step.winners = (self.keep(step.outputs * self.L * 2 // itemsize),)

        # The Jacobian's factors lie side by side in one matrix: a convolution's rows, or a dense layer's δ.
        self.columns: dict[Lowered, slice] = {}
        self.width = 0
        for step in self.steps:
            if isinstance(step, Linear):
                count = step.weights if isinstance(step, Conv) else step.units
                self.columns[step] = slice(self.width, self.width + count)
                self.width += count
        self.width = (-(-self.width // self.L) | 1) * self.L  # whole vectors, and odd against cache conflicts
        self.dense = [step for step in self.steps if isinstance(step, Dense)]
        self.programs: dict[tuple[str, bool], Program] = {}

    def keep(self, size: int) -> Buffer:
        return self.kept.place(self.kept.area(KEPT, size), self.tiles)

    def packed(self, p: Program, slot: int, columns: int) -> Buffer:
        tile = p.temporary(columns * self.L)
        p.each_tile(move_rows(moves.pack, tile, slot, columns, self.N, self.L))
        return tile

    def unpack(
        self, p: Program, tile: Buffer, slot: int, columns: int, stride: int = 0, start: int = 0
    ) -> None:
        p.each_tile(move_rows(moves.unpack, tile, slot, columns, self.N, self.L, stride, start))

    def input_of(self, p: Program, step: Lowered) -> Buffer:
        """A linear layer's input. The batch itself is not kept: packing it again is cheaper."""
        i = self.steps.index(step)
        return self.packed(p, INPUT, self.inputs) if i == 0 else self.ys[i - 1]  # type: ignore[return-value]

    @cached_property
    def forward(self) -> Program:
        p = Program(self.itemsize, self.tiles, 2)
        x = self.packed(p, INPUT, self.inputs)
        for step, kept in zip(self.steps, self.ys):
            y = kept or p.temporary(step.outputs * self.L)
            step.forward(p, x, y)
            x = y
        self.unpack(p, x, OUTPUT, self.outputs)
        return p.finish()

    @cached_property
    def dense_inputs(self) -> Program:
        """Writes the inputs of the dense layers side by side to OUTPUT."""
        p, start = Program(self.itemsize, self.tiles, 2), 0
        for step in self.dense:
            self.unpack(
                p, self.input_of(p, step), OUTPUT, step.inputs, sum(s.inputs for s in self.dense), start
            )
            start += step.inputs
        return p.finish()

    def derivative(self, kind: str, first: bool) -> Program:
        """For kind "tangent", "gradient" or "jacobian". If `first`, slot DX is not used."""
        if (kind, first) not in self.programs:
            p = Program(self.itemsize, self.tiles, 2)
            if kind == "tangent":
                self.push(p, first)
            else:
                self.pull(p, first, per_sample=kind == "jacobian")
            self.programs[kind, first] = p.finish()
        return self.programs[kind, first]

    def push(self, p: Program, first: bool) -> None:
        d = None if first else self.packed(p, DX, self.inputs)
        for step, y in zip(self.steps, self.ys):
            if isinstance(step, Linear):
                d = step.tangent(p, self.input_of(p, step), d)
            elif d is not None:
                d = step.push(p, y, d)
        assert d is not None
        self.unpack(p, d, OUTPUT, self.outputs)

    def pull(self, p: Program, first: bool, per_sample: bool) -> None:
        d = self.packed(p, OUTPUT, self.outputs)
        last_calls: list[Call] = []
        for step, y in zip(reversed(self.steps), reversed(self.ys)):
            if isinstance(step, Linear):
                if per_sample:
                    factor = step.sample_grads(p, self.input_of(p, step), d) if isinstance(step, Conv) else d
                    columns = self.columns[step]
                    self.unpack(p, factor, DW, columns.stop - columns.start, self.width, columns.start)
                else:
                    last_calls += step.weight_grad(p, self.input_of(p, step), d)
                if first and step.start == 0:
                    break
            d = step.input_grad(p, y, d)
        else:
            self.unpack(p, d, DX, self.inputs)
        if last_calls:
            p.once(*last_calls)
