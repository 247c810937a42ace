"""Layer and group normalization on tiles. Each lane has its own mean and variance, so no sum crosses lanes.

Only x, its mean and s are kept, because computing u again is faster than reading it from memory.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import Any

import numpy as np

from minidl.backends.numba.code import Code, Int, IntTable, Memory
from minidl.backends.numba.layers.base import Twin
from minidl.backends.numba.passes import DW, WEIGHTS, Pass, V, pitch, rows, sums
from minidl.backends.numba.program import Buffer, Call, offsets, pairs
from minidl.layers import GroupNorm, LayerNorm, ReLU
from minidl.layers.normalization import EPSILON

BLOCK = 32
"""Runs of members that are added up plainly."""


@dataclass
class Group:
    """One group of a tile, as a kernel sees it. A member is given by its offset n and its channel c."""

    code: Code
    start: Int
    channel: Int
    runs: IntTable
    """The (offset, channel) of each run of neighbouring members, from those of the first."""
    steps: tuple[int, ...]
    """The channel of each member of a run, from that of the first."""
    x: Memory
    statistics: Memory
    gamma: Memory
    beta: Memory
    relu: bool

    def by_runs(self, start: Any = 0, stop: Any = None) -> Iterator[list[tuple[Int, Int]]]:
        for row in self.code.range(start, stop or self.runs.rows):
            offset, channel = self.runs[row * 2], self.runs[row * 2 + 1]
            n, c = self.start + offset, self.channel + channel
            yield [(n + place * self.code.lanes, c + step) for place, step in enumerate(self.steps)]

    def __iter__(self) -> Iterator[tuple[Int, Int]]:
        return chain.from_iterable(self.by_runs())

    def add_by_channel(self, out: Memory, run: list[tuple[Int, Int]], values: list[Any]) -> None:
        for (_, c), value in zip(run, values if any(self.steps) else [reduce(np.add, values)]):
            out[c * self.code.lanes] += value

    def means(self, count: int, terms: Callable[[Int, Int], list[Any]]) -> list[Any]:
        """The means of `count` terms.

        A plain sum of a large group would lose digits. So it is taken in blocks, and the rounding error of
        adding each block is carried to the next (Kahan's summation).
        """
        code = self.code
        totals, errors = ([code.variable(0) for _ in range(count)] for _ in range(2))
        for start in code.range(0, self.runs.rows, BLOCK):
            parts = [code.variable(-error.value) for error in errors]
            for run in self.by_runs(start, (start + BLOCK).at_most(self.runs.rows)):
                for part, values in zip(parts, zip(*(terms(n, c) for n, c in run))):
                    part.value += reduce(np.add, values)
            for total, error, part in zip(totals, errors, parts):
                before, total.value = total.value, total.value + part.value
                error.value = (total.value - before) - part.value
        fraction = 1 / (self.runs.rows * len(self.steps)).real()
        return [total.value * fraction for total in totals]

    def load_statistics(self) -> None:
        self.mean: Any = self.statistics[0]
        self.s: Any = self.statistics[self.code.lanes]

    def u(self, n: Int) -> Any:
        return (self.x[n] - self.mean) * self.s

    def y(self, n: Int, c: Int) -> Any:
        return self.code.math("fmuladd", self.gamma.broadcast(c), self.u(n), self.beta.broadcast(c))

    def passed(self, n: Int, c: Int, value: Any) -> Any:
        """A derivative, through the ReLU if there is one."""
        return self.code.where(self.y(n, c) > 0, value, 0) if self.relu else value

    def projection(self, a: Callable[[Int, Int], Any]) -> tuple[Callable[[Int, Int], Any], Any]:
        """Pa as a function of the member, and mean(ua)."""
        mean, along = self.means(2, lambda n, c: [value := a(n, c), value * self.u(n)])
        return lambda n, c: self.s * (a(n, c) - mean - self.u(n) * along), along


def normalize(
    code: Code, groups: IntTable, runs: IntTable, *arrays: Memory, body: Any, steps: Any, relu: bool
) -> None:
    """Run `body` on each group. A row of `groups` is (offset, first channel, offset of its statistics)."""
    x, statistics, gamma, beta, *others = arrays
    for start, channel, place in groups:
        body(Group(code, start, channel, runs, steps, x, statistics + place, gamma, beta, relu), *others)


def forward(group: Group, y: Memory) -> None:
    (mean,) = group.means(1, lambda n, _: [group.x[n]])
    (variance,) = group.means(1, lambda n, _: [np.square(group.x[n] - mean)])
    group.statistics[0], group.statistics[group.code.lanes] = mean, 1 / np.sqrt(variance + EPSILON)
    group.load_statistics()
    for n, c in group:
        y[n] = np.maximum(group.y(n, c), 0) if group.relu else group.y(n, c)


def tangent(group: Group, Ry: Memory, Rx: Memory, Rgamma: Memory, Rbeta: Memory) -> None:
    group.load_statistics()
    Ru, _ = group.projection(lambda n, _: Rx[n])
    for n, c in group:
        moved = group.gamma.broadcast(c) * Ru(n, c) + Rgamma.broadcast(c) * group.u(n)
        Ry[n] = group.passed(n, c, moved + Rbeta.broadcast(c))


def backward(group: Group, dx: Memory, dy: Memory, dgamma: Memory, dbeta: Memory) -> None:
    group.load_statistics()
    result, _ = group.projection(lambda n, c: group.passed(n, c, dy[n]) * group.gamma.broadcast(c))
    for run in group.by_runs():
        passed, us = [group.passed(n, c, dy[n]) for n, c in run], [group.u(n) for n, _ in run]
        for (n, _), value in zip(run, [result(n, c) for n, c in run]):  # all loads come before the stores
            dx[n] = value
        group.add_by_channel(dgamma, run, [d * u for d, u in zip(passed, us)])
        group.add_by_channel(dbeta, run, passed)


def second_order(group: Group, Rdx: Memory, dy: Memory, Rx: Memory, Rgamma: Memory, RdW: Memory) -> None:
    """Add the terms of `Normalization.hvp`, which the backward pass of Rdy leaves out."""

    def du(n: Int, c: Int, gamma: Memory = group.gamma) -> Any:
        return group.passed(n, c, dy[n]) * gamma.broadcast(c)

    group.load_statistics()
    Ru, Rx_along = group.projection(lambda n, _: Rx[n])
    dx, du_along = group.projection(du)
    from_weights, _ = group.projection(lambda n, c: du(n, c, Rgamma))
    (mixed,) = group.means(1, lambda n, c: [du(n, c) * Ru(n, c)])
    for n, c in group:
        curvature = Rx_along * dx(n, c) + Ru(n, c) * du_along + group.u(n) * mixed
        Rdx[n] += from_weights(n, c) - group.s * curvature
        RdW[c * group.code.lanes] += group.passed(n, c, dy[n]) * Ru(n, c)


class LayerNormTwin(Twin, of=LayerNorm):
    curved = True
    relu = False
    shared_weights = True
    """Whether all groups have the same weights. Then threads cannot share the work on a tile's gradient."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        starts, channels, members = self.members()
        self.channels = int(channels[-1] + members[-1, -1, 1] + 1)
        self.weights, run = 2 * self.channels, 1 if members.shape[1] % 4 else 4
        self.groups = pairs(starts, channels, offsets((len(starts), 2 * self.L)))
        self.runs, self.steps = members[:, ::run].reshape(-1, 2), tuple(members[0, :run, 1].tolist())

    def members(self) -> tuple[Any, Any, Any]:
        """Each group's first offset and channel, and from there each member's, in rows of neighbours."""
        starts, features = rows(self.shape, self.L), np.arange(self.shape[-1])
        return starts, 0 * starts, pairs(features * self.L, features)[None]

    def absorbs(self, neighbour: Twin, follows: bool) -> bool:
        absorbed = follows and type(neighbour.layer) is ReLU
        self.relu |= absorbed
        return absorbed

    def call(self, body: Any, x: Buffer, statistics: Buffer, *others: Buffer) -> Call:
        arguments = self.groups, self.runs, x, statistics, *self.halves(self.own(WEIGHTS)), *others
        return Call(
            normalize, arguments, {"body": body, "steps": self.steps, "relu": self.relu}, 12 * self.inputs
        )

    def derivative(self, p: Pass, body: Any, *others: Buffer, divisible: bool = True) -> None:
        call = self.call(body, p.recall(self, "x"), p.recall(self, "statistics"), *others)
        p.each_tile(call, divisible=divisible)

    def halves(self, weights: Buffer, width: int = 1) -> tuple[Buffer, Buffer]:
        return weights, weights + self.channels * width

    def forward(self, p: Pass, x: Buffer) -> Buffer:
        statistics = p.temporary(len(self.groups) * 2 * self.L)
        p.keep(self, x=x, statistics=statistics)
        p.each_tile(self.call(forward, x, statistics, y := p.overwrite(x)))
        return y

    def tangent(self, p: Pass, Rx: Any) -> Buffer:
        Rx = Rx or p.zeros(self.inputs * self.L)
        self.derivative(p, tangent, Ry := p.overwrite(Rx), Rx, *self.halves(self.own(V)))
        return Ry

    def backward(self, p: Pass, dy: Buffer) -> Buffer | None:
        """dx and each sample's gradient come from one kernel."""
        dx, grads = p.overwrite(dy), p.zeros(self.weights * self.L)
        self.derivative(p, backward, dx, dy, *self.halves(grads, self.L), divisible=not self.shared_weights)
        if p.kind == "hvp backward" and self.needs_dx(p):
            others = dx, p.recall(self, "dy"), p.recall(self, "Rx"), self.own(V), grads
            self.derivative(p, second_order, *others, divisible=not self.shared_weights)
        if p.kind == "jacobian":
            p.write_factor(self, grads)
        elif p.kind != "hvp setup":
            i = pairs(np.arange(self.weights), offsets((self.weights, self.L)))
            p.each_tile(sums("dot", p.partial_sums(self.own(DW), self.weights), grads, i, offsets()))
        return dx if self.needs_dx(p) else None

    hvp = backward


class GroupNormTwin(LayerNormTwin, of=GroupNorm):
    shared_weights = False

    def members(self) -> tuple[Any, Any, Any]:
        channels, pixels = self.shape[0] // self.layer.groups, math.prod(self.shape[1:])
        plane = (pitch(self.shape) if len(self.shape) == 2 else pixels) * self.L
        members = pairs(offsets((channels, plane), (pixels, self.L)), offsets((channels, 1), (pixels, 0)))
        firsts = offsets((self.layer.groups, channels))
        return firsts * plane, firsts, members.reshape(channels, pixels, 2)
