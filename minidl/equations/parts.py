"""Points that share a formula, with their residuals ρ and the Jacobian of ρ in the weights.

The residuals are scaled so that the objective is f = ½‖ρ‖². The user's function r depends on the weights only
through the stack U of the model's outputs and their derivatives. So a row of J is one backward pass:

    ∂r/∂w = (∂r/∂U)ᵀ ∂U/∂w
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from minidl.curvature.jacobian import Jacobian
from minidl.equations.derivatives import Carried, Carrier
from minidl.equations.formula import Formula
from minidl.interfaces import Array, Scalar
from minidl.layers.base import with_weights
from minidl.model import Sequential

CHUNK = 2**17
"""The most numbers in one layer's stack on a CPU. Larger stacks would fall out of the cache."""


@dataclass(frozen=True)
class Part:
    model: Sequential
    formula: Formula
    carrier: Carrier
    x: Array  # (N, d)
    constants: Array  # (constants, N)
    scale: float
    """ρ = scale·r."""

    @property
    def R(self) -> int:
        """Residuals per point."""
        return len(self.formula.results)

    def select(self, rows: Array | slice, weight: float = 1.0) -> Self:
        """Some of the points, whose squares count `weight` times."""
        scale = self.scale * math.sqrt(weight)
        return replace(self, x=self.x[rows], constants=self.constants[:, rows], scale=scale)

    def chunks(self) -> Iterator[Self]:
        return map(self.select, chunks(self.model, self.x, len(self.carrier.orders)))

    def stack(self, w: Array) -> Carried:
        return self.carrier.forward(with_weights(self.model.layers, self.model.unflatten(w)), self.x)

    def forward(self, w: Array) -> tuple[Array, Callable[[Array], Jacobian]]:
        """ρ, of shape (R, N), and the function from s of that shape to the N rows Σₖ sₖ ∂ρₖ/∂w."""
        backend, (U, backward) = self.model.backend, self.stack(w)
        values = self.values(U)

        def jacobian(s: Array) -> Jacobian:
            dU, place = backend.xp.zeros(U.shape, w.dtype), self.carrier.orders.index
            for s_k, slopes in zip(self.scale * s, self.formula.slopes(backend.xp, values)):
                for (k, order), slope in slopes.items():
                    dU[place(order), :, k] += s_k * slope
            blocks: list[Any] = backward(dU)[1]
            return Jacobian(backend, blocks, len(self.x), w.dtype)

        return self.residuals(values), jacobian

    def values(self, U: Array) -> list[Array]:
        u = {(k, order): U[self.carrier.orders.index(order), :, k] for k, order in self.formula.unknowns()}
        return self.formula.run(self.model.backend.xp, u, self.constants)

    def residuals(self, values: list[Array]) -> Array:
        return self.scale * self.model.backend.xp.stack([values[i] for i in self.formula.results])

    def residuals_of_constant(self, u: Array) -> Array:
        """ρ if the model's outputs were u everywhere."""
        U = self.model.backend.xp.zeros((len(self.carrier.orders), len(self.x), len(u)))
        U[0] = u
        return self.residuals(self.values(U))


def value_and_grad(parts: Iterable[Part], w: Array) -> tuple[Scalar, Array]:
    """f = ½‖ρ‖² and ∇f = Jᵀρ, by one backward pass for all the residuals of a point."""
    f, g = 0.0, 0.0
    for part in parts:
        rho, jacobian = part.forward(w)
        f = f + (rho * rho).sum() / 2
        g = g + jacobian(rho).transpose_times(part.model.backend.xp.ones(len(part.x)))
    return f, g


def keep_freed_memory() -> None:
    """Each pass frees a few megabytes, and fetching them from the system again would double its time.

    Once glibc has seen a large block freed, it keeps twice that much. The block is never touched.
    """
    np.empty(2**24, np.uint8)


def chunks(model: Sequential, x: Array, derivatives: int) -> list[slice]:
    width = max(max(shape) for shape in model.shapes.values())
    fitting = model.backend.chunk_activations // (derivatives * model.layout(x).activations)
    most = max(256, fitting if model.backend.asynchronous else CHUNK // (derivatives * width))
    size = math.ceil(len(x) / math.ceil(len(x) / most))
    return [slice(start, start + size) for start in range(0, len(x), size)]
