import numpy as np
import pytest

import minidl as dl
from minidl import optim
from minidl.optim.functions.problems import Function
from tests.optim.problems import path, positive_definite, quadratic

RULES = [
    ("SGD", {"lr": 0.02}),
    ("SGD", {"lr": 0.02, "momentum": 0.9}),
    ("SGD", {"lr": 0.02, "momentum": 0.9, "nesterov": True}),
    *((name, {}) for name in ("Adagrad", "Adadelta", "RMSprop", "Adam", "AdamW")),
    ("Adagrad", {"lr": 0.3, "eps": 0.1}),
    ("Adadelta", {"lr": 2.0, "rho": 0.5, "eps": 1e-3}),
    ("RMSprop", {"lr": 0.003, "alpha": 0.7, "eps": 0.1}),
    ("Adam", {"lr": 0.03, "betas": (0.5, 0.8), "eps": 0.1}),
    ("AdamW", {"lr": 0.03, "weight_decay": 0.5}),
]


@pytest.mark.parametrize(("name", "settings"), RULES)
def test_matches_pytorch_for_100_steps(name, settings, backend, torch):
    """The network is large enough for the numba backend to fuse the update."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(100, 16, 70)), rng.normal(size=(100, 16, 3))
    model = dl.Sequential([dl.Dense(70, 60), dl.Tanh(), dl.Dense(60, 3)], dtype="float64", backend=backend)
    net = torch.nn.Sequential(torch.nn.Linear(70, 60), torch.nn.Tanh(), torch.nn.Linear(60, 3)).double()
    net.load_state_dict({key: torch.tensor(a) for key, a in model.state_dict().items()})
    ours, theirs = getattr(optim, name)(**settings), getattr(torch.optim, name)(net.parameters(), **settings)
    for batch in zip(x, y):
        ours.step(dl.Objective(model, dl.MSE(), *batch), model.params)
        theirs.zero_grad()
        torch.nn.functional.mse_loss(net(torch.tensor(batch[0])), torch.tensor(batch[1])).backward()
        theirs.step()
    for key, a in model.state_dict().items():
        np.testing.assert_allclose(a, net.state_dict()[key], rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    ("optimizer", "moves"),
    [
        (optim.SGD(2), [6, 8]),
        (optim.SGD(2, momentum=0.25), [6, 9.5]),
        (optim.SGD(2, momentum=0.25, nesterov=True), [7.5, 10.375]),
        (optim.Adagrad(2, eps=1), [2 * 3 / (3 + 1), 2 * 4 / (5 + 1)]),
        # v = 6.75, then 13.6875
        (optim.RMSprop(2, alpha=0.25, eps=1), [2 * 3 / (6.75**0.5 + 1), 2 * 4 / (13.6875**0.5 + 1)]),
        # The same v. The first p is −3√2.25 / √9 = −1.5, which makes u = 1.6875.
        (optim.Adadelta(2, rho=0.25, eps=2.25), [3, 2 * 4 * (3.9375 / 15.9375) ** 0.5]),
        # The second step has the means m = (0.25 · 3 + 4) / 1.25 and v = (0.75 · 9 + 16) / 1.75.
        (optim.Adam(2, (0.25, 0.75), eps=1), [1.5, 2 * 3.8 / (13**0.5 + 1)]),
        # The weight is 10 and then 6.5, and a fifth of it decays.
        (optim.AdamW(2, (0.25, 0.75), eps=1, weight_decay=0.1), [2 + 1.5, 1.3 + 2 * 3.8 / (13**0.5 + 1)]),
    ],
)
def test_two_steps_by_hand(optimizer, moves):
    """The gradients are 3 and then 4."""
    w, points = np.array([10.0]), [10.0]
    for g in (3.0, 4.0):
        optimizer.step(Function(lambda x, g=g: g * x[0], lambda x, g=g: [g]), w)
        points.append(w[0])
    np.testing.assert_allclose(-np.diff(points), moves)


def test_gradient_descent_multiplies_by_i_minus_alpha_a():
    A, x0 = positive_definite(4), np.ones(4)
    expected = np.linalg.matrix_power(np.eye(4) - 0.05 * A, 20) @ x0
    np.testing.assert_allclose(path(optim.SGD(0.05), quadratic(A), x0, 20)[-1], expected)


def test_nesterov_takes_its_gradient_at_the_look_ahead_point():
    A, alpha, mu = positive_definite(3), 0.02, 0.9
    x, velocity, ahead = np.ones(3), np.zeros(3), []
    for _ in range(10):
        velocity = mu * velocity - alpha * A @ (x + mu * velocity)
        x = x + velocity
        ahead.append(x + mu * velocity)
    np.testing.assert_allclose(path(optim.SGD(alpha, mu, nesterov=True), quadratic(A), np.ones(3), 10), ahead)


def test_on_a_constant_slope_adam_moves_by_alpha_and_adagrad_by_alpha_over_root_t():
    slope = Function(lambda x: 1000 * x[0], lambda x: [1000])
    t = np.arange(1, 6)
    np.testing.assert_allclose(path(optim.Adam(0.1), slope, [0], 5)[:, 0], -0.1 * t)
    np.testing.assert_allclose(path(optim.Adagrad(0.1), slope, [0], 5)[:, 0], -0.1 * np.cumsum(t**-0.5))


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("adam", {"lr": -1}, "lr must be"),
        ("adam", {"lr": float("nan")}, "lr must be"),
        ("adam", {"betas": (0.9, 1.0)}, "betas"),
        ("adam", {"momentum": 0.9}, "unknown adam setting"),
        ("sgd", {"nesterov": True}, "needs a momentum"),
        ("lbfgs", {"memory": 0}, "memory"),
        ("cg", {"beta": "xy"}, "unknown beta"),
        ("bfgs", {"line_search": "golden"}, "unknown line search"),
        ("lm", {"rule": "mine"}, "unknown rule"),
        ("stochastic-lm", {"momentum": 1}, "momentum"),
        ("adm", {}, "unknown optimizer"),
    ],
)
def test_a_bad_setting_is_named(name, settings, cause):
    with pytest.raises(ValueError, match=cause):
        optim.make(name, **settings)


def test_schedule_free_is_a_weighted_mean_of_steps_taken_from_between():
    A, z = positive_definite(3), np.ones(3)
    w, v, zs, rates, expected = z, 0, [], [0.1, 0.2, 0.3, 0.3, 0.3], []
    for t, alpha in enumerate(rates, 1):
        y = 0.75 * w + 0.25 * z
        v = 0.25 * v + 0.75 * (A @ y) ** 2
        z = z - alpha * (A @ y / (np.sqrt(v / (1 - 0.25**t)) + 0.5) + 0.2 * y)
        zs.append(z)
        expected.append(w := np.average(zs, axis=0, weights=np.square(rates[:t])))
    optimizer = optim.ScheduleFree(0.3, (0.75, 0.25), eps=0.5, weight_decay=0.2, warmup=3)
    np.testing.assert_allclose(path(optimizer, quadratic(A), np.ones(3), 5), expected)
