"""The residuals r and their Jacobian J at one point, computed from a chunk of samples at a time."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from minidl.curvature.budget import Budget
from minidl.curvature.factors import Factor
from minidl.curvature.jacobian import Jacobian, Piece
from minidl.interfaces import Array, Scalar
from minidl.samples import Samples


class ChunkPass(NamedTuple):
    """The forward pass over one chunk of samples."""

    samples: slice
    caches: list[Any]
    S: Factor
    r: Array  # (samples, R)


class Summary(NamedTuple):
    """What is remembered of every pass. The residuals are few enough only in sample space."""

    loss: Scalar
    squares: Scalar
    r: Array | None


class Linearization:
    def __init__(self, samples: Samples, w: Array, one_row: bool, budget: Budget, solver: str) -> None:
        self.samples, self.w, self.one_row, self.budget, self.solver = samples, w, one_row, budget, solver
        self.network, self.xp = samples.model.network, samples.backend.xp
        self.chunks = samples.model.chunks(samples.x, budget.chunk(solver))
        self.kept: dict[int, ChunkPass] = {}
        self.seen: dict[int, Summary] = {}

    def forward(self, i: int) -> ChunkPass:
        """The pass over chunk i. It is kept if there is room, and otherwise computed again each time."""
        if i in self.kept:
            return self.kept[i]
        chunk, criterion = self.chunks[i], self.samples.criterion
        (z, caches), y = self.network.forward(self.w, self.samples.x[chunk]), self.samples.y[chunk]
        S, r = criterion.residuals(z, y, self.one_row)
        part = ChunkPass(chunk, caches, S, r)
        if i not in self.seen:
            self.seen[i] = Summary(
                criterion.total(z, y), (r * r).sum(), r if self.solver == "sample" else None
            )
        if len(self.chunks) == 1 or chunk.stop <= self.budget.samples_kept(self.solver):
            self.kept[i] = part
        return part

    def passes(self) -> Iterator[ChunkPass]:
        return map(self.forward, range(len(self.chunks)))

    def summaries(self) -> list[Summary]:
        for i in range(len(self.chunks)):
            if i not in self.seen:
                self.forward(i)
        return [self.seen[i] for i in range(len(self.chunks))]

    def times(self, part: ChunkPass, v: Array) -> Array:
        """Jv for one chunk: (samples, R)."""
        return part.S.times(self.network.jvp(self.w, part.caches, v)).astype(self.w.dtype, copy=False)

    def transpose_times(self, part: ChunkPass, u: Array) -> Array:
        """Jᵀu for one chunk."""
        return self.network.vjp(self.w, part.caches, part.S.transpose_times(u))

    def second_derivative(self, part: ChunkPass, p: Array) -> Array:
        """r_pp for one chunk, with S held fixed: (samples, R).

        It is the central difference of Jp over a tenth of the step. A second difference of r would lose all
        its digits when p is short, but the rounding error of this one shrinks with p.
        """
        x, h = self.samples.x[part.samples], 0.1
        ahead, behind = (
            self.network.jvp(w, self.network.forward(w, x)[1], p) for w in (self.w + h * p, self.w - h * p)
        )
        return part.S.times((ahead - behind) / (2 * h)).astype(self.w.dtype, copy=False)

    def pieces(self, dense: bool = False) -> Iterator[Piece]:
        """All of J, a few rows of a few samples at a time. `dense` leaves room to form each piece whole."""
        R, xp = self.budget.R, self.xp
        for part in self.passes():
            whole = self.solver == "sample" and self.budget.all_at_once() and not dense
            step = R if whole else self.budget.rows_at_once(len(part.r), dense)
            for start in range(0, R, step):
                rows = range(start, min(start + step, R))
                unit_vectors = (
                    xp.broadcast_to(e, part.r.shape) for e in xp.eye(len(rows), R, start, part.r.dtype)
                )
                J = self.network.jacobian(
                    self.w, part.caches, list(map(part.S.transpose_times, unit_vectors))
                )
                yield Piece(slice(rows.start, rows.stop), part.samples, J)

    def stored(self) -> Jacobian:
        return Jacobian.joined(self.pieces(), self.budget.R, self.budget.N)

    def by_row(self, parts: list[Array]) -> Array:
        """One entry for each row of J, from an array of shape (samples, R) for each chunk."""
        return self.xp.concatenate(parts).T.reshape(-1)


class StreamedJacobian(NamedTuple):
    """Products with a Jacobian that is too large to store."""

    linear: Linearization

    def times(self, v: Array) -> Array:
        return self.linear.by_row([self.linear.times(part, v) for part in self.linear.passes()])

    def transpose_times(self, z: Array) -> Array:
        u = z.reshape(self.linear.budget.R, -1).T
        return total(self.linear.transpose_times(part, u[part.samples]) for part in self.linear.passes())


def total(parts: Iterable[Array]) -> Array:
    """The sum of fresh arrays, added up in the first."""
    parts = iter(parts)
    result = next(parts)
    for part in parts:
        result += part
    return result
