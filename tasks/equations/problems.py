"""The built-in equations: their points, networks and exact solutions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from minidl import Layer, Sequential, Tanh
from minidl.equations.recording import ResidualFunction
from minidl.interfaces import Array
from minidl.tasks.networks import perceptron


@dataclass(frozen=True)
class PDE:
    title: str
    axes: dict[str, tuple[float, float]]
    """The name and the range of each input."""
    widths: tuple[int, ...]
    parts: list[tuple[Array, ResidualFunction]]
    exact: Callable[[Array], Array]
    seconds: float = 3.0
    """The default budget."""

    def layers(self) -> list[Layer]:
        return perceptron(self.widths, Tanh())

    def describe(self) -> str:
        inside, *conditions = (len(x) for x, _ in self.parts)
        return f"{self.title}, at {inside:,} points inside and {sum(conditions):,} on the boundary"

    @cached_property
    def scored(self) -> list[tuple[Array, Array]]:
        """Points with the exact solution at each: one set for the test, and another for validation."""
        low, high = np.transpose(list(self.axes.values()))
        sets = np.random.default_rng(2).uniform(low, high, (2, 10_000, len(self.axes)))
        return [(x, self.exact(x)) for x in sets]

    def error(self, model: Sequential, validation: bool = False) -> float:
        """The relative L2 error ‖u − exact‖ / ‖exact‖."""
        x, exact = self.scored[validation]
        u = model.backend.to_host(model(x)).reshape(exact.shape)
        return float(np.linalg.norm(u - exact) / np.linalg.norm(exact))


@cache
def poisson() -> PDE:
    def exact(x: Array) -> Array:
        return np.sin(np.pi * x[:, 0]) * np.sin(np.pi * x[:, 1])

    def pde(x: Array, u: Array, du: Array, d2u: Array) -> Array:
        return d2u[:, 0, 0, 0] + d2u[:, 0, 1, 1] + 2 * np.pi**2 * exact(x)

    def boundary(x: Array, u: Array, du: Array, d2u: Array) -> Array:
        return 1.6 * u[:, 0]

    rng = np.random.default_rng(1)
    inside, edge = rng.random((700, 2)), rng.random((4, 50, 2))
    edge[0, :, 0], edge[1, :, 0], edge[2, :, 1], edge[3, :, 1] = 0, 1, 0, 1
    return PDE(
        "−Δu = 2π² sin(πx) sin(πy) on the unit square",
        {"x": (0, 1), "y": (0, 1)},
        (2, 20, 20, 1),
        [(inside, pde), (edge.reshape(-1, 2), boundary)],
        exact,
    )


@cache
def burgers() -> PDE:
    nu = 0.01 / np.pi

    def exact(points: Array) -> Array:
        """The Cole-Hopf transform makes u a weighted mean of its initial values (Basdevant et al., 1986)."""
        nodes, weights = np.polynomial.hermite.hermgauss(100)
        start = points[:, :1] - 2 * np.sqrt(nu * points[:, 1:]) * nodes
        weights = weights * np.exp(-np.cos(np.pi * start) / (2 * np.pi * nu))
        return np.average(-np.sin(np.pi * start), axis=1, weights=weights)

    def pde(x: Array, u: Array, du: Array, d2u: Array) -> Array:
        return du[:, 0, 1] + u[:, 0] * du[:, 0, 0] - nu * d2u[:, 0, 0, 0]

    def boundary(x: Array, u: Array, du: Array, d2u: Array) -> Array:
        """u = −sin(πx) holds at t = 0, and on both walls, where it is 0."""
        return 1.44 * (u[:, 0] + np.sin(np.pi * x[:, 0]))

    rng = np.random.default_rng(1)
    x = np.append(rng.uniform(-1, 1, 2000), rng.normal(0, 0.04, 1000))  # a third are near the shock
    inside = np.column_stack([x, rng.random(3000)])
    start = np.column_stack([np.linspace(-1, 1, 150), np.zeros(150)])
    walls = np.column_stack([np.repeat([-1, 1], 50), rng.random(100)])
    return PDE(
        "∂u/∂t + u ∂u/∂x = (0.01/π) ∂²u/∂x² from u = −sin(πx)",
        {"x": (-1, 1), "t": (0, 1)},
        (2, 16, 16, 16, 16, 1),
        [(inside, pde), (np.vstack([start, walls]), boundary)],
        exact,
        seconds=12.0,
    )


PROBLEMS = {"poisson": poisson, "burgers": burgers}
