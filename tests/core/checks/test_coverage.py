"""No gradient passes unchecked, and correct code passes in whatever form it is written."""

from collections import deque, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import minidl as dl
from tests.core.checks import assignments

rng = np.random.default_rng(0)
X, W, B = rng.normal(size=(4, 3)), rng.normal(size=(3, 2)), rng.normal(size=2)
Pair = namedtuple("Pair", "W b")


@dataclass(frozen=True)
class Frozen:
    W: np.ndarray
    b: np.ndarray
    activation: str = "tanh"


class Plain:
    def __init__(self, W, b):
        self.W, self.b = W, b


class Slotted:
    __slots__ = ("W", "b")
    __init__ = Plain.__init__


def attributes(p):
    return p.W, p.b


# How to put W and b into a container, and how to get them out.
CONTAINERS = {
    "dict": (lambda W, b: {"W": W, "b": b}, lambda p: (p["W"], p["b"])),
    "numbered dict": (lambda W, b: {2: b, 1: W}, lambda p: (p[1], p[2])),
    "list": (lambda W, b: [W, b], tuple),
    "deque": (lambda W, b: deque([W, b]), tuple),
    "tuple": (lambda W, b: (W, b), tuple),
    "nested": (lambda W, b: [{"W": [W]}, {"W": (b,)}], lambda p: (p[0]["W"][0], p[1]["W"][0])),
    "plain lists": (lambda W, b: [W.tolist(), b.tolist()], lambda p: map(np.array, p)),
    "named tuple": (Pair, attributes),
    "dataclass": (Frozen, attributes),
    "object": (Plain, attributes),
    "slots": (Slotted, attributes),
    "namespace": (lambda W, b: SimpleNamespace(W=W, b=b), attributes),
}


def affine(unpack, pack):
    """`pack(dx, dW, db)` is what backward returns."""

    def forward(x, params):
        W, b = unpack(params)
        return np.tanh(x @ W + b), (x, W, b)

    def backward(dout, cache):
        x, W, b = cache
        dz = dout / np.cosh(x @ W + b) ** 2
        return pack(dz @ W.T, x.T @ dz, dz.sum(axis=0))

    return forward, backward


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("factor", [1, 0])
def test_weights_in_any_container_are_checked(container, factor):
    make, unpack = CONTAINERS[container]
    report = dl.check_backward(*affine(unpack, lambda dx, dW, db: (dx, make(dW, factor * db))), X, make(W, B))
    assert (len(report.checked), len(report.faults), report.skipped) == (3, 1 - factor, {})

    def fun(p):
        return sum(np.sin(a).sum() for a in unpack(p))

    def grad(p):
        W, b = unpack(p)
        return make(np.cos(W), factor * np.cos(b))

    report = dl.check_gradient(fun, grad, make(W, B))
    assert (len(report.checked), len(report.faults)) == (2, 1 - factor)


@pytest.mark.parametrize(
    "pack",
    [
        lambda dx, dW, db: (dx, dW, db),
        lambda dx, dW, db: (dx, {"db": db, "dW": dW}),
        lambda dx, dW, db: {"grad_b": db, "dx": dx, "W": dW},
        lambda dx, dW, db: [dx, (dW, db)],
    ],
)
def test_gradients_are_matched_by_name_or_by_order(pack):
    make, unpack = CONTAINERS["dict"]
    report = dl.check_backward(*affine(unpack, pack), X, make(W, B))
    assert report.ok
    assert "checked: x, params.W, params.b\n  skipped: nothing" in str(report)


@pytest.mark.parametrize("container", ["dict", "dataclass"])
@pytest.mark.parametrize(
    ("pack", "words"),
    [
        (lambda dx, dW, db: (dx, {"W": dW}), "no gradient for params.b"),
        (lambda dx, dW, db: (dx, {"W": dW, "b": db, "c": db}), "no such input"),
        (lambda dx, dW, db: (dx, dW, db, db, db), "returned 5"),
        (lambda dx, dW, db: (dx, dW, db * np.nan), "not finite"),
        (lambda dx, dW, db: (None, None), "no gradient for x"),
    ],
)
def test_a_missing_or_extra_gradient_fails(container, pack, words):
    make, unpack = CONTAINERS[container]
    assert words in dl.check_backward(*affine(unpack, pack), X, make(W, B)).faults[0]


