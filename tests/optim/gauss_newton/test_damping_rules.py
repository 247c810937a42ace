import numpy as np
import pytest

from minidl import optim
from minidl.optim.functions.problems import Residuals
from tests.optim.problems import linear_fit


def bent(r_after):
    """r = 4 + x at 0. With λ = 1, the step is −2, and the model predicts a fall from 8 to 2."""
    return Residuals(lambda x: [4.0 if x[0] == 0 else r_after], lambda x: [[1.0]])


@pytest.mark.parametrize(("gain", "factor"), [(0.25, 1.125), (0.5, 1), (0.75, 0.875), (1.25, 1 / 3)])
def test_the_gain_ratio_rule_by_hand(gain, factor):
    lm = optim.LevenbergMarquardt(1.0, rule="gain-ratio")
    step = lm.step(bent(np.sqrt(16 - 12 * gain)), np.zeros(1))
    assert (step.gain_ratio, lm.damping, step.step_size) == pytest.approx((gain, factor, 1))


def test_rejections_in_a_row_multiply_the_damping_by_2_4_8():
    lm = optim.LevenbergMarquardt(1.0, max_tries=3, rule="gain-ratio")
    step = lm.step(bent(5.0), np.zeros(1))
    assert lm.damping == 64
    np.testing.assert_allclose(step.rejected, [[-4 / 2], [-4 / 3], [-4 / 9]])


def test_gauss_newton_tries_the_whole_step_first():
    step = optim.GaussNewton().step(linear_fit([[2.0]], [4.0]), np.zeros(1))
    assert (step.trials, step.step_size) == (1, 1)
