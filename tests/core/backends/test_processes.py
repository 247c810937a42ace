"""Threads, forks, other processors and folders that cannot be written. Each needs a process of its own."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import minidl as dl

ROOT = Path(__file__).parents[3]
TRAIN = """
import hashlib, numpy as np, minidl as dl
from minidl import optim, system

system.usable_cores = lambda: 64  # so that a small machine runs all the threads asked for

def train(seed):
    rng = np.random.default_rng(seed)
    layers = [dl.Conv2d(2, 8, 3), dl.ReLU(), dl.MaxPool2d(2), dl.Flatten(), dl.Dense(648, 10)]
    model, x, y = dl.Sequential(layers, seed), rng.normal(size=(200, 2, 20, 20)), rng.integers(10, size=200)
    history = dl.fit(model, dl.CrossEntropy(), optim.Adam(), x, y, epochs=30, batch_size=80)
    assert history.loss[-1] < history.loss[0] / 2
    return hashlib.sha256(model.params).hexdigest()
"""


def python(script, cwd=ROOT, **env):
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=cwd, env=os.environ | env, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done


def test_the_number_of_threads_changes_no_bit():
    assert len({python(TRAIN + "print(train(0))", NUMBA_NUM_THREADS=n).stdout for n in "125"}) == 1


def test_threads_keep_to_the_quota_and_only_the_useful_ones_wake():
    script = """
system.usable_cores = lambda: 16
from minidl.backends.numba import pool
assert pool.THREADS == 16

woken, threads = set(), pool.get_pool()
class Alarm:
    empty, put = lambda self: True, lambda self, _: woken.add(self)
threads.alarms = [Alarm() for _ in threads.alarms]  # No worker really wakes, so the caller does all the work.

def workers(n):
    a = np.ones((n, n), np.float32)
    assert (dl.get_backend("numba").matmul(a, a) == n).all()
    return len(woken)

assert 0 == workers(32) < workers(128) < workers(512) == 15, len(woken)
"""
    python(TRAIN + script, NUMBA_NUM_THREADS="64")


def test_threads_that_train_at_once_get_the_serial_results():
    python(
        TRAIN
        + """
from concurrent.futures import ThreadPoolExecutor
assert list(ThreadPoolExecutor(3).map(train, range(6))) == list(map(train, range(6)))
"""
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_a_forked_child_trains_after_its_parent():
    python(
        TRAIN
        + """
import multiprocessing
serial = [train(0), train(1)]
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(train, [0, 1]) == serial
assert train(0) == serial[0]
"""
    )


@pytest.fixture
def package(tmp_path):
    """A copy of minidl with nothing cached, which a process in `tmp_path` imports."""
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(dl.__file__).parent, tmp_path / "minidl", ignore=ignore)


def test_the_cache_stays_out_of_the_package(tmp_path, package):
    """pip would leave it behind, and the folder would then hide a later `pip install -e`."""
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(tmp_path / "home"))
    script = TRAIN + "train(0); import numba; assert not numba.config.CACHE_DIR"
    first, second = (python(script, cwd=tmp_path, NUMBA_CACHE_DIR="", **folders) for _ in range(2))
    assert "compiling kernels" in first.stderr and "compiling kernels" not in second.stderr
    assert not list(package.rglob("*.nbi"))


def test_with_nowhere_to_write_it_runs_uncached_and_says_that_it_compiles(tmp_path, package):
    """A file stands where each cache folder would go, which stops root too."""
    blocker = package / "backends/numba/__pycache__"
    blocker.touch()
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocker / "home"))
    done = python(TRAIN + "train(0); print(dl.__file__)", cwd=tmp_path, **folders)
    assert Path(done.stdout.strip()).is_relative_to(tmp_path.resolve())
    assert "compiling kernels" in done.stderr
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="these are x86 targets")
@pytest.mark.parametrize(("cpu", "features", "block"), [("haswell", "+avx2,+fma", 6), ("generic", "", 2)])
def test_kernels_for_older_processors(cpu, features, block):
    tests = "tests/core/backends/test_kernels.py"
    script = f"""
import sys, pytest
from minidl.backends.numba.products import largest_block
assert largest_block() == ({block}, 1), largest_block()
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "-k", "random or nan", "{tests}"]))
"""
    python(script, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features)
