"""The `cupy` backend: the same mathematics as the reference, with no host array and no needless wait."""

import inspect
import sys
from functools import reduce
from unittest.mock import Mock

import numpy as np
import pytest

import minidl as dl
from minidl import optim
from minidl.curvature.linear import factor_shifted
from minidl.tasks import networks
from tests import fake_cupy

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(24, 2, 7, 7)), RNG.integers(3, size=24)
LAYERS = [
    *(dl.Rescale([1, 2], 0.5), dl.Conv2d(2, 3, 3, stride=2, padding=2), dl.ReLU(), dl.MaxPool2d(2, stride=1)),
    *(
        dl.AvgPool2d(2),
        dl.Flatten(),
        dl.Dense(12, 5),
        dl.Tanh(),
        dl.Dense(5, 4),
        dl.Sigmoid(),
        dl.Dense(4, 3),
    ),
]
FIRST_ORDER = ["sgd", "momentum", "nesterov", "adagrad", "adadelta", "rmsprop", "adam", "adamw"]


def objective(backend, loss=None, layers=LAYERS):
    model = dl.Sequential(layers, dtype="float64", backend=backend)
    return dl.Objective(model, loss or dl.CrossEntropy(), X, Y, l2=1e-3)


def assert_agree(compute, rtol=1e-10):
    """compute(backend) gives arrays, which must be on the device and match the reference's."""
    for actual, expected in zip(compute("cupy"), compute("numpy"), strict=True):
        assert np.linalg.norm(actual.get() - expected) <= rtol * np.linalg.norm(expected)


def step_and_waits(optimizer, f):
    optimizer.step(f, f.model.params)  # The first step may set things up.
    before = fake_cupy.traffic.waits
    return optimizer.step(f, f.model.params), fake_cupy.traffic.waits - before


def assert_never_waits(optimizer, f):
    assert step_and_waits(optimizer, f)[1] == 0, "the step waited for the device"


@pytest.mark.parametrize("loss", [dl.CrossEntropy(), dl.MSE(), dl.Hinge()], ids=repr)
def test_every_layer_and_loss_agrees_with_the_reference(cupy, loss):
    def derivatives(backend):
        f = objective(backend, loss)
        model, w = f.model, f.model.params
        G = f.gauss_newton(w)
        steps = [f.gauss_newton(w, solver=solver).solve(0.1) for solver in ("sample", "parameter", "cg")]
        products = [model.jacobian(X), model.jvp(X, w), G @ w, G.diagonal(), G.dense()]
        return model(X), *f.value_and_grad(w), f.per_sample_grads(w), *products, *steps

    assert_agree(derivatives)


@pytest.mark.parametrize("name", optim.NAMES)
def test_every_optimizer_follows_the_reference_through_fit(cupy, name):
    def trained(backend):
        model = objective(backend).model
        history = dl.fit(model, dl.MSE(), optim.make(name), X, Y, batch_size=12, l2=1e-3, validation=(X, Y))
        assert history.status == "finished"
        return [model.params]

    assert_agree(trained, rtol=1e-7)


@pytest.mark.parametrize("name", FIRST_ORDER)
def test_a_first_order_step_never_waits(stand_in, name):
    assert_never_waits(optim.make(name), objective("cupy"))


@pytest.mark.parametrize(("name", "most"), [("sgd", 102), ("lm", 585)])
def test_a_step_on_cifar10_makes_few_launches(stand_in, name, most):
    model = dl.Sequential(networks.layers("cifar10"), backend="cupy")
    x = np.random.default_rng(0).normal(size=(8, 3, 32, 32))
    f, optimizer = dl.Objective(model, dl.CrossEntropy(), x, np.arange(8)), optim.make(name)
    before = fake_cupy.traffic.operations
    optimizer.step(f, model.params)
    assert fake_cupy.traffic.operations - before <= most  # the LM step tries two values of λ


@pytest.mark.parametrize("name", ["cg", "lbfgs"])
def test_a_line_search_waits_once_a_trial(stand_in, name):
    def trials_and_waits(c2):
        optimizer = optim.make(name, line_search=optim.StrongWolfe(c2=c2))
        step, waits = step_and_waits(optimizer, objective("cupy"))
        return step.trials, waits

    (few, few_waits), (many, many_waits) = trials_and_waits(c2=0.9), trials_and_waits(c2=0.001)
    assert many > few and many_waits - many == few_waits - few <= 4


@pytest.mark.parametrize("solver", ["sample", "parameter"])
def test_a_gram_matrix_never_leaves_the_device(stand_in, solver):
    f = objective("cupy")
    before = fake_cupy.traffic.downloaded_bytes
    f.gauss_newton(f.model.params, solver=solver).solve(0.1)
    assert fake_cupy.traffic.downloaded_bytes - before <= 8


def test_fit_uploads_the_data_once_and_waits_once_an_epoch(stand_in):
    model, traffic = objective("cupy", layers=LAYERS[1:]).model, fake_cupy.traffic

    def cost(epochs):
        waits, uploaded = traffic.waits, traffic.uploaded_bytes
        dl.fit(model, dl.CrossEntropy(), optim.Adam(), X, Y, epochs=epochs, batch_size=4)
        return np.array([traffic.waits - waits, traffic.uploaded_bytes - uploaded])

    order_of_samples = np.arange(len(X)).nbytes
    assert (cost(epochs=2) - cost(epochs=1)).tolist() == [1, order_of_samples]


