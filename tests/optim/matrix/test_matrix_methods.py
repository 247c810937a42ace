import numpy as np
import pytest

import minidl as dl
from minidl import optim
from minidl.optim.functions.problems import Function, Residuals
from minidl.optim.matrix import bases, matrices
from minidl.optim.matrix.muon import orthogonalized

rng = np.random.default_rng(0)
G1, G2 = rng.normal(size=(2, 3, 3))


class Slope(Function):
    """A function of one matrix, with the gradient G everywhere."""

    def __init__(self, G):
        super().__init__(lambda w: G.ravel() @ w, lambda w: G.ravel())
        self.unflatten = lambda v: {"weight": v.reshape(G.shape)}


def moves(optimizer, *gradients):
    """How far each of these gradients moves the matrix downhill."""
    for G in gradients:
        optimizer.step(Slope(G), w := np.zeros(G.size))
        yield -w.reshape(G.shape)


def power(A, exponent):
    values, Q = np.linalg.eigh(A)
    return Q * values**exponent @ Q.T


def test_a_layer_is_its_weights_and_its_bias_side_by_side():
    model = dl.Sequential([dl.Conv2d(2, 3, 2), dl.Flatten(), dl.Dense(3, 2)], backend="numpy")
    objective, state = dl.Objective(model, dl.MSE(), np.ones((1, 2, 2, 2)), [[0.0, 0]]), model.state_dict()
    found = matrices.matrices(objective, model.params)
    np.testing.assert_array_equal(found["0.weight"], np.c_[state["0.weight"].reshape(3, 8), state["0.bias"]])
    np.testing.assert_array_equal(matrices.flattened(objective, found, model.params), model.params)


@pytest.mark.parametrize("shape", [(4, 9), (9, 4), (1, 5)])
def test_newton_schulz_keeps_the_singular_vectors_and_takes_the_values_near_one(shape):
    D = 1e-9 * rng.normal(size=shape)
    U, sigma, Vt = np.linalg.svd(D, full_matrices=False)
    sigma /= np.linalg.norm(sigma)
    for _ in range(5):
        sigma = 3.4445 * sigma - 4.775 * sigma**3 + 2.0315 * sigma**5
    np.testing.assert_allclose(orthogonalized(dl.get_backend("numpy"), D), U * sigma @ Vt, atol=1e-12)
    assert ((sigma > 0.65) & (sigma < 1.25)).all()


@pytest.mark.parametrize("method", [optim.Muon, optim.Shampoo, optim.SOAP])
def test_steps_stay_short_and_die_out_as_the_gradient_vanishes_in_float32(method, backend):
    model, optimizer = dl.Sequential([dl.Dense(3, 3)], backend=backend), method(0.01)
    for size in [*np.logspace(0, -45, 46), *np.zeros(250)]:
        model.params[:] = 0
        optimizer.step(dl.Objective(model, dl.MSE(), G1, size * G2), model.params)
        move = abs(model.backend.to_host(model.params)).max()
        assert move < 0.1
    assert move < 1e-6


def test_muon_orthogonalizes_nesterovs_direction():
    _, second = moves(optim.Muon(2, momentum=0.25), G1, G2)
    np.testing.assert_allclose(second, 2 * orthogonalized(dl.get_backend("numpy"), 1.25 * G2 + G1 / 16))


def test_without_averaging_shampoo_is_the_polar_factor():
    U, _, Vt = np.linalg.svd(G1)
    np.testing.assert_allclose(next(moves(optim.Shampoo(1, (0, 0), eps=0), G1)), U @ Vt)


def test_shampoos_second_step_by_hand():
    _, second = moves(optim.Shampoo(2, (0.75, 0.25), eps=0.1, every=1), G1, G2)
    L, R = (G1 @ G1.T + 3 * G2 @ G2.T) / 4, (G1.T @ G1 + 3 * G2.T @ G2) / 4
    L, R = (A + 0.1 * np.linalg.norm(A, 2) * np.eye(3) for A in (L, R))
    np.testing.assert_allclose(second, 2 * power(L, -1 / 4) @ (3 / 16 * G1 + G2 / 4) @ power(R, -1 / 4))


def test_with_old_eigenvectors_shampoos_update_is_cut_short():
    *_, third = moves(optim.Shampoo(1), G1, G1, 1e6 * G2)
    assert np.linalg.norm(third) == pytest.approx(3**0.5)


