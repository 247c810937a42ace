"""What other machines do differently, imitated on this one."""

import os
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import minidl as dl
from minidl import monitor, system
from minidl.tasks.runs import ranks
from minidl.tasks.runs.checkpoint import Checkpoint
from tests.tasks.helpers import minidl, read

ROOT = Path(__file__).parents[1]


def python(script, cwd=ROOT, **env):
    command = [sys.executable, "-c", script]
    return subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True)


def test_a_clone_without_symbolic_links_imports_every_package(tmp_path):
    others = "optim", "tasks", "bench"
    for name in ("minidl", *others):
        ignore = shutil.ignore_patterns("__pycache__", *others)
        shutil.copytree(ROOT / name, tmp_path / name, ignore=ignore, copy_function=shutil.copy)
    for name in others:
        (tmp_path / "minidl" / name).write_text(f"../{name}")  # what Git writes in place of a link
    done = python("from minidl import bench, optim, tasks; print(optim.__file__)", cwd=tmp_path)
    assert Path(done.stdout.strip()).samefile(tmp_path / "optim/__init__.py"), done.stderr


def test_piped_output_survives_an_encoding_without_our_symbols():
    done = python("import minidl; print('\\u27e8u, Jv\\u27e9')", PYTHONIOENCODING="cp1251")
    assert done.stdout.strip() == r"\u27e8u, Jv\u27e9", done.stderr


@pytest.fixture
def held(monkeypatch):
    """For the next held.times attempts, replacing a file fails as it does on Windows while it is open."""
    held, replace = SimpleNamespace(times=0), os.replace

    def refusing(new, path):
        if held.times == 0:
            return replace(new, path)
        held.times -= 1
        error = PermissionError("Access is denied")
        error.winerror = 5
        raise error

    monkeypatch.setattr(os, "replace", refusing)
    return held


def test_a_checkpoint_that_is_open_elsewhere_ends_no_run(tmp_path, held, monkeypatch, capsys):
    model, checkpoint = dl.Sequential([dl.Dense(1, 1)], backend="numpy"), Checkpoint(tmp_path / "c.npz")

    def saved(value, times, last):
        model.params[:], held.times = value, times
        checkpoint.save(model, last=last)
        return dl.load(checkpoint.path, backend="numpy").params[0]

    assert saved(1, times=0, last=False) == 1
    assert saved(2, times=1, last=False) == 2 and not capsys.readouterr().err  # held for a moment
    monkeypatch.setattr(system, "REPLACE_SECONDS", 0)
    assert saved(3, times=3, last=False) == 2 and "close it" in capsys.readouterr().err
    assert saved(4, times=3, last=True) == 4
    held.times = 1
    checkpoint.keep_model_only()
    assert os.listdir(tmp_path) == ["c.npz"]


@pytest.mark.parametrize(
    ("variables", "several"),
    [
        ({"PMIX_RANK": "0"}, False),
        ({"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "1"}, False),
        ({"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "2"}, True),
        ({"PMIX_RANK": "1"}, True),
    ],
)
def test_without_mpi_one_slurm_task_runs_and_several_get_an_error(monkeypatch, variables, several):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setattr(dl.mpi.communication, "start", dl.mpi.communication.start.__wrapped__)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    outcome = minidl("--help")
    assert ranks.launched() == several == outcome.code == ("needs the mpi extra" in outcome.error)


def test_steps_that_a_gpu_has_queued_are_on_the_training_clock(stand_in, monkeypatch, tmp_path):
    """Here, time passes only in `synchronize`: a second each time."""
    seconds, clock = count(1), SimpleNamespace(now=0)
    monkeypatch.setattr(monitor, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(stand_in.cuda.Device, "synchronize", lambda _: setattr(clock, "now", next(seconds)))
    minidl("train", "digits", "--optimizer", "sgd", "--steps", 5, "--backend", "cupy", "--out", tmp_path)
    (result,) = tmp_path.rglob("result.json")
    times = read(result)["curves"]["train_loss"]["seconds"]
    assert times[-1] == clock.now and len(times) > 2 and (np.diff(times) > 0).all()


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/pod/job", {"pod/cpu.max": "200000 100000", "pod/job/cpu.max": "max 100000"}, 2),
        (
            "4:cpu,cpuacct:/docker/1f",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            3,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, np.inf),
        ("", {}, np.inf),
    ],
)
def test_the_cpu_quota_of_a_container(tmp_path, groups, files, quota):
    for name, text in [("proc/self/cgroup", groups), *((f"sys/fs/cgroup/{n}", t) for n, t in files.items())]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert system.cpu_quota(tmp_path) == quota
