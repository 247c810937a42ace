import json

import pytest

SET_UP = """
from tests.core.mpi.program import *
f, rank = objective(), mpi.world().rank
"""


@pytest.fixture(scope="module", params=[2, 3])
def measured(request, mpiexec):
    """What each rank of one job measured."""
    job = mpiexec(request.param, "-m", "tests.core.mpi.program")
    assert job.returncode == 0, job.stderr
    by_rank = json.loads(job.stdout)
    assert len(by_rank) == request.param
    return by_rank


def test_every_optimizer_and_solver_matches_one_process(measured):
    assert {case: error for case, error in measured[0]["errors"].items() if not error < 1e-8} == {}


def test_the_parallel_search_finds_a_wolfe_step_from_any_first_trial(measured):
    assert all(rank["searches"] == measured[0]["searches"] for rank in measured)
    for search in measured[0]["searches"]:
        assert search["decreases"] and search["flattens"] and search["has the gradient"]
        assert search["trials a round"] == len(measured)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("f = mpi.SharedObjective(f); 1 / (rank - 1); f.value(f.model.params)", "ZeroDivisionError"),
        ("f.model.params += rank; mpi.SharedObjective(f)", "give all the same seed"),
        ("descend(mpi.SharedObjective(f), optim.LBFGS(line_search='parallel'))", "but not both"),
    ],
    ids=["one rank fails", "other weights", "both ways at once"],
)
def test_a_failure_ends_the_whole_job_with_its_message(mpiexec, script, message):
    job = mpiexec(2, "-c", SET_UP + script)
    assert job.returncode != 0 and message in job.stderr


def test_augmented_batches_are_those_of_one_process(mpiexec):
    script = """
weights = []
for f in (objective(), mpi.SharedObjective(objective())):
    noisy = lambda x, rng: x + rng.normal(size=x.shape)
    descend(f, optim.SGD(0.1), steps=4, batch_size=5, augment=noisy)
    weights.append(f.model.params)
assert abs(weights[0] - weights[1]).max() < 1e-12
"""
    job = mpiexec(2, "-c", SET_UP + script)
    assert job.returncode == 0, job.stderr
