import numpy as np
import pytest
from scipy.sparse import csr_array

from minidl import optim

T = np.arange(1.0, 7).reshape(2, 3)


@pytest.mark.parametrize("shape", [(2, 3, 1), (6, 1), (6,)])
def test_a_jacobian_for_complex_masked_residuals_of_any_shape(shape):
    z = np.ma.array(2j * T + [[0, 0, 0], [0, 99, 0]], mask=[[0, 0, 0], [0, 1, 0]])
    found = optim.least_squares(lambda x: 1j * x[0] * T - z, [1], lambda x: 1j * T.reshape(shape))
    assert found.success and found.fun.shape == (10,)
    np.testing.assert_allclose(found.x, 2)


def test_a_sparse_jacobian():
    found = optim.least_squares(lambda x: x - [1, 2], [0, 0], lambda x: csr_array(np.eye(2)))
    np.testing.assert_allclose(found.x, [1, 2])


@pytest.mark.parametrize(
    ("solve", "fun", "x0", "cause"),
    [
        (optim.minimize, lambda x: 1j * x[0], [1], "real numbers"),
        (optim.minimize, lambda x: "1.5", [1], "real numbers"),
        (optim.minimize, lambda x: (x @ x, 2 * x), [1, 2], "jac=True"),
        (optim.least_squares, lambda x: x, [1j], "x0 must hold real numbers"),
        (optim.least_squares, lambda x: [], [1], "no residuals"),
        (optim.least_squares, lambda x: T[x[0] < T], [1], "must return shape"),
    ],
)
def test_what_cannot_be_converted_is_refused(solve, fun, x0, cause):
    with pytest.raises(ValueError, match=cause):
        solve(fun, x0)


def test_a_users_own_exception_is_not_swallowed():
    def residuals(x):
        if x[0] != 1:
            raise ValueError("mine")
        return x

    with pytest.raises(ValueError, match="mine"):
        optim.least_squares(residuals, [1])
