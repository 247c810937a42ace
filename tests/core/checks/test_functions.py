import math

import numpy as np
import pytest
from scipy.optimize import rosen_der, rosen_hess, rosen_hess_prod

import minidl as dl
from tests.core.checks import awkward, student

PLANTED = [(case, bug) for case, bugs in student.BUGS.items() for bug in bugs]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def square(x):
    return (x**2).sum()


def with_entry(grad, index, factor):
    def wrong(x):
        g = grad(x)
        g[index] *= factor
        return g

    return wrong


# Sharp, and no false alarms


@pytest.mark.parametrize(("case", "bug"), PLANTED, ids=[f"{case.__name__}: {bug}" for case, bug in PLANTED])
def test_every_planted_bug_is_caught(case, bug):
    for seed in range(3):
        assert dl.check_backward(*case(np.random.default_rng(seed)), seed=seed)
        assert not dl.check_backward(*case(np.random.default_rng(seed), bug), seed=seed)


@pytest.mark.parametrize("case", student.BUGS)
def test_no_false_alarm_on_layers_and_losses_with_inputs_of_any_scale(case):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        forward, backward, *args = case(rng)
        for i, a in enumerate(args):
            if isinstance(a, np.ndarray) and a.dtype == float:
                args[i] = (a * 10 ** rng.uniform(-6, 6)).astype(rng.choice(["float32", "float64"]))
        dl.check_backward(forward, backward, *args, seed=seed).assert_ok()


@pytest.mark.parametrize("family", awkward.FAMILIES)
def test_no_false_alarm_on_awkward_functions(family):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        fun, grad, x = family(rng, rng.choice([1, 2, 5, 12, 100, 400]))
        c = 10 ** rng.uniform(-12, 12)
        dl.check_gradient(lambda x: c * fun(x), lambda x: c * grad(x), x, seed=seed).assert_ok()  # noqa: B023


@pytest.mark.parametrize("family", awkward.FAMILIES)
def test_awkward_functions_do_not_hide_a_small_error(family, rng):
    fun, grad, x = family(rng, 12)
    assert not dl.check_gradient(fun, lambda x: 1.001 * grad(x), x)


def test_one_wrong_entry_in_a_million_is_named_after_a_few_hundred_calls(rng):
    calls = []

    def fun(x):
        calls.append(1)
        return np.vdot(x, x)

    report = dl.check_gradient(
        fun, with_entry(lambda x: 2 * x, (123, 456), 1.001), rng.normal(size=(1000, 1000))
    )
    assert "x[123, 456] is wrong, in this one entry" in str(report)
    assert report.max_error == pytest.approx(1e-3, rel=0.01)
    assert len(calls) < 800


def test_a_small_entry_is_not_drowned_by_large_ones(rng):
    a = np.geomspace(1e-4, 1e4, 5000)
    report = dl.check_gradient(
        lambda x: a @ x**2, with_entry(lambda x: 2 * a * x, 0, 1.1), 1 + rng.random(5000)
    )
    assert "x[0] is wrong" in str(report)


def test_two_wrong_entries_do_not_cancel():
    error = np.zeros(1000)
    error[[3, 4]] = 0.01, -0.01
    for seed in range(5):
        assert not dl.check_gradient(square, lambda x: 2 * x + error, np.ones(1000), seed=seed)


def test_a_gradient_that_rounding_hides_is_not_passed_in_silence():
    report = dl.check_gradient(lambda x: 1e20 + square(x), lambda x: 2 * x, [1.0, 2.0])
    assert report.ok
    assert "in 2 of the 2 entries" in report.notes[0]


# What the report says


@pytest.mark.parametrize("size", [4, 30])
@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda g, x: -g, "the sign is flipped"),
        (lambda g, x: g / 2, "a constant factor makes it 0.5 times"),
        (lambda g, x: g * len(x), "a lost 1/"),
        (lambda g, x: g / x.size, "too many"),
        (lambda g, x: g - 3, "a missing term, the constant 3"),
        (lambda g, x: g - 0.1 * x, "a missing term, 0.1·x"),
        (lambda g, x: g - np.exp(x), "look for a missing term"),
        (lambda g, x: g * (x > 0), "a zero stands where a term is missing"),
        (lambda g, x: g.T, "it is transposed"),
        (lambda g, x: g[::-1, ::-1], "it is flipped"),
    ],
)
def test_the_mistake_is_named(mistake, words, size, rng):
    x = rng.normal(size=(size, size))
    assert words in str(dl.check_gradient(lambda x: np.sin(x).sum(), lambda x: mistake(np.cos(x), x), x))


def test_only_the_wrong_argument_is_blamed(rng):
    report = dl.check_backward(*student.affine(rng, "mean for sum"))
    assert [fault.split(" is ")[0] for fault in report.faults] == ["the gradient in b"]
    assert report.errors["x"] < 1e-7 < report.errors["b"]
    with pytest.raises(AssertionError, match="division by 4 too many"):
        report.assert_ok()


