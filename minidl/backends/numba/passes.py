"""A pass: a program that takes the tiles of one batch through some layers, forward or backward."""

import math
from typing import Any

import numpy as np

from minidl.backends.numba import moves
from minidl.backends.numba.elementwise import apply, zero
from minidl.backends.numba.products import multiply
from minidl.backends.numba.program import SCRATCH, Arena, Buffer, Call, Program, argument, offsets, pairs
from minidl.interfaces import Array, Shape

KEEPING = {"forward": 1, "hvp setup": 2, "hvp forward": 3}
"""The passes that keep tiles for later ones, and the slot that each keeps them in."""
WEIGHTS, V, ONES, INPUT, OUTPUT, DW, DX = range(4, 11)
"""The other slots. V is a direction in the weights. The last three are read or written, as the pass needs."""


def pitch(shape: Shape) -> int:
    """Vectors from one row of a tile to the next. For tokens it is odd, against cache conflicts."""
    return shape[-1] | 1 if len(shape) == 2 else shape[-1]


def rows(shape: Shape, L: int) -> Array:
    """The offset of each run along the last axis."""
    return offsets((math.prod(shape[:-1]), pitch(shape) * L))


def vectors(shape: Shape) -> int:
    """The size of a tile."""
    return math.prod(shape[:-1]) * pitch(shape)


class Pass(Program):
    def __init__(
        self, kind: str, first: bool, batch_shape: Shape, itemsize: int, earlier: "Pass | None"
    ) -> None:
        """`kind` and `first` are explained in `Plan.build`. It can recall what `earlier` has kept."""
        super().__init__(itemsize, batch_shape[0], arenas=WEIGHTS)
        self.kind, self.first, self.N, self.shape = kind, first, batch_shape[0], batch_shape[1:]
        self.slot = KEEPING.get(kind)
        self.kept = Arena(self.lanes)
        self.names: dict[tuple[Any, str], Buffer] = dict(earlier.names) if earlier else {}
        self.batch: Buffer | None = earlier.batch if earlier else None
        """The packed inputs. They are not kept, because packing them again is cheaper."""
        self.skips: list[Buffer] = []
        """What passes by each residual branch that is open. It must not be overwritten."""
        self.columns: dict[Any, slice] = {}
        self.width = 0
        """A "jacobian" pass writes each twin's factor to its `columns` of a matrix this wide."""
        self.last_calls: list[Call] = []

    def keep(self, twin: Any, **buffers: Buffer) -> None:
        """Save these tiles under their names, if other passes follow this one."""
        if not self.slot:
            return
        for name, buffer in buffers.items():
            self.names[twin, name] = buffer
            if buffer.area.slot == SCRATCH and buffer is not self.batch:
                self.temporaries.remove(buffer.area)
                buffer.area.slot = self.slot
                self.kept.place(buffer.area, self.tiles)

    def recall(self, twin: Any, name: str) -> Buffer:
        buffer = self.names[twin, name]
        return self.pack(INPUT, self.shape) if buffer is self.batch else buffer

    def overwrite(self, x: Buffer) -> Buffer:
        """Room for a result of x's size: x itself, unless somebody still needs it."""
        needed = x.area.slot != SCRATCH or x is self.batch or x in self.skips
        return self.temporary(x.area.size) if needed else x

    def zeros(self, size: int) -> Buffer:
        self.each_tile(apply(zero, size, tile := self.temporary(size)))
        return tile

    def pack(self, slot: int, shape: Shape) -> Buffer:
        tile = self.temporary(vectors(shape) * self.lanes)
        self.move(moves.pack, tile, slot, shape)
        return tile

    def unpack(self, tile: Buffer, slot: int, shape: Shape, stride: int = 0, start: int = 0) -> None:
        self.move(moves.unpack, tile, slot, shape, stride, start)

    def move(
        self, kernel: Any, tile: Buffer, slot: int, shape: Shape, stride: int = 0, start: int = 0
    ) -> None:
        """The samples have this shape, and lie in the columns from `start` of a matrix `stride` wide."""
        L, size = self.lanes, math.prod(shape)
        runs, length = ([0], size) if size == vectors(shape) else (rows(shape, L).tolist(), shape[-1])
        self.each_tile(
            *(
                moves.move_rows(
                    kernel, tile + run, slot, length, self.N, L, stride or size, start + n * length
                )
                for n, run in enumerate(runs)
            )
        )

    def write_factor(self, twin: Any, tile: Buffer) -> None:
        columns = self.columns[twin]
        self.unpack(tile, DW, (columns.stop - columns.start,), self.width, columns.start)

    def partial_sums(self, out: Buffer, size: int) -> Buffer:
        """Room for each tile's part of a gradient. The pass ends by adding the parts up in `out`."""
        if self.tiles == 1:
            return out
        parts, starts = self.temporary(size), offsets((-(-size // self.lanes), self.lanes))
        i, j, k = (
            np.zeros((1, 2), int),
            pairs(starts, starts),
            pairs(0, offsets((self.tiles, parts.stride))),
        )
        ragged = size % self.lanes
        self.last_calls.append(
            multiply("broadcast", out, argument(ONES), parts, i=i, j=j, k=k, ragged=ragged)
        )
        return parts


def sums(kind: str, out: Buffer, source: Buffer, i: Array, k: Array) -> Call:
    """For each row (c, a) of i, out[c] = Σₖ source[a + k]. The kinds are those of `products`."""
    return multiply(kind, out, source, argument(ONES), i=i, j=np.zeros((1, 2), int), k=pairs(k, 0))
