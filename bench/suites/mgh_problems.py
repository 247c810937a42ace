"""Problems 1–18 of Moré, Garbow and Hillstrom (1981), as residuals r(x). Each objective is f = ‖r‖²."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import cos, exp, pi, sin, sqrt

from minidl.interfaces import Array
from minidl.optim.functions.problems import Residuals

# fmt: off
BARD = np.array([.14, .18, .22, .25, .29, .32, .35, .39, .37, .58, .73, .96, 1.34, 2.10, 4.39])
GAUSSIAN = np.array([9, 44, 175, 540, 1295, 2420, 3521, 3989, 3521, 2420, 1295, 540, 175, 44, 9]) / 1e4
MEYER = np.array([
    34780, 28610, 23650, 19630, 16370, 13720, 11540, 9744, 8261, 7030, 6005, 5147, 4427, 3820, 3307, 2872,
])
KOWALIK_Y = np.array([.1957, .1947, .1735, .1600, .0844, .0627, .0456, .0342, .0323, .0235, .0246])
KOWALIK_U = np.array([4, 2, 1, .5, .25, .167, .125, .1, .0833, .0714, .0625])
OSBORNE = np.array([
    .844, .908, .932, .936, .925, .908, .881, .850, .818, .784, .751, .718, .685, .658, .628, .603, .580,
    .558, .538, .522, .506, .490, .478, .467, .457, .448, .438, .431, .424, .420, .414, .411, .406,
])
# fmt: on


@dataclass(frozen=True)
class SumOfSquares:
    residuals: Callable[..., Any]
    start: tuple[float, ...]
    minimum: float
    """The published f at the minimum that is usually reached from `start`."""

    def r(self, x: Array) -> Array:
        return np.asarray(self.residuals(*x))

    def jacobian(self, x: Array) -> Array:
        """Exact to rounding, by the complex step: ∂r/∂xⱼ = Im r(x + ih eⱼ) / h."""
        return np.stack([self.r(x + 1e-100j * e).imag / 1e-100 for e in np.eye(len(x))], axis=1)

    def value_and_grad(self, x: Array) -> tuple[float, Array]:
        r = self.r(x)
        return float(r @ r), 2 * self.jacobian(x).T @ r

    def hessian(self, x: Array) -> Array:
        """2 (JᵀJ + Σ rᵢ∇²rᵢ). The second term comes from differences of the exact J."""
        J, r = self.jacobian(x), self.r(x)
        S = Residuals(lambda x: r @ self.jacobian(x)).derivative(x)
        return 2 * J.T @ J + S + S.T


def i(m: int) -> Array:
    return np.arange(1.0, m + 1)


def helical_valley(a: Any, b: Any, c: Any) -> Any:
    theta = np.arctan(b / a) / (2 * pi) + (0.5 if a.real < 0 else 0)
    return 10 * (c - 10 * theta), 10 * (sqrt(a**2 + b**2) - 1), c


def bard(a: Any, b: Any, c: Any) -> Any:
    u, v = i(15), 16 - i(15)
    return BARD - (a + u / (v * b + np.minimum(u, v) * c))


def gulf(a: Any, b: Any, c: Any) -> Any:
    t = i(99) / 100
    gap = 25 + (-50 * np.log(t)) ** (2 / 3) - b
    return exp(-((gap * np.sign(gap.real)) ** c) / a) - t


def box(a: Any, b: Any, c: Any) -> Any:
    t = i(10) / 10
    return exp(-t * a) - exp(-t * b) - c * (exp(-t) - exp(-10 * t))


def powell_singular(a: Any, b: Any, c: Any, d: Any) -> Any:
    return a + 10 * b, sqrt(5) * (c - d), (b - 2 * c) ** 2, sqrt(10) * (a - d) ** 2


def wood(a: Any, b: Any, c: Any, d: Any) -> Any:
    return 10 * (b - a**2), 1 - a, sqrt(90) * (d - c**2), 1 - c, sqrt(10) * (b + d - 2), (b - d) / sqrt(10)


def kowalik_osborne(a: Any, b: Any, c: Any, d: Any) -> Any:
    u = KOWALIK_U
    return KOWALIK_Y - a * (u**2 + u * b) / (u**2 + u * c + d)


def brown_dennis(a: Any, b: Any, c: Any, d: Any) -> Any:
    t = i(20) / 5
    return (a + t * b - exp(t)) ** 2 + (c + d * sin(t) - cos(t)) ** 2


def osborne_1(a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
    t = 10 * (i(33) - 1)
    return OSBORNE - (a + b * exp(-t * d) + c * exp(-t * e))


def biggs_exp6(a: Any, b: Any, c: Any, d: Any, e: Any, f: Any) -> Any:
    t = i(13) / 10
    y = exp(-t) - 5 * exp(-10 * t) + 3 * exp(-4 * t)
    return c * exp(-t * a) - d * exp(-t * b) + f * exp(-t * e) - y


PROBLEMS = {
    "Rosenbrock": SumOfSquares(lambda a, b: (10 * (b - a**2), 1 - a), (-1.2, 1), 0),
    "Freudenstein and Roth": SumOfSquares(
        lambda a, b: (a - 13 + ((5 - b) * b - 2) * b, a - 29 + ((b + 1) * b - 14) * b), (0.5, -2), 48.9842
    ),
    "Powell badly scaled": SumOfSquares(
        lambda a, b: (1e4 * a * b - 1, exp(-a) + exp(-b) - 1.0001), (0, 1), 0
    ),
    "Brown badly scaled": SumOfSquares(lambda a, b: (a - 1e6, b - 2e-6, a * b - 2), (1, 1), 0),
    "Beale": SumOfSquares(lambda a, b: np.array([1.5, 2.25, 2.625]) - a * (1 - b ** i(3)), (1, 1), 0),
    "Jennrich and Sampson": SumOfSquares(
        lambda a, b: 2 + 2 * i(10) - exp(i(10) * a) - exp(i(10) * b), (0.3, 0.4), 124.362
    ),
    "Helical valley": SumOfSquares(helical_valley, (-1, 0, 0), 0),
    "Bard": SumOfSquares(bard, (1, 1, 1), 8.21487e-3),
    "Gaussian": SumOfSquares(
        lambda a, b, c: a * exp(-b * ((8 - i(15)) / 2 - c) ** 2 / 2) - GAUSSIAN, (0.4, 1, 0), 1.12793e-8
    ),
    "Meyer": SumOfSquares(
        lambda a, b, c: a * exp(b / (45 + 5 * i(16) + c)) - MEYER, (0.02, 4000, 250), 87.9458
    ),
    "Gulf": SumOfSquares(gulf, (5, 2.5, 0.15), 0),
    "Box 3-D": SumOfSquares(box, (0, 10, 20), 0),
    "Powell singular": SumOfSquares(powell_singular, (3, -1, 0, 1), 0),
    "Wood": SumOfSquares(wood, (-3, -1, -3, -1), 0),
    "Kowalik and Osborne": SumOfSquares(kowalik_osborne, (0.25, 0.39, 0.415, 0.39), 3.07505e-4),
    "Brown and Dennis": SumOfSquares(brown_dennis, (25, 5, -5, -1), 85822.2),
    "Osborne 1": SumOfSquares(osborne_1, (0.5, 1.5, -1, 0.01, 0.02), 5.46489e-5),
    "Biggs EXP6": SumOfSquares(biggs_exp6, (1, 2, 1, 1, 1, 1), 5.65565e-3),
}
