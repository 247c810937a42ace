"""A run that is stopped anywhere and resumed ends as an unbroken one does, bit for bit."""

import signal
import subprocess
import sys

import numpy as np
import pytest

import minidl as dl
from minidl import optim
from minidl.tasks import data
from minidl.tasks.experiments import presets
from minidl.tasks.experiments.runner import Runner
from minidl.tasks.runs.checkpoint import Checkpoint
from tests.tasks.helpers import blobs, minidl, read

SELF_DESTRUCTING = """
import os
from minidl import optim
from minidl.tasks.runs.checkpoint import Checkpoint

Checkpoint.due = lambda self: self.interrupted or Mine.steps == 3

class Mine(optim.Adam):
    steps = 0

    def step(self, objective, w):
        record = super().step(objective, w)
        Mine.steps = self.t
        if self.t == 6 and "SIGNAL" in os.environ:
            os.kill(os.getpid(), int(os.environ["SIGNAL"]))
        return record
"""


def small_runner(backend):
    def make_model(seed):
        return dl.Sequential([dl.Dense(5, 6), dl.Tanh(), dl.Dense(6, 3)], seed, backend=backend)

    return Runner(datasets={"blobs": data.from_arrays(*blobs())}, make_model=make_model)


def run_broken(runner, settings, path, stops):
    """Save at every step, and lose the run a step after each of the saves in `stops`."""
    step = 0

    def crash(*_):
        nonlocal step
        step += 1
        if step in stops:
            raise KeyboardInterrupt

    while True:
        checkpoint = Checkpoint(path)
        checkpoint.due = lambda: step + 1 in stops
        try:
            return runner.run(settings, checkpoint, crash)
        except KeyboardInterrupt:
            pass


def assert_resumes_exactly(runner, settings, folder, stops):
    whole = run_broken(runner, settings, folder / "whole.npz", ())
    pieces = run_broken(runner, settings, folder / "pieces.npz", stops)
    weights = [dl.load(folder / name, "numpy").params for name in ("whole.npz", "pieces.npz")]
    assert weights[0].tobytes() == weights[1].tobytes()
    assert whole.status == "finished" and pieces.steps == whole.steps
    assert pieces.curves["train_loss"].value == whole.curves["train_loss"].value
    return whole, pieces


@pytest.mark.parametrize("name", optim.NAMES)
def test_every_optimizer_resumes_exactly(tmp_path, name):
    runner = small_runner("numba")
    settings = presets.settings_for(runner, "blobs", name, "defaults", {"steps": 14, "evaluations": 3})
    whole, pieces = assert_resumes_exactly(runner, settings, tmp_path, stops=(2, 6, 11))
    assert pieces.counts == whole.counts
    assert whole.train_loss < whole.curves["train_loss"].value[0]


@pytest.mark.parametrize("name", ["momentum", "cg", "lbfgs", "bfgs", "lm", "stochastic-lm"])
@pytest.mark.parametrize("preset, batch_size", [("defaults", "full"), ("paper", 32)])
def test_so_do_full_batches_and_fixed_steps_on_each_backend(tmp_path, backend, name, preset, batch_size):
    runner = small_runner(backend)
    given = {"steps": 6, "batch_size": batch_size, "evaluations": 1}
    assert_resumes_exactly(runner, presets.settings_for(runner, "blobs", name, preset, given), tmp_path, (4,))


def test_a_game_resumes_exactly(tmp_path):
    pytest.importorskip("gymnasium")
    agent = {"warmup": 100, "evaluation_episodes": 1, "fresh_episodes": 1}
    given = {"steps": 400, "agent": agent, "evaluations": 2}
    settings = presets.settings_for(Runner(), "cartpole", "adam", "defaults", given)
    whole, pieces = assert_resumes_exactly(Runner(), settings, tmp_path, stops=(30,))
    assert (pieces.env_steps, pieces.mean_return) == (400, whole.mean_return)


def test_a_budget_in_seconds_counts_the_time_before_the_break(tmp_path):
    runner = small_runner("numpy")
    settings = presets.settings_for(runner, "blobs", "adam", "defaults", {"seconds": 0.2})
    result = run_broken(runner, settings, tmp_path / "c.npz", stops=(3,))
    times = result.curves["train_loss"].seconds
    assert result.status == "finished" and times == sorted(times) and times[-2] < 0.2 <= times[-1]


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("sent, saved_step", [("SIGKILL", 3), ("SIGINT", 6)])
def test_a_process_that_gets_a_signal_resumes_exactly(tmp_path, monkeypatch, sent, saved_step):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Checkpoint, "due", Checkpoint.due)  # The file below replaces it.
    (tmp_path / "mine.py").write_text(SELF_DESTRUCTING)
    np.savez("blobs.npz", **dict(zip(("x_train", "y_train"), blobs())))
    command = ["train", "blobs.npz", "--optimizer", "mine.py:Mine", "--steps", "12", "--backend", "numpy"]

    with monkeypatch.context() as patch:
        patch.setenv("SIGNAL", str(int(getattr(signal, sent))))
        assert subprocess.run(
            [sys.executable, "-m", "minidl.tasks", *command], capture_output=True
        ).returncode
    (broken,) = (tmp_path / "runs").iterdir()
    history = dl.History()
    Checkpoint(broken / "checkpoint.npz").restore(dl.get_backend("numpy"), history=history)
    assert history.step == saved_step and not (broken / "result.json").exists()

    assert minidl(*command, "--resume").code == minidl(*command, "--out", "whole").code == 0
    resumed, whole = (dl.load(folder / "checkpoint.npz").params for folder in (broken, tmp_path / "whole"))
    assert resumed.tobytes() == whole.tobytes() and read(broken / "result.json")["steps"] == 12
