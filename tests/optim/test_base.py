import numpy as np
import pytest

from minidl import optim
from minidl.optim.functions.problems import Residuals
from tests.optim.problems import START, path, valley, valley_jacobian


def settings(optimizer):
    """What is neither state nor a cache."""
    names = optimizer.state_names()
    return {name: repr(v) for name, v in vars(optimizer).items() if name not in names and name[0] != "_"}


@pytest.mark.parametrize("name", optim.NAMES)
def test_the_state_is_all_that_changes_and_a_new_optimizer_goes_on_from_it(name):
    problem = Residuals(lambda x: valley(x) / 30, lambda x: valley_jacobian(x) / 30)
    first, second = optim.make(name), optim.make(name)
    assert "STATE" in vars(type(first))
    halfway = path(first, problem, START, 4)[-1]
    state, rest = first.state_dict(), path(first, problem, halfway, 4)
    assert settings(first) == settings(second)
    for _ in range(2):  # neither optimizer's steps change the copy
        second.load_state_dict(state)
        np.testing.assert_array_equal(path(second, problem, halfway, 4), rest)


def test_the_state_of_another_method_is_refused():
    with pytest.raises(ValueError, match="Adam's state is"):
        optim.Adam().load_state_dict(optim.LBFGS().state_dict())


def test_a_subclass_that_names_no_state_keeps_its_public_attributes():
    class Averaged(optim.Adam):
        def __init__(self):
            super().__init__()
            self.mean, self._cache = np.zeros(2), "large"

    assert {
        "mean",
        "m",
        "v",
        "t",
    } <= Averaged().state_dict().keys() and "_cache" not in Averaged().state_dict()
