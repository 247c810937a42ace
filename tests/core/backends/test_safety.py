"""The numba backend under a damaged cache, Ctrl-C at any moment, and batches of many sizes."""

import copy
import gc
import os
import pickle
import signal
import sys
import tracemalloc

import numba
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import minidl as dl
from minidl import optim
from minidl.backends.numba import compiler, pool, program, recycling

FAST = dl.get_backend("numba")


def triple(n):
    return 3 * n


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 8] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*.nbi", lambda path: path.write_bytes(b"")),
        ("*.nbc", lambda path: os.truncate(path, 100)),
        ("*.nbc", flip_a_bit),
        ("*.nbi", flip_a_bit),
        ("*.nbc", lambda path: path.unlink()),
        ("sha256", lambda path: path.write_bytes(b"\xff")),
    ],
)
def test_a_damaged_cache_is_compiled_again_once(pattern, damage, tmp_path, monkeypatch):
    def loaded_from_the_cache():
        function = compiler.cached(lambda cache: numba.njit("int64(int64)", cache=cache), triple)
        assert function(5) == 15
        return bool(function.stats.cache_hits)

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert not loaded_from_the_cache()
    damage(*tmp_path.rglob(pattern))
    assert not loaded_from_the_cache()
    assert loaded_from_the_cache()


def test_ctrl_c_waits_for_the_compiler_and_is_not_lost():
    reached, handler = False, signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt), compiler.setting_up():
        signal.raise_signal(signal.SIGINT)
        reached = True
    assert reached and signal.getsignal(signal.SIGINT) is handler


def test_ctrl_c_at_any_line_of_the_backend_stops_the_fit_and_leaves_nothing_held(monkeypatch):
    monkeypatch.setattr(recycling, "SMALLEST", 0)
    x, y = np.random.default_rng(0).normal(size=(2, 32, 200))
    model, lines = dl.Sequential([dl.Dense(200, 200), dl.Tanh()]), set()

    def fit(interrupt_at=None):
        def trace(frame, event, _):
            if "backends" in frame.f_code.co_filename:
                lines.add(line := (frame.f_code.co_filename, frame.f_lineno))
                if event == "line" and line == interrupt_at:
                    raised.append(line)
                    raise KeyboardInterrupt
                return trace

        raised, before = [], sys.gettrace()
        try:
            sys.settrace(trace)
            dl.fit(model, dl.MSE(), optim.SGD(), x, y, steps=2, batch_size=None)
            assert not raised
        except KeyboardInterrupt:
            pass
        finally:
            sys.settrace(before)

    fit()
    lines.clear()
    fit()
    with threadpool_limits(2, "blas"):
        limits = threadpool_info()
        for line in sorted(lines):
            fit(line)
            assert pool.get_pool().state[pool.BUSY // 8] == 0
        assert threadpool_info() == limits
        with FAST.training():
            assert {entry["num_threads"] for entry in threadpool_info() if entry["user_api"] == "blas"} == {1}


def test_memory_is_bounded_over_many_batch_sizes_and_release_frees_it(monkeypatch):
    monkeypatch.setattr(recycling, "MOST_KEPT", 2**23)
    layers = [dl.Conv2d(1, 8, 3), dl.ReLU(), dl.MaxPool2d(2), dl.Flatten(), dl.Dense(8 * 23**2, 2)]
    model, x = dl.Sequential(layers), np.ones((160, 1, 48, 48), np.float32)

    def held_after(sizes):
        for size in sizes:
            model(x[:size])
            model.vjp(x[:size], np.ones((size, 2)))
        return tracemalloc.get_traced_memory()[0]

    held_after([1, 160])  # compiling holds memory too
    FAST.release()
    tracemalloc.start()
    try:
        largest = held_after([160])
        assert held_after([1, *range(16, 161, 16)]) < 2 * largest + 2**23
        FAST.release()
        gc.collect()
        assert held_after([]) < largest / 20
    finally:
        tracemalloc.stop()
    assert not program.IDLE_SCRATCH


class Counting(dl.Backend):
    grams = 0


def test_a_copy_of_a_model_keeps_the_class_of_its_backend(backend):
    for chosen in (dl.get_backend(backend), Counting()):
        model = dl.Sequential([dl.Dense(2, 3)], backend=chosen)
        for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
            assert type(other.backend) is type(chosen) and other(np.ones((1, 2))).shape == (1, 3)