def test_a_dict_of_parameters_is_reported_by_name(rng):
    x = {"u": rng.normal(size=3), "v": rng.normal(size=3)}
    assert dl.check_gradient(lambda p: p["u"] @ p["v"], lambda p: {"u": p["v"], "v": p["u"]}, x)
    report = dl.check_gradient(lambda p: p["u"] @ p["v"], lambda p: {"u": p["v"], "v": -p["u"]}, x)
    assert "the gradient in v is wrong" in str(report)


# Kinks, ties and float32


@pytest.mark.parametrize("slope_at_zero", [0, 0.5, 1])
def test_relu_at_zero_is_a_kink_and_no_bug(slope_at_zero):
    report = dl.check_gradient(
        lambda x: np.maximum(x, 0).sum(), lambda x: np.heaviside(x, slope_at_zero), [-1, 0, 2]
    )
    assert report.ok
    assert "kink at x[1]" in report.notes[0]


def test_a_kink_does_not_excuse_a_bug_beside_it():
    assert not dl.check_gradient(lambda x: np.maximum(x, 0).sum(), lambda x: 2.0 * (x > 0), np.zeros(10))


def test_a_bug_at_one_smooth_point_is_no_kink():
    def grad(x):
        return np.divide(x.prod(), x, out=np.zeros(3), where=x != 0)

    assert "x[1] is wrong" in str(dl.check_gradient(np.prod, grad, [2.0, 0.0, 3.0]))


def test_float32_inputs_are_checked_in_float64_and_left_alone(rng):
    x, seen = rng.normal(size=5).astype(np.float32), set()
    original = x.copy()

    def fun(x):
        seen.add(x.dtype.name)
        return square(x)

    assert dl.check_gradient(fun, lambda x: 2 * x, x).max_error < 1e-8
    assert not dl.check_gradient(fun, lambda x: 2.0002 * x, x)
    assert seen == {"float64"}
    assert np.array_equal(x, original)


def test_float32_constants_are_no_bug(rng):
    a = rng.normal(size=(50, 40)).astype(np.float32)
    gram = a.T @ a
    for _ in range(10):
        assert dl.check_gradient(lambda x: square(a @ x) / 2, lambda x: gram @ x, rng.normal(size=40))


def test_one_tiny_entry_does_not_blunt_the_check_of_the_others():
    x = np.float32([1e-12, 1, 2])
    assert not dl.check_gradient(lambda x: np.log(x).sum(), with_entry(lambda x: 1 / x, 2, 1.001), x)


def test_a_smooth_minimum_is_no_kink():
    report = dl.check_gradient(lambda x: square(x**2 - 1), lambda x: 4 * x * (x**2 - 1), np.ones(100))
    assert report.ok
    assert not report.notes


def test_a_function_may_raise_outside_its_domain():
    assert dl.check_gradient(math.log, lambda x: 1 / x, 1e-9)
    assert not dl.check_gradient(math.log, lambda x: 2 / x, 1e-9)


def test_a_function_that_refuses_every_step_does_not_pass():
    def entropy(p):
        assert p.sum() == 1
        return -p @ np.log(p)

    assert "cannot be checked" in str(dl.check_gradient(entropy, lambda p: -np.log(p) - 1, [0.25, 0.75]))


# Faults that are not in the derivative


def relu_in_place(x):
    x[x < 0] = 0
    return x, x


def mask_in_place(dout, x):
    dout[x <= 0] = 0
    return dout


def unseeded_dropout(x):
    mask = np.random.default_rng().random(x.shape) < 0.5
    return x * mask, mask


def identity(x):
    return x, x


@pytest.mark.parametrize(
    ("forward", "backward", "words"),
    [
        (relu_in_place, lambda dout, x: dout * (x > 0), "forward mutated its input x"),
        (lambda x: (np.maximum(x, 0), x), mask_in_place, "backward mutated its input dout"),
        (identity, lambda dout, x: np.add(dout, 0, out=x), "backward mutated its input x"),
        (unseeded_dropout, lambda dout, mask: dout * mask, "forward is not deterministic"),
        (identity, lambda dout, x: unseeded_dropout(dout)[0], "backward is not deterministic"),
        (identity, lambda dout, x: dout.T, "has shape (9, 8), and should have shape (8, 9)"),
        (identity, lambda dout, x: dout.sum(axis=0), "has shape (9,)"),
        (identity, lambda dout, x: dout @ x, "backward raised ValueError"),
        (identity, lambda dout, x: None, "no gradient for x"),
        (identity, lambda dout, x: (dout, dout), "returned 2"),
        (identity, lambda dout, x: dout * np.nan, "not finite"),
        (lambda x: x, lambda dout, x: dout, "should return a pair"),
    ],
)
def test_a_broken_rule_is_reported_as_such(forward, backward, words, rng):
    x = rng.normal(size=(8, 9))
    original = x.copy()
    report = dl.check_backward(forward, backward, x)
    assert words in report.faults[0]
    assert report.max_error == math.inf
    assert np.array_equal(x, original)


