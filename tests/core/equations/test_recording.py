"""Each way to write a residual either gets its right Jacobian or is refused."""

import math

import numpy as np
import pytest
import scipy.special

import minidl as dl
from minidl import optim
from minidl.equations.formula import UNARY
from tests.core.equations.systems import assert_close, differences, residuals

X = np.random.default_rng(0).uniform(0.1, 1, (12, 2))
DATA = np.random.default_rng(1).normal(size=12)


def equations(function, backend="numpy"):
    model = dl.Sequential([dl.Dense(2, 2), dl.Tanh()], dtype="float64", backend=backend)
    return dl.Equations(model, [(X, function)])


def in_place(x, u, du, d2u):
    first = u[:, 0]
    x *= 2
    u *= x
    u[x[:, 0] > 1, 1] += du[x[:, 0] > 1, 0, 1]
    return first * u[:, 1]


def filled(x, u, du, d2u):
    r = np.zeros_like(u)
    r[:, 1] = du[:, 0, 0] ** 2
    return r


def fills_floats(x, u, du, d2u):
    r = np.zeros((len(x), 2))
    r[:, 1] = du[:, 0, 0]
    return r + u


RIGHT = {
    **{name: lambda x, u, du, d2u, name=name: getattr(np, name)(u / 4 + 0.5) for name in UNARY},
    "arccosh": lambda x, u, du, d2u: np.arccosh(u + 3),  # its domain begins at 1
    "root of 0": lambda x, u, du, d2u: np.sqrt((x > 0.5) * (u + 2)) + ((x > 0.5) * (u + 2)) ** 0.75,
    "root of a maximum": lambda x, u, du, d2u: u + np.sqrt((u - 2 + abs(u - 2)) / 2),
    "power of 0": lambda x, u, du, d2u: ((x > 0.5) * x) ** (u + 2),
    "arcs at 1": lambda x, u, du, d2u: (
        np.arcsin(a := 1 - (x > 0.5) * (u + 2) / 4) - np.arccos(a) + np.arccosh(2 - a)
    ),
    "abs": lambda x, u, du, d2u: abs(u - 0.2) * u,
    "powers": lambda x, u, du, d2u: u**3 + (u + 2) ** -2 + (u + 1) ** 1.5 + 2**u + (u + 2) ** u + u**0,
    "operators": lambda x, u, du, d2u: 1 - np.square(-u) / (3 + u) + np.float32(2) * u + np.reciprocal(u + 2),
    "trace": lambda x, u, du, d2u: np.trace(d2u, axis1=2, axis2=3),
    "einsum": lambda x, u, du, d2u: np.einsum("nj,nij->ni", u, du),
    "matmul": lambda x, u, du, d2u: (du @ du)[:, 0] @ np.array([1.0, 2.0]),
    "norm": lambda x, u, du, d2u: np.linalg.norm(du, axis=2).mean(axis=1),
    "joined": lambda x, u, du, d2u: np.c_[u, np.array([du[:, 0, 1], DATA]).T],
    "data": lambda x, u, du, d2u: DATA * u[:, 0] - DATA.mean() + np.maximum(x[:, 0], 0.5),
    "where in x": lambda x, u, du, d2u: np.where(x[:, 0] > 0.5, d2u[:, 0, 0, 1], (x[:, 1] > 0.5) * u[:, 1]),
    "some constant": lambda x, u, du, d2u: np.where(x > 0.5, u, 1),
    "there and back": lambda x, u, du, d2u: (u[::-1] * x)[::-1] * u,
    "loop": lambda x, u, du, d2u: np.array([math.sin(p[0]) * np.exp(v[0]) for p, v in zip(x, u)]),
    "in place": in_place,
    "filled": filled,
}


@pytest.mark.parametrize("name", RIGHT)
def test_the_derivatives_are_right(name):
    problem = equations(RIGHT[name])
    w, v = problem.model.params, np.linspace(-1, 1, 6)
    rho = residuals(problem.model, [(X.copy(), lambda x, *u: RIGHT[name](x.copy(), *u))], w)
    J = differences(
        lambda w: residuals(problem.model, [(X, lambda x, *u: RIGHT[name](x.copy(), *u))], w), w, 1e-4
    )
    assert problem.value(w) == pytest.approx(rho @ rho / 2, rel=1e-13)
    assert_close(problem.gauss_newton(w).dense(), J.T @ J, 1e-9)
    along_v = differences(lambda t: problem.value_and_grad(w + t * v)[1], np.zeros(1), 1e-4)
    assert_close(problem.hvp(w, v), along_v[:, 0], 1e-9)


