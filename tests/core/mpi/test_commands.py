"""The `minidl` command under mpiexec."""

import json
import os
from collections import Counter

import numpy as np
import pytest
from typer.testing import CliRunner

import minidl as dl
from minidl.tasks.cli.commands import app

EXACT = ("--dtype", "float64", "--backend", "numpy")

# The command, with each rank noting the files that it opens for writing.
WATCHED = """
import os, sys
from minidl.tasks.cli import commands as cli
from minidl.tasks.runs import ranks

log = os.open(sys.argv.pop(1), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
rank = ranks.mpi.world().rank

def note(event, arguments):
    if event == "open" and "w" in str(arguments[1]):
        os.write(log, f"{rank} {arguments[0]}\\n".encode())

sys.addaudithook(note)
cli.main()
"""

PLUGIN = """
import os, signal
from minidl import mpi, optim

class Failing(optim.SGD):
    def step(self, objective, w):
        if self.t == 2 and mpi.world().rank == 1:
            raise ValueError("rank 1 gives up")
        return super().step(objective, w)

class Interrupted(optim.Adam):
    def step(self, objective, w):
        if self.t == 2 and "INTERRUPT" in os.environ:
            signal.raise_signal(signal.SIGINT)
        return super().step(objective, w)
"""


@pytest.fixture
def minidl(mpiexec, tmp_path):
    """minidl(ranks, *arguments) runs into tmp_path/out. It returns the job, and each file's writers."""
    (tmp_path / "mine.py").write_text(PLUGIN)

    def run(ranks, *arguments):
        job = mpiexec(ranks, "-c", WATCHED, tmp_path / "log", *arguments, *EXACT, "--out", tmp_path / "out")
        writes = [line.split(" ", 1) for line in set((tmp_path / "log").read_text().splitlines())]
        return job, [(int(rank), path) for rank, path in writes if path.startswith(str(tmp_path / "out"))]

    return run


def alone(out, *arguments):
    result = CliRunner().invoke(app, [*arguments, *EXACT, "--out", str(out)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return out


def weights(folder):
    return dl.load(folder / "checkpoint.npz", backend="numpy").params


@pytest.mark.parametrize(
    ("ranks", "arguments"),
    [
        (3, "digits --optimizer lm --steps 4 --batch-size 20"),
        (2, "sinc --optimizer lbfgs --steps 4 --batch-size full"),
    ],
)
def test_train_matches_one_process_and_only_the_first_rank_writes(minidl, tmp_path, ranks, arguments):
    job, writes = minidl(ranks, "train", *arguments.split())
    assert job.returncode == 0, job.stderr
    assert job.stdout.count("Result:") == 1
    assert {rank for rank, _ in writes} == {0}
    expected = weights(alone(tmp_path / "alone", "train", *arguments.split()))
    np.testing.assert_allclose(weights(tmp_path / "out"), expected, rtol=0, atol=1e-8)


def test_train_with_the_parallel_search_and_a_budget_in_seconds(minidl, tmp_path):
    arguments = "digits --optimizer lbfgs --set line_search=parallel --seconds 0.2"
    job, _ = minidl(2, "train", *arguments.split())
    assert job.returncode == 0, job.stderr
    losses = json.loads((tmp_path / "out/result.json").read_text())["curves"]["train_loss"]["value"]
    assert losses[-1] < losses[0]


def test_an_interrupted_job_resumes_to_the_same_weights(minidl, tmp_path, monkeypatch):
    arguments = ("train", "digits", "--optimizer", f"{tmp_path}/mine.py:Interrupted", "--steps", "6")
    with monkeypatch.context() as patch:
        patch.setenv("INTERRUPT", "1")
        assert minidl(2, *arguments)[0].returncode != 0
    assert sorted(os.listdir(tmp_path / "out")) == ["checkpoint.npz", "plan.json"]
    assert minidl(3, *arguments, "--resume")[0].returncode == 0
    expected = weights(alone(tmp_path / "alone", *arguments))
    np.testing.assert_allclose(weights(tmp_path / "out"), expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("optimizer", "message"), [("{}/mine.py:Failing", "rank 1 gives up"), ("nadam", "unknown optimizer")]
)
def test_a_failure_ends_the_job_with_its_message(minidl, tmp_path, optimizer, message):
    job, _ = minidl(2, "train", "digits", "--optimizer", optimizer.format(tmp_path))
    assert job.returncode != 0 and message in job.stderr and "Traceback" not in job.stderr


@pytest.mark.parametrize(("ranks", "command"), [(3, "compare --seeds 2"), (2, "tune --trials 3")])
def test_runs_are_shared_and_each_file_has_one_writer(minidl, tmp_path, ranks, command):
    arguments = (*command.split(), "--optimizers", "adam,lbfgs", "--steps", "3")
    job, writes = minidl(ranks, *arguments)
    assert job.returncode == 0, job.stderr
    assert {rank for rank, _ in writes} == set(range(ranks))
    assert set(Counter(path for _, path in writes).values()) == {1}
    assert (tmp_path / "out/report.html").exists()

    def losses(out):
        results = out.rglob("result.json")
        return {path.relative_to(out): json.loads(path.read_text())["train_loss"] for path in results}

    expected = losses(alone(tmp_path / "alone", *arguments))
    assert losses(tmp_path / "out") == pytest.approx(expected, rel=1e-8)
