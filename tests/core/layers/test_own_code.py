"""A user's own layers and losses give the right result, or are refused."""

import numpy as np
import pytest

import minidl as dl
from minidl import optim

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(6, 4)), RNG.normal(size=(6, 4))


def derivatives(layers, loss=None, backend="numba"):
    """Everything that an optimizer can ask for, as one vector."""
    x, y = X.copy(), Y.copy()
    model = dl.Sequential(layers, dtype="float64", backend=backend)
    objective, w = dl.Objective(model, loss or dl.MSE(), x, y), model.params
    steps = [objective.gauss_newton(w, solver=solver).solve(0.1) for solver in ("sample", "parameter", "cg")]
    one_row = objective.gauss_newton(w, one_row=True).solve(0.1)
    results = [*objective.value_and_grad(w), objective.per_sample_grads(w), *steps, one_row]
    results.append(objective.hvp(w, w))
    assert (x == X).all() and (y == Y).all()
    return np.concatenate([model.backend.to_host(a).ravel() for a in results])


class InPlace(dl.Layer):
    def forward(self, xp, w, x):
        return xp.tanh(x, out=x), x

    def backward(self, xp, w, y, dy):
        dy *= 1 - y**2
        return dy, {}


class CacheInSelf(dl.Layer):
    def forward(self, xp, w, x):
        self.y = xp.tanh(x)
        return self.y, None

    def backward(self, xp, w, cache, dy):
        return dy * (1 - self.y**2), {}


class OverwritesItsCache(dl.Layer):
    def forward(self, xp, w, x):
        return xp.tanh(x), 1 - xp.tanh(x) ** 2

    def backward(self, xp, w, slope, dy):
        slope *= dy
        return slope, {}


class ReusesItsBuffers(dl.Layer):
    def __init__(self):
        self.buffers = {}

    def forward(self, xp, w, x):
        y, _ = self.buffers.setdefault((x.shape, x.dtype), (xp.empty_like(x), xp.empty_like(x)))
        return xp.tanh(x, out=y), None

    def backward(self, xp, w, cache, dy):
        y, dx = self.buffers[dy.shape, dy.dtype]
        return xp.multiply(dy, 1 - y**2, out=dx), {}


@pytest.mark.parametrize("kind", [InPlace, CacheInSelf, OverwritesItsCache, ReusesItsBuffers])
def test_a_layers_habits_change_no_result(kind, backend):
    def network(tanh):
        return [tanh, dl.Dense(4, 4), tanh, tanh, dl.Dense(4, 4), tanh]

    np.testing.assert_allclose(
        derivatives(network(kind()), backend=backend), derivatives(network(dl.Tanh())), atol=1e-7
    )


def layer_of(function, declared=None):
    class Own(dl.Layer):
        def init(self, rng):
            return {"a": np.ones(1)}

        def output_shape(self, shape):
            return declared or shape

        def forward(self, xp, w, x):
            return function(self, w, x), None

    return Own()


def running_mean(self, w, x):
    self.mean = 0.9 * getattr(self, "mean", 0) + 0.1
    return x - self.mean


def first_batch_sets_the_scale(self, w, x):
    return x / vars(self).setdefault("scale", x.std())


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda self, w, x: x * (RNG.random(x.shape) > 0.01), "random"),
        (lambda self, w, x: np.where(x < 0, x * RNG.random(x.shape), x), "random"),
        (lambda self, w, x: np.where(x > 50, x * RNG.random(x.shape), x), "random"),
        (lambda self, w, x: x * (RNG.random() > 0.3), "random"),
        (lambda self, w, x: x + 1e-6 * RNG.random(x.shape), "random"),
        (running_mean, "memory"),
        (first_batch_sets_the_scale, "mixes samples"),
        (lambda self, w, x: (x - x.mean(axis=0)) / x.std(axis=0), "mixes samples"),
        (lambda self, w, x: x * (np.random.default_rng(0).random(x.shape) > 0.5), "mixes samples"),
        (lambda self, w, x: x / max(1, abs(x).max() / 10), "mixes samples"),
        (lambda self, w, x: x * np.multiply(w["a"], 0.5, out=w["a"]), "changes its weights"),
        (lambda self, w, x: x[:, :2], r"output_shape gives \(4,\), but its forward gives \(2,\)"),
    ],
)
def test_a_layer_that_cannot_be_trained_is_refused(function, cause):
    with pytest.raises(ValueError, match=rf"layer 1 \(Own\).*{cause}"):
        dl.Sequential([dl.Dense(4, 4), layer_of(function)])(X)


def test_a_layer_may_have_a_domain():
    def log(self, w, x):
        assert (x > 0).all()
        return np.log(x)

    np.testing.assert_allclose(dl.Sequential([layer_of(log)])(abs(X)), np.log(abs(X)), atol=1e-6)


class Frozen:
    def weight_grads(self, xp, w, cache, dy):
        return {name: xp.zeros_like(a) for name, a in w.items()}


class FrozenDense(dl.Dense):
    weight_grads = Frozen.weight_grads


class FrozenByMixin(Frozen, dl.Dense):
    pass


