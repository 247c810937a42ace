"""A program: kernel calls, planned once for given shapes and then run any number of times."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from minidl.backends.numba import recycling
from minidl.backends.numba.code import LINE
from minidl.backends.numba.compiler import address
from minidl.backends.numba.pool import THREADS, get_pool
from minidl.interfaces import Array

SCRATCH = 0
"""The slot of a program's first array, which holds its temporaries."""
BYTE = np.dtype(np.uint8)
WORTH_A_THREAD = 50_000
"""Vector operations. Less than this is done before another thread could help."""


@dataclass(eq=False)
class Area:
    """Part of one of a program's arrays, measured in reals."""

    slot: int
    start: int = 0
    size: int = 0
    tile_stride: int = 0
    worker_stride: int = 0


@dataclass(frozen=True)
class Buffer:
    """A kernel's argument: a place in an area."""

    area: Area
    offset: int = 0

    def __add__(self, offset: int) -> Buffer:
        return Buffer(self.area, self.offset + offset)

    @property
    def stride(self) -> int:
        return self.area.tile_stride


def argument(slot: int, tile_stride: int = 0) -> Buffer:
    """The start of an array that the program is given."""
    return Buffer(Area(slot, tile_stride=tile_stride))


class Arena:
    """Lays areas side by side, with a line between them: against cache conflicts, and for tests to guard."""

    def __init__(self, lanes: int) -> None:
        self.lanes, self.size = lanes, lanes
        self.areas: list[tuple[Area, int]] = []

    def area(self, slot: int, size: int) -> Area:
        return Area(slot, size=size, tile_stride=size + -size % self.lanes + self.lanes)

    def place(self, area: Area, copies: int) -> Buffer:
        area.start = self.size
        self.size += copies * area.tile_stride
        self.areas.append((area, copies))
        return Buffer(area)

    @property
    def bytes(self) -> int:
        """With room to spare, because a program starts each arena on a cache line."""
        return self.size * LINE // self.lanes + LINE

    def allocate(self) -> Array:
        return recycling.empty((self.bytes,), BYTE)


