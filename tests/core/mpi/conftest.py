from pathlib import Path

import pytest

from minidl.bench.suites import mpi


@pytest.fixture(scope="session")
def mpiexec():
    """mpiexec(ranks, *arguments) runs Python as a real job. The launcher ends one that hangs."""
    pytest.importorskip("mpi4py", reason="the mpi extra is not installed")
    env = {"PYTHONPATH": str(Path(__file__).parents[3]), "MPIEXEC_TIMEOUT": "600"}

    def run(ranks, *arguments):
        job = mpi.mpiexec(ranks, *map(str, arguments), env=env)
        assert "TIMED OUT" not in job.stdout + job.stderr
        return job

    return run