class FrozenAndWatched(FrozenDense):
    def forward(self, xp, w, x):
        return super().forward(xp, w, x)


@pytest.mark.parametrize("kind", [FrozenDense, FrozenByMixin, FrozenAndWatched])
@pytest.mark.parametrize("position", [0, 1])
def test_a_frozen_layer_stays_frozen_at_every_position(kind, position):
    layers = [dl.Dense(4, 4), dl.Dense(4, 4)]
    layers[position] = kind(4, 4)
    by_layer = derivatives(layers)[1:].reshape(-1, 2, 20)
    assert not by_layer[:, position].any() and by_layer[:, 1 - position].any(axis=1).all()


def test_an_own_input_grad_holds_for_gradients_and_jacobians():
    class StopsTheGradient(dl.Dense):
        def input_grad(self, xp, w, x, dy):
            return 0 * x

    assert not derivatives([dl.Dense(4, 4), StopsTheGradient(4, 4)])[1:].reshape(-1, 2, 20)[:, 0].any()


class Twice:
    def forward(self, xp, w, x):
        return 2 * super().forward(xp, w, x)[0], x

    def backward(self, xp, w, x, dy):
        return super().backward(xp, w, x, 2 * dy)


def test_a_mixin_that_rewrites_a_layer_gets_its_own_derivatives():
    expected = derivatives([dl.Dense(4, 4), dl.Dense(4, 4), dl.Rescale(2)])
    mixed = type("Mixed", (Twice, dl.Dense), {})
    np.testing.assert_allclose(derivatives([dl.Dense(4, 4), mixed(4, 4)]), expected, atol=1e-7)


def test_a_subclass_may_order_its_weights_in_another_way():
    class BiasFirst(dl.Dense):
        def init(self, rng):
            return dict(reversed(super().init(rng).items()))

    model = dl.Sequential([BiasFirst(4, 4)], dtype="float64")
    np.testing.assert_allclose(np.tensordot(Y, model.jacobian(X)), model.vjp(X, Y))


class InPlaceMSE(dl.Loss):
    def losses(self, xp, z, y):
        z -= y
        return (z**2).mean(axis=1)

    def gradients(self, xp, z, y):
        y -= z
        return -y / 2

    def residuals(self, xp, z, y):
        return dl.MSE().residuals(xp, z, y)


def test_a_loss_may_change_its_arguments():
    np.testing.assert_allclose(derivatives([dl.Dense(4, 4)], InPlaceMSE()), derivatives([dl.Dense(4, 4)]))


def test_a_rewritten_loss_does_not_inherit_the_old_residuals():
    class Shifted(dl.MSE):
        def losses(self, xp, z, y):
            return super().losses(xp, z, y + 1)

        def gradients(self, xp, z, y):
            return super().gradients(xp, z, y + 1)

    with pytest.raises(ValueError, match="Shifted has no residuals"):
        derivatives([dl.Dense(4, 4)], Shifted())


def test_a_loss_that_returns_the_batchs_mean_is_refused():
    class Mean(dl.MSE):
        def losses(self, xp, z, y):
            return super().losses(xp, z, y).mean()

    with pytest.raises(ValueError, match=r"Mean.losses has shape \(\), not \(6,\)"):
        derivatives([dl.Dense(4, 4)], Mean())


def test_counts_as_targets_have_no_accuracy():
    class Poisson(dl.Loss):
        def losses(self, xp, z, y):
            return xp.exp(z[:, 0]) - y * z[:, 0]

    model = dl.Sequential([dl.Dense(4, 1)])
    assert dl.Objective(model, Poisson(), X, np.arange(6)).evaluate(model.params)[1] is None


def test_a_softmax_may_subtract_the_batchs_maximum():
    def softmax(self, w, x):
        e = np.exp(x - x.max())
        return e / e.sum(axis=1, keepdims=True)

    np.testing.assert_allclose(dl.Sequential([layer_of(softmax)])(X).sum(axis=1), 1, rtol=1e-6)


@pytest.mark.parametrize("name", optim.NAMES)
def test_no_optimizer_moves_a_frozen_layer(name):
    model = dl.Sequential([dl.Dense(4, 4), dl.Tanh(), FrozenDense(4, 4)], dtype="float64", backend="numpy")
    before = model.params.copy()
    settings = {"weight_decay": 0} if name == "adamw" else {}
    dl.fit(model, dl.MSE(), optim.make(name, **settings), X, Y, steps=2, batch_size=None)
    moved = abs(model.params - before)
    assert moved[20:].max() <= 1e-6 * moved[:20].max() != 0


def test_a_first_layer_needs_no_gradient_for_its_input():
    class First(dl.Dense):
        def backward(self, xp, w, x, dy):
            return None, super().backward(xp, w, x, dy)[1]

    np.testing.assert_allclose(derivatives([First(4, 4)]), derivatives([dl.Dense(4, 4)]), atol=1e-7)
    with pytest.raises(ValueError, match=r"First\.backward: the input's gradient"):
        derivatives([dl.Dense(4, 4), First(4, 4)])
