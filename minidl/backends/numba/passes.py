"""A pass: a program that takes the tiles of one batch through some layers, forward or backward."""

from typing import Any

import numpy as np

from minidl.backends.numba import moves
from minidl.backends.numba.elementwise import apply, zero
from minidl.backends.numba.products import multiply
from minidl.backends.numba.program import SCRATCH, Arena, Buffer, Call, Program, argument, offsets, pairs

KEEPING = {"forward": 1, "hvp setup": 2, "hvp forward": 3}
"""The passes that keep tiles for later ones, and the slot that each keeps them in."""
WEIGHTS, V, ONES, INPUT, OUTPUT, DW, DX = range(4, 11)
"""The other slots. V is a direction in the weights. The last three are read or written, as the pass needs."""


class Pass(Program):
    def __init__(self, kind: str, first: bool, N: int, itemsize: int, earlier: "Pass | None") -> None:
        """`kind` and `first` are explained in `Plan.build`. It can recall what `earlier` has kept."""
        super().__init__(itemsize, N, arenas=WEIGHTS)
        self.kind, self.first, self.N = kind, first, N
        self.slot = KEEPING.get(kind)
        self.kept = Arena(self.lanes)
        self.names: dict[tuple[Any, str], Buffer] = dict(earlier.names) if earlier else {}
        self.batch: Buffer | None = earlier.batch if earlier else None
        """The packed inputs. They are not kept, because packing them again is cheaper."""
        self.held: list[Buffer] = []
        """Temporaries that are read again later, and so must not be overwritten."""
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
        return self.pack(INPUT, buffer.area.size // self.lanes) if buffer is self.batch else buffer

    def overwrite(self, x: Buffer) -> Buffer:
        """Room for a result of x's size: x itself, unless somebody still needs it."""
        return x if x.area.slot == SCRATCH and x not in self.held else self.temporary(x.area.size)

    def zeros(self, size: int) -> Buffer:
        self.each_tile(apply(zero, size, tile := self.temporary(size)))
        return tile

    def pack(self, slot: int, columns: int) -> Buffer:
        tile = self.temporary(columns * self.lanes)
        self.each_tile(moves.move_rows(moves.pack, tile, slot, columns, self.N, self.lanes))
        return tile

    def unpack(self, tile: Buffer, slot: int, columns: int, stride: int = 0, start: int = 0) -> None:
        self.each_tile(moves.move_rows(moves.unpack, tile, slot, columns, self.N, self.lanes, stride, start))

    def partial_sums(self, out: Buffer, size: int) -> Buffer:
        """Room for each tile's part of a gradient. The pass ends by adding the parts up in `out`."""
        if self.tiles == 1:
            return out
        parts, vectors = self.temporary(size), offsets((-(-size // self.lanes), self.lanes))
        i, j, k = (
            np.zeros((1, 2), int),
            pairs(vectors, vectors),
            pairs(0, offsets((self.tiles, parts.stride))),
        )
        ragged = size % self.lanes
        self.last_calls.append(
            multiply("broadcast", out, argument(ONES), parts, i=i, j=j, k=k, ragged=ragged)
        )
        return parts
