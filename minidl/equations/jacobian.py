"""The Jacobian of all the residuals, computed from a chunk of points at a time.

As memory allows, it keeps all its rows, or only the factors of its blocks, or nothing but r. What is not kept
is computed again for each use. The results are the same in every case.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from minidl.curvature.budget import DENSE_PIECE
from minidl.curvature.jacobian import Jacobian, Rows
from minidl.equations.blocks import OuterSum
from minidl.equations.parts import Part
from minidl.interfaces import Array


class ChunkedJacobian:
    """Each row belongs to a combination r = Σₖ sₖρₖ of one point's residuals.

    Usually s picks each residual in turn. With `one_row`, s = ρ/‖ρ‖, which keeps f and its gradient.
    """

    def __init__(self, chunks: Sequence[Part], w: Array, one_row: bool, rows: int, keep: str) -> None:
        self.chunks, self.w, self.backend = chunks, w, chunks[0].model.backend
        self.xp = xp = self.backend.xp
        self.s: list[list[Array]] = []
        self.kept: list[Jacobian] = []
        self.dense = None
        if keep == "rows":  # each one starts on a cache line, which makes JᵀJ faster
            self.dense = self.backend.empty((rows, w.size + -w.size % 8), w.dtype)[:, : w.size]
            self.kept = [Jacobian(self.backend, [Rows(self.dense)], rows, w.dtype)]

        self.r, start = xp.empty(rows), 0
        for chunk in chunks:
            rho, jacobian = chunk.forward(w)
            if one_row and chunk.R > 1:
                self.s.append([rho / xp.maximum(xp.linalg.norm(rho, axis=0), 1e-300)])
            else:
                self.s.append(list(xp.eye(chunk.R)[:, :, None]))
            for s in self.s[-1]:
                place = slice(start, start := start + len(chunk.x))
                self.r[place] = (s * rho).sum(axis=0)
                if self.dense is not None:
                    for block, columns in jacobian(s).placed():
                        block.write(self.backend, self.dense[place, columns])
                elif keep == "factors":
                    self.kept.append(jacobian(s))

    def pieces(self) -> Iterator[Jacobian]:
        """J from top to bottom."""
        if self.kept:
            return iter(self.kept)
        jacobians: Iterator[Callable[[Array], Jacobian]] = (chunk.forward(self.w)[1] for chunk in self.chunks)
        return (jacobian(s) for jacobian, each in zip(jacobians, self.s) for s in each)

    def r_at(self, w: Array) -> Array:
        """The same combinations at other weights."""
        pairs = zip((chunk.forward(w)[0] for chunk in self.chunks), self.s)
        return self.xp.concatenate([(s * rho).sum(axis=0) for rho, each in pairs for s in each])

    def times(self, v: Array) -> Array:
        return self.xp.concatenate([J.times(v) for J in self.pieces()])

    def transpose_times(self, z: Array) -> Array:
        product, start = self.xp.zeros_like(self.w), 0
        for J in self.pieces():
            product += J.transpose_times(z[start : (start := start + J.rows)])
        return product

    def rows(self) -> Iterator[Array]:
        """J as plain matrices, a few rows at a time."""
        return (J.dense() for J in self.pieces()) if self.dense is None else iter([self.dense])

    def columns(self) -> Iterator[Array]:
        """The same by columns, though not in order: those of a few units of one layer at a time."""
        if self.dense is not None:
            yield self.dense
            return
        layers: Iterator[Any] = zip(*(J.blocks for J in self.pieces()))
        for blocks in layers:
            outputs = blocks[0].delta.shape[2]
            step = max(1, DENSE_PIECE * outputs // (len(self.r) * blocks[0].columns))
            for start in range(0, outputs, step):
                pieces = [OuterSum(delta[:, :, start : start + step], a) for delta, a in blocks]
                out = self.backend.empty((len(self.r), pieces[0].columns), self.w.dtype)
                for piece, stop in zip(pieces, accumulate(piece.a.shape[1] for piece in pieces)):
                    piece.write(self.backend, out[stop - piece.a.shape[1] : stop])
                yield out