def test_an_extra_key_fails_in_check_gradient_and_none_is_listed():
    def fun(p):
        return p["u"] @ p["v"]

    x = {"u": B, "v": 2 * B}
    assert not dl.check_gradient(fun, lambda p: {"u": p["v"], "v": p["u"], "w": B}, x)
    assert not dl.check_gradient(fun, lambda p: {"u": p["v"]}, x)
    assert list(dl.check_gradient(fun, lambda p: {"u": p["v"], "v": None}, x).skipped) == ["v"]


@pytest.mark.parametrize(
    "w", [np.array([1, 2, 3]), [1, 2, 3], (1.0, 2.0, 3.0), 2, 0.5, np.float32(2)], ids=repr
)
@pytest.mark.parametrize("by_keyword", [False, True])
def test_integer_weights_numbers_and_keywords_are_checked(w, by_keyword):
    def forward(x, w):
        return x * np.asarray(w), (x, np.asarray(w))

    def check(factor):
        def backward(dout, cache):
            x, w = cache
            return dout * w, factor * (dout * x).sum(axis=0 if w.ndim else None)

        if by_keyword:
            return dl.check_backward(forward, backward, X, w=w)
        return dl.check_backward(forward, backward, X, w)

    assert check(1).ok
    assert "the gradient in w is wrong" in str(check(0))


def test_zeros_for_labels_are_skipped_and_anything_else_fails():
    def check(fill):
        def backward(dout, y):
            return dout[:, None] * np.eye(3)[y], np.full(4, fill)

        return dl.check_backward(lambda z, y: (z[np.arange(4), y], y), backward, X, np.array([0, 2, 1, 1]))

    assert check(0).ok
    assert list(check(0).skipped) == ["y"]
    assert "y cannot be checked" in str(check(1))


@pytest.mark.parametrize("hidden", [-np.inf, -1e9])
@pytest.mark.parametrize("returned", [lambda g: g, lambda g: g[:3], lambda g: (*g[:3], None, None)])
def test_an_attention_mask_needs_no_gradient(hidden, returned):
    def check(bug):
        forward, backward, *qkv, mask = assignments.attention(np.random.default_rng(0), bug)
        return dl.check_backward(
            forward, lambda d, c: returned(backward(d, c)), *qkv, np.maximum(mask, hidden)
        )

    report = check(None)
    assert (report.ok, report.checked, list(report.skipped)) == (True, ["q", "k", "v"], ["mask"])
    assert not check("scale forgotten")


def test_scores_and_outputs_may_be_masked_even_for_a_whole_row():
    def log_softmax(z):
        e = np.exp(z)
        total = e.sum(axis=1, keepdims=True)
        total[total == 0] = 1
        return z - np.log(total), e / total

    z = np.where(np.tri(4, 3, -1), X, -np.inf)
    report = dl.check_backward(log_softmax, lambda dout, p: dout - p * dout.sum(axis=1, keepdims=True), z)
    assert report.ok
    assert "6 entries of the output" in report.skipped
    assert not dl.check_backward(log_softmax, lambda dout, p: dout * (1 - p), z)
    with np.errstate(invalid="ignore"):
        assert "nan" in str(dl.check_backward(lambda z: (z - z.max(1, keepdims=True), z), lambda d, z: d, z))


def test_a_kink_in_one_input_does_not_move_the_check_of_another():
    def forward(x, mask):
        return np.where(mask == 0, 0, x), mask

    def backward(dout, mask):
        return dout, np.zeros_like(mask)

    assert "gradient in x is wrong" in str(dl.check_backward(forward, backward, X, np.tri(4, 3)))


def test_several_outputs():
    forward, backward, *args = assignments.lstm_cell(np.random.default_rng(0))

    def paired(*args):
        h, c, cache = forward(*args)
        return (h, c), cache

    assert dl.check_backward(forward, backward, *args)
    assert dl.check_backward(paired, backward, *args)
    assert dl.check_backward(paired, lambda douts, cache: backward(*douts, cache), *args)
    assert not dl.check_backward(forward, lambda dh, dc, cache: backward(dh, 0 * dc, cache), *args)
    report = dl.check_backward(forward, lambda dh, cache: backward(dh, 0, cache), *args)
    assert (report.ok, list(report.skipped)) == (True, ["output 1"])


