import numpy as np
import pytest

from minidl import optim
from minidl.optim.functions.fast_lbfgs import BLOCK, FastLBFGS
from minidl.optim.functions.problems import Function
from tests.optim.problems import path


@pytest.mark.parametrize("n", [30, 2 * BLOCK + 5])
def test_it_follows_the_textbooks_path(n):
    a = np.geomspace(1, 100, n)
    fast, plain = (
        path(kind(memory=4), Function(lambda x: a @ np.cosh(x), lambda x: a * np.sinh(x)), np.ones(n), 8)
        for kind in (FastLBFGS, optim.LBFGS)
    )
    np.testing.assert_allclose(fast, plain, atol=1e-10)