@pytest.mark.parametrize("name", ["root of 0", "power of 0", "arcs at 1", "arcsinh", "arctanh"])
def test_the_device_has_the_same_slopes(name, cupy):
    host, device = (equations(RIGHT[name], backend) for backend in ("numpy", "cupy"))
    g = device.backend.to_host(device.value_and_grad(device.model.params)[1])
    assert_close(g, host.value_and_grad(host.model.params)[1], 1e-12)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, u, du, d2u: np.maximum(u, 0), "compares u"),
        (lambda x, u, du, d2u: np.clip(u, -5, 5), "compares u"),
        (lambda x, u, du, d2u: np.sign(u) * u, "compares u"),
        (lambda x, u, du, d2u: np.where(u > 100, 0, u), "compares u"),
        (lambda x, u, du, d2u: u * (u != 0), "compares u"),
        (lambda x, u, du, d2u: u if u.any() else -u, "compares u"),
        (lambda x, u, du, d2u: u.astype(float) * u, "plain numbers"),
        (lambda x, u, du, d2u: u * float(u[0, 0]), "plain numbers"),
        (fills_floats, "plain numbers"),
        (lambda x, u, du, d2u: u - u.mean(axis=0), "mixes different points"),
        (lambda x, u, du, d2u: u - u[0], "mixes different points"),
        (lambda x, u, du, d2u: np.roll(u, 1, axis=0), "mixes different points"),
        (lambda x, u, du, d2u: u[:, :1] - DATA, r"mix the shapes \(N,\) and \(N, 1\)"),
        (lambda x, u, du, d2u: u * 1j, "real numbers"),
        (lambda x, u, du, d2u: scipy.special.erf(u), "cannot be differentiated"),
        (lambda x, u, du, d2u: np.floor(u) + u, "plain numbers"),
        (lambda x, u, du, d2u: np.linalg.det(du), "cannot be differentiated"),
        (lambda x, u, du, d2u: u + 1e-6 * np.random.default_rng().normal(size=u.shape), "must not be random"),
        (lambda x, u, du, d2u: u + np.log(x - 0.5), "not finite at x"),
        (lambda x, u, du, d2u: x, "does not depend on"),
        (lambda x, u, du, d2u: u.sum(), "must return an array of shape"),
        (lambda x, u, du, d2u: du, "must return an array of shape"),
        (lambda x, u, du, d2u: (u[:, 0], u[:, 1]), "not a tuple"),
    ],
)
def test_what_cannot_be_differentiated_is_refused(function, message):
    with pytest.raises(ValueError, match=rf"^part 0 \(.*{message}") as caught:
        equations(function)
    assert "\n" not in str(caught.value)


def test_as_many_residuals_as_points_are_no_mistake_if_they_differ():
    model = equations(filled).model
    assert dl.Equations(model, [(X[:2], lambda x, u, du, d2u: u - DATA[:2])]).parts[0].R == 2


def test_an_ordinary_mistake_keeps_its_own_error():
    with pytest.raises(IndexError):
        equations(lambda x, u, du, d2u: u[:, 5])


def test_a_coefficient_that_changes_later_is_noticed():
    rate = [1.0]
    problem = equations(lambda x, u, du, d2u: du[:, 0] - rate[0] * u)
    rate[0] = 2.0
    with pytest.raises(ValueError, match="needs a new Equations"):
        dl.descend(problem, optim.Adam(), steps=1)


@pytest.mark.parametrize(
    ("function", "carried"),
    [
        (lambda x, u, du, d2u: (np.sin(d2u), u)[1], [()]),
        (lambda x, u, du, d2u: du[:, 1, 1] + d2u[:, 0, 0, 0], [(), (0,), (1,), (0, 0)]),
        (lambda x, u, du, d2u: d2u[:, 0, 1, 0], [(), (0,), (1,), (0, 1)]),
        (lambda x, u, du, d2u: 1e-300 * d2u[:, 0, 1, 1] ** 8, [(), (1,), (1, 1)]),
    ],
)
def test_only_the_derivatives_in_use_are_carried(function, carried):
    assert [part.carrier.orders for part in equations(function).parts] == [carried]
