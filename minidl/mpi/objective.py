"""An objective whose samples are shared among MPI ranks. Optimizers need no change to use it.

Rank k has Nₖ of a batch's N samples. Whatever is a mean over samples is a weighted sum over ranks:

    f = Σₖ (Nₖ/N) fₖ        and likewise ∇f, G, its diagonal, Gv and Hv

Every rank gets the same sums and runs the same optimizer on them, so all take the same decisions and hold
the same weights, which are never sent.
"""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np

from minidl.curvature.gauss_newton import GaussNewtonMatrix
from minidl.curvature.hessian import HessianMatrix
from minidl.curvature.jacobian import Block, Outer, Rows
from minidl.curvature.linearization import total
from minidl.interfaces import Array, Scalar
from minidl.mpi.communication import partition, start, world
from minidl.objective import Objective
from minidl.samples import Augment


class SharedObjective(Objective):
    """`objective`, with each evaluation shared among the ranks.

    Each rank gives the same objective, with all of the data, and then makes the same calls.
    """

    def __init__(self, objective: Objective) -> None:
        vars(self).update(vars(objective))
        self.whole, self.comm = objective, world()
        identity = (len(objective), float(objective.model.params.sum()), float(objective.y.sum()))
        if len({repr(other) for other in self.comm.allgather(identity)}) > 1:
            raise ValueError("the ranks differ in their data or initial weights: give all the same seed")
        self._take(self.backend.xp.arange(len(objective)), in_order=True)

    def _take(self, rows: Array, in_order: bool = False) -> None:
        own = partition(len(rows), self.comm.size)[self.comm.rank]
        self.rows, self.own, self.weight = rows, own, (own.stop - own.start) / len(rows)
        # A rank with no samples computes on the first sample, and gives the result a weight of zero.
        own = own if self.weight else slice(1)
        self.local = self.whole.batch(own if in_order else rows[own])

    def __len__(self) -> int:
        return len(self.rows)

    def batch(self, rows: Array | slice) -> Self:
        batch = copy.copy(self)
        batch._take(self.rows[rows if isinstance(rows, slice) else self.backend.asarray(rows)])
        return batch

    def augmented(self, augment: Augment, rng: np.random.Generator) -> Self:
        """Each rank changes all the samples, so that the result does not depend on the number of ranks."""
        batch = copy.copy(self)
        batch.whole = self.whole.batch(self.rows).augmented(augment, rng)
        batch._take(self.backend.xp.arange(len(self)), in_order=True)
        return batch

    def sum(self, own: Array) -> Array:
        """The sum over ranks of an array, which it may overwrite. A GPU's arrays pass through the host."""
        buffer = np.asarray(self.backend.to_host(own), order="C")
        self.comm.Allreduce(start().IN_PLACE, buffer)
        return self.backend.asarray(buffer)

    def mean(self, own: Array) -> Array:
        """The mean over all samples, from each rank's mean over its own."""
        return self.sum(self.weight * own)

    def value(self, w: Array) -> Scalar:
        return self.mean(self.local.value(w))[()]

    def value_and_grad(self, w: Array) -> tuple[Scalar, Array]:
        f, g = self.local.value_and_grad(w)
        return self.mean(f)[()], self.mean(g)

    def evaluate(self, w: Array) -> tuple[float, float | None]:
        loss, accuracy = self.local.evaluate(w)
        own = self.backend.asarray([loss, np.nan if accuracy is None else accuracy])
        loss, accuracy = self.backend.floats(*self.mean(own))
        return loss, None if np.isnan(accuracy) else accuracy

    def gauss_newton(self, w: Array, **options: Any) -> GaussNewtonMatrix:
        return SharedGaussNewton(self, w, **options)

    def hessian_operator(self, w: Array, **options: Any) -> HessianMatrix:
        return SharedHessian(self, w, **options)

    def kronecker_factors(self, w: Array, seed: int, largest: int) -> tuple[dict[str, list[Array]], Array]:
        """Each rank computes them alone, because they are measured seldom and on few samples."""
        return self.whole.batch(self.rows).kronecker_factors(w, seed, largest)

    def per_sample_grads(self, w: Array) -> Array:
        """Each rank computes all of them, because they are for looking at small problems."""
        return self.whole.batch(self.rows).per_sample_grads(w)


