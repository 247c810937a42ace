"""Pooling on tiles."""

from typing import Any

import numpy as np

from minidl.backends.numba.elementwise import apply, zero
from minidl.backends.numba.layers.base import Sample, Twin
from minidl.backends.numba.layers.windows import gather, max_pool, scatter, window_call, window_tables
from minidl.backends.numba.passes import Pass
from minidl.backends.numba.program import Buffer, Call, Program, offsets, pairs
from minidl.backends.numba.single import unfolded
from minidl.interfaces import Array
from minidl.layers import AvgPool2d, Conv2d, MaxPool2d, ReLU


class AvgPoolTwin(Twin, of=AvgPool2d):
    @property
    def tables(self) -> tuple[Array, ...]:
        return window_tables(self.out_shape, self.shape, self.layer.kernel_size, self.layer.step, self.L)

    def winners(self, p: Pass) -> list[Buffer]:
        return []

    def pool(self, y: Buffer, x: Buffer, tables: tuple[Array, ...], winners: Buffer) -> Call:
        return window_call(gather, y, x, tables)

    def forward(self, p: Pass, x: Buffer) -> Buffer:
        return self.tangent(p, x)

    def tangent(self, p: Pass, dx: Buffer) -> Buffer:
        dy = p.temporary(self.outputs * self.L)
        p.each_tile(window_call(gather, dy, dx, self.tables, *self.winners(p)))
        return dy

    def input_grad(self, p: Pass, dy: Buffer) -> Buffer:
        dx, size = p.temporary(self.inputs * self.L), self.layer.kernel_size
        overlap = self.layer.step < size
        if overlap or self.outputs * size**2 != self.inputs:
            p.each_tile(apply(zero, self.inputs * self.L, dx))
        p.each_tile(window_call(scatter, dy, dx, self.tables, *self.winners(p), add=overlap))
        return dx

    def single(self, p: Program, x: Buffer, where: Array) -> Sample | None:
        channels, size = self.shape[0], self.layer.kernel_size
        if not (columns := unfolded(p, x, where, Conv2d(channels, 1, size, self.layer.step), self.out_shape)):
            return None
        X, row, (y, where) = columns
        planes, pixels, taps = offsets((channels, row)), np.arange(0, row, self.L), np.arange(size**2)
        tables = pairs(planes, planes * size**2), pairs(pixels, pixels), pairs(taps, taps * row)
        p.once(self.pool(y, X, tables, p.shared(channels * row)))
        return y, where


class MaxPoolTwin(AvgPoolTwin, of=MaxPool2d):
    """Its derivatives are the average's, with all the weight on each window's winner."""

    relu = False

    @classmethod
    def supports(cls, layer: Any) -> bool:
        return bool(layer.kernel_size**2 < 2**15)

    def absorbs(self, neighbour: Twin, follows: bool) -> bool:
        """ReLU and max pooling commute, and the pooling kernel can do both."""
        self.relu |= type(neighbour.layer) is ReLU
        return type(neighbour.layer) is ReLU

    def winners(self, p: Pass) -> list[Buffer]:
        return [p.recall(self, "winners")]

    def pool(self, y: Buffer, x: Buffer, tables: tuple[Array, ...], winners: Buffer) -> Call:
        return window_call(max_pool, y, x, tables, winners, relu=self.relu)

    def forward(self, p: Pass, x: Buffer) -> Buffer:
        y, winners = p.temporary(self.outputs * self.L), p.temporary(self.outputs * self.L * 2 // p.itemsize)
        p.keep(self, winners=winners)
        p.each_tile(self.pool(y, x, self.tables, winners))
        return y