@dataclass(frozen=True)
class Call:
    """One call of a kernel. The rows of its first argument, a table, are independent pieces of work."""

    kernel: Callable[..., None]
    arguments: tuple[Any, ...]
    options: dict[str, Any]
    cost: int
    """Roughly, in vector operations."""

    def split(self, parts: int) -> list[Call]:
        work = self.arguments[0]
        pieces = np.array_split(work, max(1, min(parts, len(work), 8 * self.cost // WORTH_A_THREAD)))
        return [self.part(piece, len(pieces)) for piece in pieces]

    def part(self, work: Array, parts: int) -> Call:
        return replace(self, arguments=(work, *self.arguments[1:]), cost=self.cost // parts)


Time = tuple[int, int]
"""A phase, and the number of calls in its trip so far (0 outside a trip)."""
Task = tuple[Sequence[Call], int]
"""Calls that one thread makes in order, and the tile that they work on."""


IDLE_SCRATCH: deque[Array] = deque()
"""One array for each thread that has called a program at the same time. All programs share them."""


class Program:
    def __init__(self, itemsize: int, samples: int = 1, arenas: int = 1) -> None:
        """The first `arenas` slots hold the memory of an `Arena`."""
        self.arenas = arenas
        self.itemsize, self.lanes = itemsize, LINE // itemsize
        self.tiles = tiles = -(-samples // self.lanes)
        self.phases: list[list[Task]] = []
        self.scratch = Arena(self.lanes)
        self.temporaries: list[Area] = []
        self.privates: set[Area] = set()
        self.first_calls: list[Call] = []
        """Independent calls that are made once, before all others."""
        self.trip: list[Call] | None = None
        """The calls of the last phase, if in it each thread takes a tile through all of them."""
        self.uses: dict[Area, list[Time]] = defaultdict(list)
        # With tiles enough for all, each thread takes a tile through many layers while it is in its cache.
        # Otherwise the threads share each layer of each tile.
        self.parts = 1 if tiles % THREADS == 0 or tiles >= 3 * THREADS else THREADS

    @staticmethod
    def of_one_call(call: Call, itemsize: int) -> Program:
        p = Program(itemsize)
        p.once(call)
        return p.finish()

    def temporary(self, size: int) -> Buffer:
        """Room for `size` reals for each tile."""
        self.temporaries.append(self.scratch.area(SCRATCH, size))
        return Buffer(self.temporaries[-1])

    def private(self, size: int) -> Buffer:
        """Room for `size` reals for each thread, which lasts for one task."""
        self.privates.add((buffer := self.temporary(size)).area)
        return buffer

    def shared(self, size: int) -> Buffer:
        """Room for `size` reals, once."""
        buffer = self.scratch.place(self.scratch.area(SCRATCH, size), 1)
        buffer.area.tile_stride = 0
        return buffer

    def each_tile(self, *calls: Call, divisible: bool = True) -> None:
        """Make these independent calls for every tile, after all that came before."""
        parts = self.parts if divisible else 1
        self.each_tile_in_turn([[piece] for call in calls for piece in call.split(parts)])

    def each_tile_in_rounds(self, rounds: Sequence[Sequence[Call]]) -> None:
        """Each round adds to the results of the first, call for call and piece for piece."""
        pieces = [replace(call, cost=call.cost * len(rounds)).split(self.parts) for call in rounds[0]]
        self.each_tile_in_turn(
            [
                [
                    call.part(own[n].arguments[0], len(own))
                    for calls in rounds
                    for call, own in zip(calls, pieces)
                    if n < len(own)
                ]
                for n in range(max(map(len, pieces)))
            ]
        )

    def each_tile_in_turn(self, sequences: Sequence[Sequence[Call]]) -> None:
        """The same for independent sequences of calls."""
        calls = [call for sequence in sequences for call in sequence]
        if self.parts > 1:
            self.phases.append([(sequence, tile) for tile in range(self.tiles) for sequence in sequences])
        elif self.trip is None:
            self.trip = trip = list(calls)
            self.phases.append([(trip, tile) for tile in range(self.tiles)])
        else:
            self.trip += calls
        self.note_uses(calls)

    def note_uses(self, calls: Sequence[Call]) -> None:
        for buffer in (a for call in calls for a in call.arguments if isinstance(a, Buffer)):
            self.uses[buffer.area].append((len(self.phases), len(self.trip or ())))

    def once(self, *calls: Call) -> None:
        """Make these independent calls once, after all that came before."""
        pieces = [call.split(4 * THREADS) for call in calls]
        by_place = sorted(
            ((i + 0.5) / len(p), j, piece) for j, p in enumerate(pieces) for i, piece in enumerate(p)
        )
        self.in_parallel([[piece] for *_, piece in by_place])

    def in_turn(self, calls: Sequence[Call]) -> None:
        """Calls that add to the same results, piece for piece: a thread takes its pieces through them all."""
        pieces = replace(calls[0], cost=sum(call.cost for call in calls)).split(2 * THREADS)
        self.in_parallel([[call.part(piece.arguments[0], len(pieces)) for call in calls] for piece in pieces])

    def in_parallel(self, sequences: Sequence[Sequence[Call]]) -> None:
        self.trip = None
        self.phases.append([(calls, 0) for calls in sequences])
        self.note_uses([call for calls in sequences for call in calls])

    def finish(self) -> Self:
        self.place_temporaries()
        if self.first_calls:
            self.once(*self.first_calls)
            self.phases.insert(0, self.phases.pop())
        self.tables: dict[bytes, Array] = {}
        words: list[int] = []
        spans: dict[int, tuple[int, int]] = {}
        for calls, _ in (tasks := [task for phase in self.phases for task in phase]):
            if id(calls) not in spans:
                start = len(words)
                for call in calls:
                    words += self.encode(call)
                spans[id(calls)] = 8 * start, 8 * len(words)
        base = self.pin(words)
        rows = [(base + spans[id(calls)][0], base + spans[id(calls)][1], tile) for calls, tile in tasks]
        ends = np.cumsum([len(phase) for phase in self.phases])
        self.address = self.pin([self.pin(rows), self.arenas, len(self.phases), *ends])
        cost = sum(call.cost for calls, _ in tasks for call in calls)
        self.threads = int(min(THREADS, 1 + cost // WORTH_A_THREAD, max([1, *map(len, self.phases)])))
        self.bytes = self.scratch.bytes
        return self

    def place_temporaries(self) -> None:
        """What lives only during one trip needs a copy for each thread, not for each tile."""
        private, shared = {}, {}
        for area in filter(self.uses.get, self.temporaries):
            (first_phase, first), (last_phase, last) = self.uses[area][0], self.uses[area][-1]
            if area in self.privates or (first_phase == last_phase and first > 0):
                private[area] = area.tile_stride, (first_phase, first), (last_phase, last)
            else:
                shared[area] = self.tiles * area.tile_stride, (first_phase, 0), (last_phase, 0)
        for area in shared:
            self.scratch.areas.append((area, self.tiles))
        self.scratch.size += overlay(shared, self.scratch.size)
        size = overlay(private, self.scratch.size)
        for area in private:
            area.worker_stride, area.tile_stride = size, 0
            self.scratch.areas.append((area, THREADS))
        self.scratch.size += THREADS * size

    def pin(self, table: Any) -> int:
        """The address of a table. Equal tables are stored once, so that they stay in the cache."""
        data = np.asarray(table, np.int64).tobytes()
        return int(self.tables.setdefault(data, np.frombuffer(data, np.int64)).ctypes.data)

    def encode(self, call: Call) -> list[int]:
        """The words that `compiler.emit` reads back."""
        words: list[int] = []
        kinds: list[str | int] = []
        for value in call.arguments:
            if isinstance(value, Buffer):
                area = value.area
                in_reals = area.start + value.offset, area.tile_stride, area.worker_stride
                words += [area.slot, *(self.itemsize * n for n in in_reals)]
                kinds.append("buffer")
            elif isinstance(value, np.ndarray):
                words += [self.pin(value), len(value)]
                kinds.append(value.shape[1] if value.ndim == 2 else 1)
            else:
                words.append(value)
                kinds.append("int")
        kernel = address(call.kernel, tuple(call.options.items()), tuple(kinds), self.itemsize)
        return [kernel, 8 * (len(words) + 2), *words]

    def __call__(self, *arrays: Array) -> None:
        """Run it. The arrays fill the slots from 1 up, and are trusted to be as the plan assumed."""
        try:
            scratch = IDLE_SCRATCH.pop()
        except IndexError:
            scratch = np.empty(0, BYTE)
        if len(scratch) < self.bytes:
            scratch = self.scratch.allocate()
        get_pool()(self.address, (scratch, *arrays), self.threads)
        IDLE_SCRATCH.append(scratch)


def overlay(areas: dict[Area, tuple[int, Time, Time]], start: int) -> int:
    """Place areas with these (size, first use, last use) from `start` on, and return the room that they need.

    Each takes the lowest place that is free at the time, so the same memory stays in the cache.
    """
    alive: list[tuple[int, int, Time]] = []
    end = start
    for area, (size, first, last) in sorted(areas.items(), key=lambda item: item[1][1]):
        alive = sorted(entry for entry in alive if not expired(entry[2], first))
        area.start = start
        for low, high, _ in alive:
            area.start = high if low < area.start + size else area.start
        alive.append((area.start, area.start + size, last))
        end = max(end, area.start + size)
    return end - start


def expired(last_use: Time, now: Time) -> bool:
    return last_use < now


def offsets(*axes: tuple[int, int]) -> Array:
    """The offset of each point of a grid, in reading order, from (count, stride) for each axis."""
    result = np.zeros(1, np.int64)
    for count, stride in axes:
        result = (result[:, None] + stride * np.arange(count)).ravel()
    return result


def pairs(*columns: Any) -> Array:
    """A table with these columns; a number stands for a constant one."""
    return np.stack(np.broadcast_arrays(*columns), axis=1)


def spans(size: int, length: int = 1024) -> Array:
    """range(size) as rows of (start, stop); no more than a few hundred."""
    starts = np.arange(0, size, length * (1 + size // (256 * length)))
    return pairs(starts, np.append(starts[1:], size))