class SharedHessian(HessianMatrix):
    def __init__(self, shared: SharedObjective, w: Array, **options: Any) -> None:
        super().__init__(shared.local, w, **options)
        self.shared = shared

    def __matmul__(self, v: Array) -> Array:
        return self.shared.mean(super().__matmul__(v))


class SharedGaussNewton(GaussNewtonMatrix):
    """The solver that one process would choose, working on sums of each rank's own matrix."""

    def __init__(self, shared: SharedObjective, w: Array, **options: Any) -> None:
        super().__init__(shared, w, **options)
        self.shared, self.local = shared, shared.local.gauss_newton(w, **options | {"solver": self.solver})

    @cached_property
    def value(self) -> Scalar:
        return self.shared.mean(self.local.value)[()]

    @cached_property
    def gradient(self) -> Array:
        return self.shared.mean(self.local.gradient)

    @cached_property
    def residual_variance(self) -> Scalar:
        return self.shared.mean(self.local.residual_variance * self.local.N)[()] / self.N

    def __matmul__(self, v: Array) -> Array:
        return self.shared.mean(self.local @ v)

    def diagonal(self) -> Array:
        return self.shared.mean(self.local.diagonal())

    @cached_property
    def JtJ(self) -> Array:
        return self.shared.sum(self.local.JtJ * bool(self.shared.weight))

    @cached_property
    def J(self) -> "SharedJacobian":
        return SharedJacobian(self.shared, self.local.J, self.R)

    @cached_property
    def r(self) -> Array:
        return self.J.gathered(self.local.r)

    def r_pp(self, p: Array) -> Array:
        return self.J.gathered(self.local.r_pp(p))

    def Jt_r_pp(self, p: Array) -> Array:
        return self.shared.mean(self.local.Jt_r_pp(p))


class SharedJacobian:
    """J, of which each rank holds the rows of its own samples.

    JJᵀ pairs every row with every other, so it cannot be summed over each rank's samples. It can be summed
    over columns. So the ranks exchange blocks, until each has all the rows of some of the columns.
    """

    def __init__(self, shared: SharedObjective, local: Any, rows_per_sample: int) -> None:
        self.local, self.backend = local, shared.backend
        self.shared, self.comm, self.R = shared, shared.comm, rows_per_sample
        self.samples = shared.own.stop - shared.own.start

    def gram(self) -> Array:
        size = self.R * len(self.shared)
        zero = self.backend.xp.zeros((size, size), self.local.dtype)
        return self.shared.sum(total([zero, *(block.gram(self.backend) for block in self.traded_blocks())]))

    def times(self, v: Array) -> Array:
        return self.gathered(self.local.times(v))

    def transpose_times(self, z: Array) -> Array:
        own = z.reshape(self.R, -1)[:, self.shared.own] if self.samples else 0 * z[: self.R]
        return self.shared.sum(self.local.transpose_times(own.ravel()))

    def traded_blocks(self) -> Iterator[Block]:
        """This rank's columns of each layer's block, for all samples. Dense layers stay factored."""
        for block in self.local.blocks:
            if isinstance(block, Outer):
                a = self.joined_samples(self.comm.allgather(self.for_sending(block.a[None])))[0]
                if (delta := self.traded(block.delta)).size:
                    yield Outer(delta, a)
            elif (columns := self.traded(block.J.reshape(self.R, -1, block.columns))).size:
                yield Rows(columns.reshape(-1, columns.shape[2]))

    def traded(self, own: Array) -> Array:
        """(R, own samples, all columns) to (R, all samples, own columns)."""
        own = self.for_sending(own)
        for_each_rank = [own[..., columns] for columns in partition(own.shape[2], self.comm.size)]
        return self.joined_samples(self.comm.alltoall(for_each_rank))

    def gathered(self, own: Array) -> Array:
        """A vector with an entry for each row of J, from each rank's entries for its own rows."""
        return self.joined_samples(self.comm.allgather(self.for_sending(own.reshape(self.R, -1)))).ravel()

    def for_sending(self, own: Array) -> Array:
        return self.backend.to_host(own)[:, : self.samples]

    def joined_samples(self, received: list[Array]) -> Array:
        return self.backend.asarray(np.concatenate(received, axis=1))