def test_soap_is_adam_in_the_singular_vectors_of_the_gradients():
    U, V = (np.linalg.qr(G)[0] for G in (G1, G2))
    diagonals, settings = (
        [np.diag(d) for d in ([1.0, 2, 3], [-2.0, 4, 5], [1.0, -1, 6])],
        (2, (0.25, 0.75), 0.5),
    )
    soap = moves(optim.SOAP(*settings), *(U @ D @ V.T for D in diagonals))
    for ours, adams in zip(soap, moves(optim.Adam(*settings), *diagonals), strict=True):
        np.testing.assert_allclose(ours, U @ adams @ V.T, atol=1e-12)


def test_a_side_that_is_too_long_is_scaled_by_its_diagonal(monkeypatch):
    monkeypatch.setattr(bases, "LARGEST_SIDE", 2)
    expected = (G1**2).sum(axis=1)[:, None] ** -0.25 * G1 * (G1**2).sum(axis=0) ** -0.25
    np.testing.assert_allclose(next(moves(optim.Shampoo(1, (0.5, 0), eps=0), G1)), expected / 2)


ONE_POSITION = {
    "dense": ([dl.Dense(3, 4), dl.Tanh(), dl.Residual([dl.Dense(4, 4)]), dl.Dense(4, 1)], (1, 3)),
    "convolution": ([dl.Conv2d(2, 3, 3), dl.Flatten(), dl.Tanh(), dl.Dense(3, 1)], (1, 2, 3, 3)),
    "token": ([dl.Dense(3, 4), dl.SelfAttention(4, 2), dl.Flatten(), dl.Dense(4, 1)], (1, 1, 3)),
}


@pytest.mark.parametrize("kind", ONE_POSITION)
def test_for_one_sample_and_one_output_kfac_solves_each_damped_gauss_newton_block(kind, backend):
    layers, shape = ONE_POSITION[kind]
    model = dl.Sequential(layers, dtype="float64", backend=backend)
    objective, to_host = dl.Objective(model, dl.MSE(), rng.normal(size=shape), [3.0]), model.backend.to_host
    G, before = objective.gauss_newton(model.params), to_host(model.params).copy()
    sizes = [M.size for M in matrices.matrices(objective, model.params).values()]
    layer = np.repeat(np.arange(len(sizes)), sizes)
    blocks = to_host(G.dense()) * (layer[:, None] == layer) + 0.3 * np.eye(len(layer))
    optim.KFAC(2, momentum=0.75, damping=0.3, max_change=1e9).step(objective, model.params)
    expected = np.linalg.solve(blocks, to_host(G.gradient)) / 2
    np.testing.assert_allclose(before - to_host(model.params), expected, atol=1e-10)


def test_the_factors_of_a_convolution_average_to_its_block():
    """With one constant window, the inputs are independent of the sensitivities."""
    model = dl.Sequential([dl.Conv2d(1, 2, 1), dl.Tanh(), dl.Flatten()], dtype="float64", backend="numpy")
    objective = dl.Objective(model, dl.CrossEntropy(), np.full((64, 1, 1, 1), 2.0), np.zeros(64, int))
    Deltas, As = zip(
        *(objective.kronecker_factors(model.params, seed, 9)[0]["0.weight"] for seed in range(60))
    )
    order = np.ix_(*[[0, 2, 1, 3]] * 2)
    block = objective.gauss_newton(model.params).dense()[order]
    np.testing.assert_allclose(np.kron(np.mean(Deltas, axis=0), As[0]), block, rtol=0.06)


def test_kfacs_factors_are_running_means():
    model, kfac = dl.Sequential([dl.Dense(1, 1)], dtype="float64", backend="numpy"), optim.KFAC(every=1)
    for x in (1.0, 6.0):
        kfac.step(dl.Objective(model, dl.MSE(), [[x]], [0.0]), model.params)
    Delta, A = kfac.factors["0.weight"]
    np.testing.assert_allclose(np.kron(Delta, A), [[16, 4], [4, 2]])


def test_kfac_by_hand_on_a_diagonal_with_its_trust_region():
    def problem(slope):  # r = slope · w + 6
        return Residuals(lambda w: slope * w + 6, lambda w: [[slope]])

    kfac, w = optim.KFAC(0.5, momentum=0.25, damping=5, max_change=16, every=1), np.zeros(1)
    kfac.step(problem(2), w)  # m = 9 and G + λ = 9
    np.testing.assert_allclose(w, -0.5)
    kfac.step(problem(7), w := np.zeros(1))  # m = 33.75 and G + λ = 13 + 5, so the step is cut
    assert 18 * (w[0] / 0.5) ** 2 == pytest.approx(16) and w[0] < 0
