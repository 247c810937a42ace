import numpy as np
import pytest

from minidl.optim.functions.differences import Accuracy, FiniteDifferences


@pytest.mark.parametrize(
    ("F", "x", "slope", "rtol"),
    [
        (lambda x: np.sin(x * 1e12), 1e-12, 1e12 * np.cos(1), 1e-8),
        (lambda x: np.sin(x * 1e12 + 1), 0, 1e12 * np.cos(1), 1e-7),
        (lambda x: np.sin(x * 1e-12 + 1), 0, 1e-12 * np.cos(1), 1e-7),
        (lambda x: np.sin((x - 2460000) * 32), 2460000.25, 32 * np.cos(8), 1e-7),
        (lambda x: 1e9 + np.sin(x), 1, np.cos(1), 1e-3),
        (lambda x: np.sin(np.float32(x)).astype(float), 1, np.cos(1), 1e-3),
        (lambda x: np.where(x >= 1, np.exp(x), np.nan), 1, np.e, 1e-8),
        (lambda x: np.where(x <= 1, np.exp(x), np.inf), 1, np.e, 1e-8),
    ],
)
def test_the_step_suits_the_size_offset_precision_and_domain(F, x, slope, rtol):
    differences, x = FiniteDifferences(F), np.array([x], float)
    differences.refine(Accuracy.CENTRAL)
    np.testing.assert_allclose(differences(x, F(x)), [[slope]], rtol=rtol)


def test_a_known_step_takes_one_call_and_then_two():
    calls = []
    differences = FiniteDifferences(lambda x: calls.append(x) or np.exp(x))

    def cost(*x):
        calls.clear()
        np.testing.assert_allclose(differences(np.array(x), np.exp(x)), np.diag(np.exp(x)), rtol=1e-6)
        return len(calls)

    assert (cost(1.0, 2.0), cost(1.1, 2.1)) == (6, 2)
    differences.refine(Accuracy.CENTRAL)
    assert (cost(1.1, 2.1), cost(1.2, 2.2)) == (6, 4)
