"""Correct gradients that are hard to check: badly scaled, noisy, kinked or near the edge of their domain."""

import numpy as np


def _power(rng, low, high, size=None):
    return 10.0 ** rng.uniform(low, high, size)


def uneven_quadratic(rng, n):
    a = _power(rng, -8, 8, n)
    return lambda x: (a * x**2).sum(), lambda x: 2 * a * x, rng.normal(size=n)


def uneven_units(rng, n):
    unit = _power(rng, -8, 8, n)
    return lambda x: np.sin(x / unit).sum(), lambda x: np.cos(x / unit) / unit, unit * rng.normal(size=n)


def fast_wave(rng, n):
    k = _power(rng, 0, 7)
    return lambda x: np.sin(k * x).sum(), lambda x: k * np.cos(k * x), rng.normal(size=n)


def far_from_origin(rng, n):
    return lambda x: np.cos(x).sum(), lambda x: -np.sin(x), _power(rng, 0, 7) + rng.normal(size=n)


def near_origin(rng, n):
    return lambda x: np.exp(x).sum(), np.exp, _power(rng, -15, 0) * rng.normal(size=n)


def large_offset(rng, n):
    c = _power(rng, 0, 9)
    return lambda x: c + (x**3).sum(), lambda x: 3 * x**2, rng.normal(size=n)


def hidden_cancellation(rng, n):
    c = _power(rng, 0, 8)
    return lambda x: (c + np.sin(x).sum()) - c + x @ x, lambda x: np.cos(x) + 2 * x, rng.normal(size=n)


def through_float32(rng, n):
    def fun(x):
        return np.tanh(x.astype(np.float32)).sum()

    return fun, lambda x: 1 - np.tanh(x.astype(np.float32)) ** 2, rng.normal(size=n)


def partly_float32(rng, n):
    def fun(x):
        return np.sin(x.astype(np.float32)).sum() + 0.05 * x @ x

    return fun, lambda x: np.cos(x) + 0.1 * x, rng.normal(size=n)


def logarithm(rng, n):
    return lambda x: np.log(x).sum(), lambda x: 1 / x, _power(rng, -12, 3, n)


def edge_of_domain(rng, n):
    return lambda x: (x**1.5).sum(), lambda x: 1.5 * x**0.5, np.maximum(rng.normal(size=n), 0)


def saturated(rng, n):
    x = _power(rng, 0, 1.7) * rng.normal(size=n)
    return lambda x: np.log(1 + np.exp(x)).sum(), lambda x: 1 / (1 + np.exp(-x)), x


def steep_step(rng, n):
    k = _power(rng, 0, 6)
    return (
        lambda x: np.tanh(k * (x - 1)).sum(),
        lambda x: k / np.cosh(k * (x - 1)) ** 2,
        1 + rng.normal(size=n) / k,
    )


def solved_least_squares(rng, n):
    a, x = rng.normal(size=(n + 3, n)), rng.normal(size=n)
    b = a @ x + _power(rng, -16, 0) * rng.normal(size=n + 3)
    return lambda x: ((a @ x - b) ** 2).sum(), lambda x: 2 * a.T @ (a @ x - b), x


def at_kinks(rng, n):
    c = rng.normal(size=n)
    return lambda x: c @ np.maximum(x, 0), lambda x: c * (x > 0), rng.integers(-1, 2, n).astype(float)


def beside_kinks(rng, n):
    x = 1 + _power(rng, -15, 0, n) * rng.normal(size=n)
    return lambda x: np.abs(x - 1).sum(), lambda x: np.sign(x - 1), x


def tied_median(rng, n):
    def grad(x):
        return np.eye(n)[np.argsort(x)[n // 2]]

    return lambda x: np.sort(x)[n // 2], grad, rng.integers(2, size=n).astype(float)


def squared_hinge(rng, n):
    x = rng.integers(-1, 2, n).astype(float)
    return lambda x: (np.maximum(x, 0) ** 2).sum(), lambda x: 2 * np.maximum(x, 0), x


FAMILIES = [
    uneven_quadratic,
    uneven_units,
    fast_wave,
    far_from_origin,
    near_origin,
    large_offset,
    hidden_cancellation,
    through_float32,
    partly_float32,
    logarithm,
    edge_of_domain,
    saturated,
    steep_step,
    solved_least_squares,
    at_kinks,
    beside_kinks,
    tied_median,
    squared_hinge,
]
