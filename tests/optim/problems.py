"""Small problems with known answers."""

import numpy as np

from minidl.optim.functions.problems import Function, Residuals

START = np.array([-1.2, 1.0])


def valley(x):
    """Rosenbrock's function as residuals."""
    return np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]])


def valley_jacobian(x):
    return np.array([[-20 * x[0], 10], [-1, 0]])


def rosenbrock(x):
    return valley(x) @ valley(x)


def rosenbrock_gradient(x):
    return 2 * valley_jacobian(x).T @ valley(x)


def positive_definite(n, seed=0):
    Q = np.linalg.qr(np.random.default_rng(seed).normal(size=(n, n)))[0]
    return Q * np.geomspace(1, 30, n) @ Q.T


def quadratic(A):
    """½ xᵀAx."""
    return Function(lambda x: x @ A @ x / 2, lambda x: A @ x)


def linear_fit(J, r):
    """Residuals that are r at 0, with the Jacobian J."""
    J = np.array(J, float)
    return Residuals(lambda x: r + J @ x, lambda x: J)


def path(optimizer, problem, x0, steps):
    x, points = np.array(x0, float), []
    for _ in range(steps):
        optimizer.step(problem, x)
        points.append(x.copy())
    return np.array(points)
