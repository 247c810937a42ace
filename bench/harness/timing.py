"""Time cases with one contender in a process of its own, and check its results against the numpy backend.

A contender is one of minidl's backends, or a peer: another library that can do the same work.
"""

import functools
import importlib
import math
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

import minidl as dl
from minidl.bench.harness.case import RULES, Case, Workload
from minidl.bench.harness.networks import gradient_flops, network
from minidl.bench.harness.process import isolated, peak_megabytes
from minidl.bench.harness.suite import Choices, Options, Skipped, require
from minidl.interfaces import Array

PEERS = {"PyTorch": "torch", "JAX": "jax"}
# These make glibc keep freed memory, like the allocators that the peers recommend. That saves page faults.
PEER_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**36)}
BLOCK_SECONDS = 0.02  # long enough that reading the clock and waiting for a GPU do not matter
COMPARED_ENTRIES = 100_000
# In float32, rounding switches a few ReLUs and pooling maxima, and hides small changes of large weights.
TOLERANCE = {"float32": 2e-2, "float64": 1e-8}


@dataclass
class Timing:
    milliseconds: float
    mean_milliseconds: float
    warm_up: float
    """Seconds for the first run, compiling included."""
    answer: Array
    settings: dict[str, Any]
    megabytes: float | None
    """The peak memory of the whole process so far."""
    error: float = math.nan
    """The relative distance of the answer from the numpy backend's."""

    def describe_settings(self) -> str | None:
        return " ".join(v if isinstance(v, str) else f"{k}={v}" for k, v in self.settings.items()) or None


def measure(
    contender: str, cases: Sequence[Case], options: Options, env: Mapping[str, str] | None = None
) -> dict[Case, Timing]:
    """Time each case that the contender can run. It is an error if it computes something else."""
    expected = {case: reference(case) for case in cases}
    env = PEER_ENVIRONMENT if contender in PEERS else env
    timings, skips = isolated(_measure, contender, cases, options, env=env) if cases else ({}, set())
    for reason in skips:
        print(f"Skipped {contender}: {reason}", file=sys.stderr)
    for case, timing in timings.items():
        timing.error = float(np.linalg.norm(timing.answer - expected[case]) / np.linalg.norm(expected[case]))
        if not timing.error <= TOLERANCE[case.dtype]:
            raise ValueError(f"{contender} differs from the numpy backend by {timing.error:.1e} on {case}")
    return timings


@functools.cache
def reference(case: Case) -> Array:
    """The numpy backend's answer."""
    return _fastest("numpy", case, Options(seconds=0.0)).answer


def _measure(contender: str, cases: Sequence[Case], options: Options) -> tuple[dict[Case, Timing], set[str]]:
    timings, skips = {}, set()
    for case in cases:
        try:
            timings[case] = _fastest(contender, case, options)
        except Skipped as reason:
            skips.add(str(reason))
    return timings, skips


def _fastest(contender: str, case: Case, options: Options) -> Timing:
    """The contender's best time. A peer's choices are tried group by group, and each gain is kept."""
    library = PEERS.get(contender, "minidl")
    require(library)
    module = importlib.import_module(f"minidl.bench.peers.with_{library}")
    choices: Choices = module.choices(case, options) if contender in PEERS else []

    def timing(settings: dict[str, Any], seconds: float) -> Timing:
        workload: Workload = module.prepare(case, **settings) if choices else module.prepare(case, contender)
        with workload.context:
            start = time.perf_counter()
            first = workload.run()
            workload.synchronize()
            warm_up = time.perf_counter() - start
            answer = np.ravel(workload.answer(first))
            answer = answer[:: math.ceil(answer.size / COMPARED_ENTRIES)].astype(np.float64)
            del first
            best, mean = repeat(workload, seconds)
        return Timing(1e3 * best, 1e3 * mean, warm_up, answer, settings, peak_megabytes())

    by_time = attrgetter("milliseconds")
    first_guess = {name: value for group in choices for name, value in group[0].items()}
    best = timing(first_guess, options.seconds)
    for group in choices:
        for other in group[1:]:
            best = min(best, timing(best.settings | other, options.seconds / 4), key=by_time)
    if best.settings != first_guess:  # The winner was timed only briefly, and may have won by noise.
        again = (timing(settings, options.seconds / 2) for settings in (first_guess, best.settings))
        best = min(best, *again, key=by_time)
    return best


def repeat(workload: Workload, seconds: float) -> tuple[float, float]:
    """The seconds per run: in the fastest of several short blocks (noise only adds time), and on average.

    Slow work gets up to three times as long, if it needs that to be run three times.
    """
    best, runs, total_runs, elapsed = math.inf, 1, 0, 0.0
    while elapsed < (seconds if total_runs >= 3 else 3 * seconds):
        start = time.perf_counter()
        for _ in range(runs):
            workload.run()
        workload.synchronize()
        each = (time.perf_counter() - start) / runs
        total_runs, elapsed = total_runs + runs, elapsed + runs * each
        best, runs = min(best, each), math.ceil(BLOCK_SECONDS / each)
    return best / workload.iterations, elapsed / max(total_runs, 1) / workload.iterations


def speedup(ours: Timing | None, theirs: Timing | None) -> float | None:
    return theirs.milliseconds / ours.milliseconds if ours and theirs else None


def peak_gflops(backend: str, dtype: str) -> float:
    """The rate of a large matrix product on that backend's device."""
    device, n = dl.get_backend(backend), 8192 if backend == "cupy" else 2048
    a, b, c = device.xp.ones((3, n, n), dtype)
    product = Workload(lambda: device.xp.matmul(a, b, out=c), device.to_host, device.synchronize)
    return 2e-9 * n**3 / repeat(product, 0.6)[0]


def gflops(case: Case, timing: Timing | None) -> float | None:
    """The rate of a first-order step, counting only the products that define the layers."""
    if timing is None or case.job != "step" or case.optimizer not in RULES:
        return None
    return 1e-6 * case.batch * gradient_flops(*network(case.network, case.input_shape)) / timing.milliseconds
