import numpy as np
import pytest

from minidl import optim

T = np.linspace(0, 5, 30)
Y = 6 * np.exp(-0.5 * T) + 0.05 * np.random.default_rng(0).normal(size=30)


@pytest.mark.parametrize(
    ("amplitude", "undetermined"),
    [(lambda a, b: a * b, [0, 1]), (lambda a, b: a + b, [0, 1]), (lambda a, b: a, [1])],
)
def test_a_redundant_parameter_is_named_and_spoils_no_other(amplitude, undetermined):
    found = optim.least_squares(lambda x: amplitude(*x[:2]) * np.exp(-x[2] * T) - Y, [1, 2, 1])
    plain = optim.least_squares(lambda x: x[0] * np.exp(-x[1] * T) - Y, [1, 1])
    assert found.success
    assert found.message.endswith("do not determine " + ", ".join(f"x[{i}]" for i in undetermined))
    assert np.flatnonzero(np.isinf(found.stderr)).tolist() == undetermined
    np.testing.assert_allclose([found.x[2], found.stderr[2]], [plain.x[1], plain.stderr[1]], rtol=1e-5)


def test_the_standard_error_of_a_mean():
    found = optim.least_squares(lambda x: x - Y, [0])
    np.testing.assert_allclose(found.stderr, Y.std(ddof=1) / np.sqrt(30))
    assert f"{found.stderr[0]:.3g}" in str(found)


def test_with_no_spare_residual_the_noise_is_unknown():
    assert np.isinf(optim.least_squares(lambda x: x - [1, 2], [0, 0]).stderr).all()