def test_a_forgotten_gradient_fails(rng):
    forward, backward, *args = student.batch_norm(rng)
    assert "gamma, beta" in str(dl.check_backward(forward, lambda *a: backward(*a)[:2], *args))


def test_settings_and_generators_start_every_call_afresh(rng):
    def forward(x, generator, state, xp):
        state["calls"] += 1
        mask = state["calls"] * (generator.random(x.shape) < 0.5)
        return xp.multiply(x, mask), mask

    state = {"calls": 0}
    assert dl.check_backward(forward, lambda dout, mask: dout * mask, rng.normal(size=20), rng, state, np)
    assert state == {"calls": 0}


def test_a_number_is_checked_if_backward_gives_its_gradient(rng):
    def forward(x, slope):
        return slope * x, (x, slope)

    x = rng.normal(size=4)
    assert dl.check_backward(forward, lambda dout, c: (dout * c[1], dout @ c[0]), x, 0.25)
    report = dl.check_backward(forward, lambda dout, c: (dout * c[1], dout.sum()), x, 0.25)
    assert "the gradient in slope is wrong" in str(report)


@pytest.mark.parametrize(
    ("x", "error", "words"),
    [([1, np.nan], ValueError, "finite"), ([1j], TypeError, "real"), ([], ValueError, "nothing to check")],
)
def test_misuse_is_an_exception(x, error, words):
    with pytest.raises(error, match=words):
        dl.check_gradient(square, lambda x: 2 * x, x)


# Jacobians


def test_jacobian(rng):
    t = np.linspace(0, 1, 7)

    def decay(x):
        return x[0] * np.exp(-x[1] * t)

    def jac(x):
        return np.stack([decay(x) / x[0], -t * decay(x)], axis=1)

    x = [3e4, 2.0]
    assert dl.check_jacobian(decay, jac, x)
    assert "x[1] is wrong" in str(dl.check_jacobian(decay, with_entry(jac, (5, 1), 1.001), x))
    assert "transposed" in str(dl.check_jacobian(decay, lambda x: jac(x).T, x))
    assert "check_jacobian" in str(dl.check_gradient(decay, jac, x))


# Hessians


@pytest.mark.parametrize("size", [2, 5, 100])
def test_a_right_hessian_or_product_passes(size, rng):
    x = rng.normal(size=size)
    dl.check_hessian(rosen_der, rosen_hess, x).assert_ok()
    dl.check_hessian(rosen_der, rosen_hess_prod, x).assert_ok()


@pytest.mark.parametrize(
    ("hess", "words"),
    [
        (with_entry(rosen_hess, (1, 2), 1.001), "grad(x)[1] in x[2] is wrong, in this one entry"),
        (lambda x: np.triu(rosen_hess(x)), "a zero stands"),
        (lambda x: rosen_hess(x) / 2, "0.5 times"),
        (lambda x: np.diag(rosen_hess(x)), "the Hessian has shape (4,)"),
        (lambda x: rosen_hess(x) * np.nan, "not finite"),
        (lambda x, p: -rosen_hess_prod(x, p), "the sign is flipped"),
        (lambda x, p: rosen_hess_prod(x, abs(p) * p), "hessp times a random vector"),
        (lambda x, p: rosen_hess(x), "has shape (4, 4)"),
        (lambda x, p: None, "no gradient"),
    ],
)
def test_a_wrong_hessian_or_product_fails(hess, words, rng):
    assert words in dl.check_hessian(rosen_der, hess, rng.normal(size=4)).faults[0]


def test_the_hessian_of_a_matrix_argument_at_a_flat_point():
    assert dl.check_hessian(lambda x: x**3, lambda x, p: 3 * x**2 * p, np.zeros((2, 3)))
    assert not dl.check_hessian(lambda x: x**3, lambda x, p: x**2 * p, np.zeros((2, 3)))


@pytest.mark.parametrize(
    "hess, words",
    [
        (lambda x: 1 + np.diag(2 * x), "all in the diagonal: a missing term, the constant 1"),
        (lambda x: np.diag(2 * x + 2), "all in the part off the diagonal"),
        (lambda x, p: (1 + np.eye(3)) * p, "the result of hessp has shape (3, 3)"),
    ],
)
def test_common_mistakes_in_a_hessian_are_named(hess, words):
    assert words in str(dl.check_hessian(lambda x: x**2 + x + x.sum(), hess, np.array([0.3, -1.1, 0.8])))
