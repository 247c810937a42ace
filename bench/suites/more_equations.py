"""Equations on which nothing was tuned. Each has the hidden layers and the number of points of `poisson`."""

from collections.abc import Callable

import numpy as np

from minidl.equations.recording import ResidualFunction
from minidl.interfaces import Array
from minidl.tasks.equations.problems import PDE


def on_the_square(title: str, pde: ResidualFunction, exact: Callable[[Array], Array], sides: int) -> PDE:
    """The solution is given on the left, right and bottom sides, and with 4 sides also at the top."""
    rng = np.random.default_rng(3)
    inside, edge = rng.random((700, 2)), rng.random((4, 200 // sides, 2))
    edge[0, :, 0], edge[1, :, 0], edge[2, :, 1], edge[3, :, 1] = 0, 1, 0, 1

    def boundary(x: Array, u: Array, du: Array, d2u: Array) -> Array:
        return u - exact(x).reshape(u.shape)

    parts = [(inside, pde), (edge[:sides].reshape(-1, 2), boundary)]
    return PDE(title, {"x": (0, 1), "y": (0, 1)}, (2, 20, 20, exact(inside)[0].size), parts, exact)


def heat() -> PDE:
    def exact(x: Array) -> Array:
        return np.sin(np.pi * x[:, 0]) * np.exp(-0.2 * np.pi**2 * x[:, 1])

    def pde(x: Array, u: Array, du: Array, d2u: Array) -> Array:
        return du[:, 0, 1] - 0.2 * d2u[:, 0, 0, 0]

    return on_the_square("heat", pde, exact, sides=3)


def minimal_surface() -> PDE:
    """Scherk's surface. The equation is nonlinear, and has a mixed derivative."""

    def exact(x: Array) -> Array:
        return np.log(np.cos(2 * x[:, 1] - 1) / np.cos(2 * x[:, 0] - 1)) / 2

    def pde(x: Array, u: Array, du: Array, d2u: Array) -> Array:
        (ux, uy), ((uxx, uxy), (_, uyy)) = du[:, 0].T, d2u[:, 0].T
        return (1 + uy**2) * uxx - 2 * ux * uy * uxy + (1 + ux**2) * uyy

    return on_the_square("minimal surface", pde, exact, sides=4)


def navier_stokes() -> PDE:
    """Kovasznay's flow at Re = 40: a system for two velocities and the pressure."""
    rate = 20 - np.sqrt(400 + 4 * np.pi**2)

    def exact(x: Array) -> Array:
        decay, angle = np.exp(rate * x[:, 0]), 2 * np.pi * x[:, 1]
        velocity = 1 - decay * np.cos(angle), rate / (2 * np.pi) * decay * np.sin(angle)
        return np.column_stack([*velocity, (1 - decay**2) / 2])

    def pde(x: Array, u: Array, du: Array, d2u: Array) -> Array:
        transport = (du[:, :2] * u[:, None, :2]).sum(axis=2)
        momentum = transport + du[:, 2] - (d2u[:, :2, 0, 0] + d2u[:, :2, 1, 1]) / 40
        return np.column_stack([momentum, du[:, 0, 0] + du[:, 1, 1]])

    return on_the_square("Navier-Stokes", pde, exact, sides=4)


MORE = {"heat": heat, "minimal surface": minimal_surface, "Navier-Stokes": navier_stokes}