def test_a_planted_host_array_is_caught(cupy):
    class HostDense(dl.Dense):
        def backward(self, xp, w, x, dy):
            dx, grads = super().backward(xp, w, x, dy)
            return dx * np.ones(dx.shape), grads

    layers = [*LAYERS[:-1], HostDense(4, 3)]
    on_host = objective("numpy", layers=layers)
    on_host.value_and_grad(on_host.model.params)
    with pytest.raises(TypeError):
        optim.SGD(lr=0.1).step(f := objective("cupy", layers=layers), f.model.params)


def test_a_planted_wait_is_caught(stand_in):
    class PeekingReLU(dl.ReLU):
        def forward(self, xp, w, x):
            return super().forward(xp, w, x if x.max() > 0 else 0 * x)

    with pytest.raises(AssertionError, match="waited"):
        assert_never_waits(optim.SGD(lr=0.1), objective("cupy", layers=[*LAYERS, PeekingReLU()]))


@pytest.mark.parametrize("missing", ["cupy", "cupyx.scipy.linalg", "driver"])
def test_without_a_gpu_there_is_an_error_and_no_fallback(stand_in, monkeypatch, missing):
    monkeypatch.setitem(sys.modules, missing, None)
    monkeypatch.setattr(stand_in.cuda.runtime, "getDeviceCount", Mock(side_effect=RuntimeError("no driver")))
    with pytest.raises(ValueError, match=rf"NVIDIA GPU.*pip install .*cuda12.*cause.*{missing}"):
        dl.Sequential(LAYERS, backend="cupy")


@pytest.mark.parametrize(
    "misuse",
    [
        lambda xp, a: a + np.ones(3),
        lambda xp, a: np.ones(3) @ a,
        lambda xp, a: np.asarray(a),
        lambda xp, a: xp.concatenate([a, np.ones(3)]),
        lambda xp, a: xp.stack([a.sum(), 1.0]),
        lambda xp, a: xp.add(a, a, order="C"),
        lambda xp, a: a * [1, 2, 3],
        lambda xp, a: a.__setitem__(..., np.ones(3)),
        lambda xp, a: np.divide(a, a, where=a > 0),
        lambda xp, a: np.vecdot(a, a),
        lambda xp, a: xp.errstate,
        lambda xp, a: range(a.argmax()),
    ],
)
def test_the_device_refuses(cupy, misuse):
    with pytest.raises((AttributeError, TypeError, ValueError)):
        misuse(cupy, cupy.ones(3))


@pytest.mark.parametrize("read", [float, bool, str, lambda a: f"{a:.1f}", lambda a: a[a > 0], np.nonzero])
def test_the_stand_in_counts_each_reading(stand_in, read):
    a = stand_in.ones(1) if read is np.nonzero else stand_in.ones(3).sum()
    before = fake_cupy.traffic.waits
    read(a)
    assert fake_cupy.traffic.waits == before + 1


def test_cholesky_fails_silently_but_the_backend_notices(cupy):
    indefinite = cupy.asarray([[1.0, 2.0], [2.0, 1.0]])
    assert cupy.linalg.cholesky(indefinite).shape == (2, 2)
    assert dl.get_backend("cupy").cholesky(indefinite) is None


def test_the_device_takes_a_host_prototype_and_is_silent_on_a_singular_system(cupy):
    assert isinstance(cupy.zeros_like(np.ones(3)), cupy.ndarray)
    assert not cupy.isfinite(cupy.linalg.solve(cupy.ones((2, 2)), cupy.arange(2.0))).all()


def test_a_singular_gram_matrix_gives_a_finite_solution(backend):
    backend = dl.get_backend(backend)
    gram, b = backend.xp.ones((6, 6), "float32"), backend.xp.ones(6, "float32")
    x = factor_shifted(backend, gram, 1e-10)(b)
    np.testing.assert_allclose(backend.to_host(gram @ x), 1, rtol=1e-3)


def test_a_gram_matrix_with_nan_gives_an_invalid_step(backend):
    class NaNCurvature(dl.MSE):
        def residuals(self, xp, z, y):
            S, r = super().residuals(xp, z, y)
            return S * np.nan, r

    f = objective(backend, NaNCurvature())
    before = f.model.params.copy()
    assert not f.backend.xp.isfinite(f.gauss_newton(before).solve(1.0)).any()
    step = optim.LevenbergMarquardt().step(f, f.model.params)
    assert not step.valid and not step.accepted and (f.model.params == before).all()


def test_the_stand_in_offers_only_what_cupy_has():
    real = pytest.importorskip("cupy", reason="CuPy is not installed (this test needs no GPU)")
    cupyx = pytest.importorskip("cupyx")
    for module in (fake_cupy.cupy, *(m for name, m in fake_cupy.MODULES.items() if name.startswith("cupy."))):
        real_module = reduce(getattr, module.__name__.split(".")[1:], real)
        assert [name for name in vars(module) if not hasattr(real_module, name)] == []
    assert "linalg" in inspect.signature(cupyx.errstate).parameters
    assert set(dir(fake_cupy.ndarray)) - set(dir(real.ndarray)) == {"_data"}
