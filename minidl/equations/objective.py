"""Differential equations as the function that an optimizer minimizes:

    f(w) = Σ over the parts of  mean( r(x, u, ∂u/∂x, ∂²u/∂x²)² ),    where u = model(x)

A part is a set of points and a residual function r: the equation inside the domain, a boundary or initial
condition, or measured data. Raissi, Perdikaris and Karniadakis (2019) call this a physics-informed network.
"""

import copy
import math
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from minidl.equations.curvature import EquationsHessian, EquationsMatrix
from minidl.equations.derivatives import Carrier
from minidl.equations.parts import Part, keep_freed_memory, value_and_grad
from minidl.equations.recording import RecordedFunction, ResidualFunction
from minidl.interfaces import Array, Scalar
from minidl.memory import require_memory
from minidl.model import Sequential
from minidl.samples import Counts
from minidl.trainable import Trainable


class Equations(Trainable):
    """`parts` are pairs (points, function). The points have shape (N, d), and `function(x, u, du, d2u)` gives
    their residuals, of shape (N,) or (N, R). It is plain NumPy on every backend, and it gets all N points.
    """

    default_batch_size = None  # the residuals have no noise, and mini-batches would add some

    def __init__(self, model: Sequential, parts: Iterable[tuple[Any, ResidualFunction]]) -> None:
        if not isinstance(model, Sequential) or model.params.size == 0:
            raise TypeError(f"model must be a minidl.Sequential with weights, not a {type(model).__name__}")
        if model.dtype != np.float64:
            raise ValueError(
                f'equations need more digits than {model.dtype} has: use Sequential(..., dtype="float64")'
            )
        self.model, self.backend, self.counts = model, model.backend, Counts()
        self.recordings = [self._read(i, part) for i, part in enumerate(parts)]
        if not self.recordings:
            raise ValueError("parts is empty: give at least one pair (points, function)")

        self.parts: list[Part] = []
        self.owner = np.empty(sum(len(recording.x) for recording in self.recordings), np.int64)
        """For each point, the number of its part."""
        self.place = self.owner.copy()
        """For each point, its row in that part."""
        start = 0
        for recording in self.recordings:
            for formula, rows, constants in recording.groups:
                self.owner[start + rows], self.place[start + rows] = len(self.parts), np.arange(len(rows))
                carrier = Carrier(self.backend, [order for _, order in formula.unknowns()])
                x, constants = map(self.backend.asarray, (recording.x[rows], constants))
                scale = math.sqrt(2 / (len(recording.x) * len(formula.results)))
                self.parts.append(Part(model, formula, carrier, x, constants, scale))
            start += len(recording.x)
        self.chunks = [chunk for part in self.parts for chunk in part.chunks()]
        keep_freed_memory()

    def _read(self, i: int, part: Any) -> RecordedFunction:
        if not (isinstance(part, tuple | list) and len(part) == 2 and callable(part[1])):
            raise TypeError(f"part {i} must be a pair (points, function), as in [(inside, pde), (edge, bc)]")
        points, function = part
        name = getattr(function, "__name__", type(function).__name__)
        try:
            x = self.model.points(points)
        except ValueError as error:
            raise ValueError(f"part {i} ({name}): {error}") from None
        outputs = self.model.layout(x).output_shape[0]
        return RecordedFunction(function, self.backend.to_host(x).copy(), outputs, f"part {i} ({name})")

    def __len__(self) -> int:
        return len(self.owner)

    def batch(self, rows: Array | slice) -> Self:
        """The objective on some of the points, which are numbered through all the parts.

        Each point stands for those that are left out. So the mean over all batches is f, and a part with few
        points keeps its weight.
        """
        rows = rows if isinstance(rows, slice) else self.backend.to_host(rows)
        batch, owner, place = copy.copy(self), self.owner[rows], self.place[rows]
        if len(owner) == 0:
            raise ValueError("a batch needs at least one point")
        present, batch.owner = np.unique(owner, return_inverse=True)
        batch.parts, batch.place = [], np.empty_like(place)
        for i in present:
            chosen = place[owner == i]
            batch.place[owner == i] = np.arange(len(chosen))
            batch.parts.append(self.parts[i].select(self.backend.asarray(chosen), len(self) / len(owner)))
        batch.chunks = [chunk for part in batch.parts for chunk in part.chunks()]
        return batch

    def value(self, w: Array) -> Scalar:
        self.counts.values += 1
        return self._value(self.model.vector(w, "w"))

    def _value(self, w: Array) -> Scalar:
        return sum((chunk.forward(w)[0] ** 2).sum() for chunk in self.chunks) / 2

    def value_and_grad(self, w: Array) -> tuple[Scalar, Array]:
        self.counts.gradients += 1
        return value_and_grad(self.chunks, self.model.vector(w, "w"))

    def evaluate(self, w: Array) -> tuple[float, None]:
        return float(self._value(self.model.vector(w, "w"))), None

    def loss_and_baseline(self, rows: Array) -> tuple[float, float]:
        """It takes all the points, since a few could miss a small part.

        Each run begins and ends here. So this is also where a function that has changed is noticed.
        """
        for recording in self.recordings:
            recording.require_unchanged()
        mean = sum(chunk.stack(self.model.params)[0][0].sum(axis=0) for chunk in self.chunks) / len(self)
        baseline = sum((part.residuals_of_constant(mean) ** 2).sum() for part in self.parts) / 2
        return self.evaluate(self.model.params)[0], float(self.backend.xp.nan_to_num(baseline))

    def per_sample_grads(self, w: Array) -> Array:
        """Each point's own gradient, so that their mean is ∇f: (N, P)."""
        w = self.model.vector(w, "w")
        require_memory("the per-sample gradients", (len(self), w.size), w.dtype, "take fewer points at once")
        self.counts.jacobians += 1
        rows = [jacobian(len(self) * rho).dense() for rho, jacobian in (c.forward(w) for c in self.chunks)]
        starts = np.cumsum([0, *(len(part.x) for part in self.parts)])
        return self.backend.xp.concatenate(rows)[self.backend.asarray(starts[self.owner] + self.place)]

    def gauss_newton(self, w: Array, **options: Any) -> EquationsMatrix:
        """The Gauss-Newton matrix at w. `GaussNewtonMatrix` explains the options."""
        self.counts.jacobians += 1
        return EquationsMatrix(self, w, **options)

    def hessian_operator(self, w: Array, **options: Any) -> EquationsHessian:
        """∇²f at w. It keeps nothing between products, so the options of `HessianMatrix` change nothing."""
        return EquationsHessian(self, w)
