"""The peers must solve the same problem, and the further equations must have their stated solutions."""

import numpy as np
import pytest

import minidl as dl
from minidl.bench.suites import equations
from minidl.bench.suites.more_equations import MORE
from minidl.tasks.equations.problems import PROBLEMS
from tests.core.equations.systems import differences


@pytest.mark.parametrize("name", MORE)
def test_the_exact_solution_has_no_residual(name):
    problem = MORE[name]()

    def u(x):
        return problem.exact(x).reshape(len(x), -1)

    def du(x):
        return differences(u, x)

    for x, function in problem.parts:
        assert np.abs(function(x, u(x), du(x), differences(du, x))).max() < 1e-8


@pytest.mark.parametrize("name", PROBLEMS)
def test_pytorch_has_the_same_loss(name, torch):
    from minidl.bench.peers import equations_torch

    problem, model = equations._start(name)
    _, loss = equations_torch.objective(name, problem, model)
    assert loss().item() == pytest.approx(dl.Equations(model, problem.parts).value(model.params), rel=1e-12)