@pytest.mark.parametrize("factor", [1, 2])
@pytest.mark.parametrize(
    "functions",
    [
        lambda k: (lambda x, w: (x @ w, x, w), lambda dout, x, w: (dout @ w.T, k * x.T @ dout), X, W),
        lambda k: (lambda x: ((x**2).sum(), x), lambda cache: k * 2 * cache, X),
        lambda k: (lambda z, target: ((z - target) ** 2, z - target), lambda d, e: k * 2 * e * d, X, X**2),
        lambda k: (lambda x: ({"y": x**2, "i": x.argmax()}, x), lambda d, x: k * 2 * x * d["y"], X),
        lambda k: (lambda a, b: (a * b, (a, b)), lambda d, c: (float(d * c[1]), float(k * d * c[0])), 2.0, 3),
        lambda k: (lambda q, v: (q * v, (q, v)), lambda d, c: (d * c[1], k * d * c[0]), X, X),
    ],
    ids=["cache in pieces", "no dout", "targets", "dict of outputs", "only numbers", "one array twice"],
)
def test_other_ways_to_write_a_layer(functions, factor):
    assert dl.check_backward(*functions(factor)).ok == (factor == 1)


def test_running_statistics_need_no_gradient_and_may_change():
    def forward(x, running_mean, gain, state):
        running_mean += x.mean(axis=0)
        return gain * (x - state["shift"]), (x - state["shift"], gain)

    def backward(dout, cache):
        return dout * cache[1], (dout * cache[0]).sum(axis=0)

    report = dl.check_backward(forward, backward, X, X[0], X[1], {"mode": "test", "shift": X[2]})
    assert (report.ok, list(report.skipped)) == (True, ["running_mean", "state.shift"])


def test_empty_arrays_are_no_pass():
    def backward(dout, _):
        return dout, np.zeros(0)

    assert dl.check_backward(lambda x, e: (x, 0), backward, X, np.zeros(0)).skipped == {"e": "it is empty"}
    assert "empty" in dl.check_jacobian(lambda x: x[:0], lambda x: np.ones((0, 2)), B).faults[0]


@pytest.mark.parametrize("factor", [1, 2, 0])
def test_a_flat_point_hides_no_bug(factor):
    def relu(x):
        return np.maximum(x, 0), x

    assert dl.check_backward(relu, lambda dout, x: factor * dout * (x > 0), -1 - X**2).ok == (factor == 1)
    assert dl.check_gradient(lambda x: x @ x, lambda x: factor * 2 * x, np.zeros(3)).ok == (factor == 1)
    assert dl.check_gradient(lambda x: 1e20 + x @ x, lambda x: factor * 2 * x, B).ok == (factor == 1)
    assert dl.check_jacobian(lambda x: x**2, lambda x: np.diag(factor * 2 * x), 0 * B).ok == (factor == 1)
    make, unpack = CONTAINERS["list"]
    functions = affine(unpack, lambda dx, dW, db: (factor * dx, dW, db))
    assert dl.check_backward(*functions, X, make(0 * W, B)).ok == (factor == 1)


def test_a_gradient_that_rounding_hides_everywhere_fails():
    assert "cannot be checked" in str(dl.check_gradient(lambda x: 1e20 + np.sin(x).sum(), np.cos, B))


def test_a_gradient_that_is_zero_everywhere_passes():
    def forward(x, bias):
        return x + bias - (x + bias).mean(axis=0), None

    def backward(dout, _):
        return dout - dout.mean(axis=0), (dout - dout.mean(axis=0)).sum(axis=0)

    assert dl.check_backward(forward, backward, X, X[0])
    assert dl.check_gradient(lambda x: np.floor(x).sum(), np.zeros_like, B)


@pytest.mark.parametrize("factor", [1, 1.01])
def test_a_large_output_hides_no_error_in_a_small_one(factor):
    def jac(x):
        return np.array([1e9 * np.cos(x), factor * 2e-3 * x])

    report = dl.check_jacobian(lambda x: np.array([1e9 * np.sin(x).sum(), 1e-3 * x @ x]), jac, B)
    assert report.ok == (factor == 1)
