"""Winograd's convolution and images cut into patches, against the reference and between guard bytes."""

import math

import numpy as np
import pytest

import minidl as dl
from minidl.backends.numba import patches, program, winograd
from minidl.backends.numba.layers import conv, dense
from minidl.backends.numba.layers import winograd as twin
from tests.core.backends.test_kernels import EXPIRED, FAST, PLAIN, assert_close, guards  # noqa: F401


def derivatives(layers, shape, samples, dtype, backend):
    """Those of the layers behind a 1×1 convolution, so that their input has a gradient and a tangent."""
    rng, layers = np.random.default_rng(0), [dl.Conv2d(2, shape[0], 1), *layers, dl.Flatten()]
    model = dl.Sequential(layers, seed=0, dtype=dtype, backend=backend)
    x = rng.normal(size=(samples, 2, *shape[1:])).astype(dtype)
    z, w = model(x), model.params
    objective, v = (
        dl.Objective(model, dl.MSE(), x, rng.normal(size=z.shape)),
        rng.normal(size=w.size).astype(dtype),
    )
    return [
        z,
        objective.value_and_grad(w)[1],
        objective.per_sample_grads(w),
        model.jvp(x, v),
        objective.hvp(w, v),
    ]


def assert_agree(*case):
    for fast, plain in zip(derivatives(*case, FAST), derivatives(*case, PLAIN)):
        assert_close(fast, plain)


def cut_into(grid, count, monkeypatch):
    def cut(layers, shape, N, L):
        return patches.images(layers[:count], patches.all_shapes(layers, shape), grid)

    monkeypatch.setattr(patches, "best_cut", cut)


@pytest.mark.parametrize(("m", "k"), [(n + 1 - k, k) for n in winograd.POINTS for k in range(2, n)])
def test_the_matrices_convolve(m, k):
    F = {name: np.array(second) @ first for name, (first, second) in winograd.matrices(m, k).items()}
    d, g = np.split(np.random.default_rng(0).normal(size=m + 2 * k - 1), [-k])
    np.testing.assert_allclose(F["At"] @ ((F["G"] @ g) * (F["Bt"] @ d)), np.correlate(d, g), atol=1e-12)


@pytest.mark.parametrize(
    ("m", "k", "padding", "shape", "filters", "samples", "dtype"),
    [
        (4, 3, 1, (17, 8, 8), 33, 35, "float32"),
        (4, 3, 0, (16, 7, 13), 16, 3, "float32"),
        (4, 3, 3, (35, 5, 4), 20, 17, "float32"),
        (4, 5, 2, (9, 10, 7), 19, 11, "float64"),
        (4, 5, 1, (41, 6, 6), 8, 2, "float64"),
    ],
)
@pytest.mark.parametrize("threads", [1, 3])
def test_winograd(m, k, padding, shape, filters, samples, dtype, threads, monkeypatch):
    monkeypatch.setattr(twin, "cheapest", lambda layer, *_: (0, m * (layer.kernel_size > 1)))
    monkeypatch.setattr(patches, "WORTHWHILE", 0)
    monkeypatch.setattr(program, "THREADS", threads)
    assert_agree([dl.Conv2d(shape[0], filters, k, padding=padding), dl.Tanh()], shape, samples, dtype)


@pytest.mark.parametrize("seed", range(24))
def test_random_networks_on_patches(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    first = shape = (3, *rng.integers(5, 20, size=2).tolist())
    layers = []
    for _ in range(rng.integers(1, 4)):
        k, stride, filters = (int(rng.integers(1, top)) for top in (min(6, *shape[1:]) + 1, 4, 5))
        layers += [dl.Conv2d(shape[0], filters, k, stride, int(rng.integers(k + 1))), dl.Sigmoid()]
        if min(shape := layers[-2].output_shape(shape)) > 1 and rng.random() < 0.5:
            layers.append([dl.MaxPool2d(2), dl.AvgPool2d(2)][seed % 2])
            shape = layers[-1].output_shape(shape)
    grids = [(1, 2), (2, 1), (2, 2), (4, 2), (1, 4), (4, 4)]
    cut_into(grids[seed % 6], int(rng.integers(2, len(layers) + 2)), monkeypatch)
    monkeypatch.setattr(program, "THREADS", 1 + seed % 5)
    assert_agree(layers, first, int(rng.integers(1, 12)), "float32" if seed % 6 == 5 else "float64")


@pytest.mark.parametrize(("padding", "size"), [(2, (16, 16)), (2, (13, 15)), (0, (14, 19)), (3, (9, 12))])
def test_winograd_on_patches_with_the_same_bits_on_any_threads(padding, size, guards, monkeypatch):  # noqa: F811
    monkeypatch.setattr(twin, "cheapest", lambda layer, *_: (0, 4 * (layer.kernel_size > 1)))
    cut_into((2, 2), 4, monkeypatch)
    case = [dl.Conv2d(18, 27, 5, padding=padding), dl.Tanh(), dl.AvgPool2d(2)], (18, *size), 5, "float64"
    assert_agree(*case)
    expected = derivatives(*case, FAST)
    monkeypatch.setattr(program, "expired", EXPIRED)
    for threads in (1, 2, 7):
        monkeypatch.setattr(program, "THREADS", threads)
        for actual, plain in zip(derivatives(*case, FAST), expected):
            np.testing.assert_array_equal(actual, plain)
    guards.clear()


@pytest.mark.parametrize("threads", [1, 3])
def test_a_large_image_adds_up_its_gradient_in_rounds(threads, monkeypatch):
    for module, name, value in [
        (conv, "CACHED", 50),
        (conv, "LEAST_PIXELS", 7),
        (program, "WORTH_A_THREAD", 20),
    ]:
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(program, "THREADS", threads)
    assert_agree([dl.Conv2d(3, 13, 3, padding=1), dl.Tanh()], (3, 7, 9), 11, "float64")


@pytest.mark.parametrize(("samples", "side"), [(1, 1), (2, 4), (4, 5), (7, 5)])
def test_a_few_samples_through_a_large_dense_layer(samples, side, monkeypatch):
    monkeypatch.setattr(dense, "LARGE", 0)
    assert_agree([dl.Flatten(), dl.Dense(3 * side**2, 37), dl.Tanh()], (3, side, side), samples, "float64")


def test_only_wide_layers_and_half_empty_tiles_take_these_paths():
    def m(channels, stride=1):
        return twin.cheapest(dl.Conv2d(channels, 64, 3, stride, 1), (channels, 16, 16), 16)[1]

    def patches_per_image(samples):
        found = patches.best_cut(
            [dl.Conv2d(3, 32, 3, padding=1), dl.MaxPool2d(2)], (3, 128, 128), samples, 16
        )
        return math.prod(found[0].grid) if found else 1

    assert [m(64), m(3), m(64, stride=2)] == [4, 0, 0]
    assert [patches_per_image(samples) for samples in (1, 64)] == [16, 1]
