"""Time cases with one contender in one process, and check that the contenders agree."""

from __future__ import annotations

import importlib
import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any, cast

import numpy as np

import minidl as dl
from minidl.bench.harness.case import RULES, Case, Trial
from minidl.bench.harness.networks import gradient_flops, network
from minidl.bench.harness.process import isolated, peak_megabytes
from minidl.bench.harness.suite import Options, Skipped, require
from minidl.interfaces import Array

PEERS = {"PyTorch": "torch", "JAX": "jax"}
# Told to keep freed memory, glibc spares the peers their page faults, as the allocators that they advise do.
PEER_ENVIRONMENT = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**36)}
BLOCK_SECONDS = 0.02  # long enough to hide the clock and a device's launch queue
COMPARED_ENTRIES = 100_000
# In float32, rounding flips a few ReLUs and pool winners, and blurs a small change in a larger weight.
TOLERANCE = {"float32": 2e-2, "float64": 1e-8}


@dataclass(frozen=True)
class Timing:
    milliseconds: float
    mean_milliseconds: float
    warm_up: float
    """Seconds for the first run, compiling included."""
    answer: Array
    settings: dict[str, Any]
    megabytes: float | None
    """The peak of the whole process so far."""

    def describe_settings(self) -> str | None:
        words = (
            value if isinstance(value, str) else f"{name}={value}" for name, value in self.settings.items()
        )
        return " ".join(words) or None


MILLISECONDS = attrgetter("milliseconds")


def chosen(cases: Sequence[Case], options: Options) -> list[Case]:
    return [case for case in cases if options.only in str(case)]


def measure(
    contender: str, cases: Sequence[Case], options: Options, env: Mapping[str, str] | None = None
) -> list[Timing | Skipped]:
    """Time each case with a backend or a peer, in one fresh process."""
    env = PEER_ENVIRONMENT if contender in PEERS else env
    return isolated(_measure, contender, cases, options, env=env) if cases else []


def references(cases: Sequence[Case], options: Options) -> list[Array]:
    """The numpy backend's answer to each case."""
    untimed = measure("numpy", cases, replace(options, seconds=0.0))
    return [cast(Timing, timing).answer for timing in untimed]


def _measure(contender: str, cases: Sequence[Case], options: Options) -> list[Timing | Skipped]:
    timings: list[Timing | Skipped] = []
    for case in cases:
        try:
            timings.append(_fastest(contender, case, options))
        except Skipped as skipped:
            timings.append(skipped)
    return timings


def _fastest(contender: str, case: Case, options: Options) -> Timing:
    """Try the contender's choices one at a time, keep each that helps, and time the result."""
    library = PEERS.get(contender, "minidl")
    require(library)
    module = importlib.import_module(f"minidl.bench.peers.with_{library}")
    choices: dict[str, list[Any]] = module.choices(case, options) if contender in PEERS else {}

    def timing(settings: dict[str, Any], seconds: float) -> Timing:
        trial: Trial = module.prepare(case, **settings) if choices else module.prepare(case, contender)
        with trial.context:
            start = time.perf_counter()
            first = trial.run()
            trial.synchronize()
            warm_up = time.perf_counter() - start
            answer = np.ravel(trial.answer(first))
            answer = answer[:: math.ceil(answer.size / COMPARED_ENTRIES)].astype(np.float64)
            del first
            best, mean = repeat(trial, seconds)
        return Timing(1e3 * best, 1e3 * mean, warm_up, answer, settings, peak_megabytes())

    likeliest = {name: values[0] for name, values in choices.items()}
    best = timing(likeliest, options.seconds)
    for name, values in choices.items():
        for value in values[1:]:
            best = min(best, timing(best.settings | {name: value}, options.seconds / 4), key=MILLISECONDS)
    if best.settings != likeliest:  # It may have won through a noisy moment, and has had only a short turn.
        again = (timing(settings, options.seconds / 2) for settings in (likeliest, best.settings))
        best = min(best, *again, key=MILLISECONDS)
    return best


def repeat(trial: Trial, seconds: float) -> tuple[float, float]:
    """The seconds of a run: in the fastest of several short blocks (noise only adds), and overall."""
    best, runs, total_runs, elapsed = math.inf, 1, 0, 0.0
    while elapsed < seconds:
        start = time.perf_counter()
        for _ in range(runs):
            trial.run()
        trial.synchronize()
        each = (time.perf_counter() - start) / runs
        total_runs, elapsed = total_runs + runs, elapsed + runs * each
        best, runs = min(best, each), math.ceil(BLOCK_SECONDS / each)
    return best / trial.iterations, elapsed / max(total_runs, 1) / trial.iterations


def disagreement(case: Case, contender: str, timing: Timing, reference: Array) -> float:
    """The relative distance between two answers. A contender that computes something else is an error."""
    error = float(np.linalg.norm(timing.answer - reference) / np.linalg.norm(reference))
    if not error <= TOLERANCE[case.dtype]:
        raise ValueError(f"{contender} differs from the numpy backend by {error:.1e} on {case}")
    return error


def peak_gflops(backend: str, dtype: str) -> float:
    """The rate of a large matrix product on that backend's device."""
    device, n = dl.get_backend(backend), 8192 if backend == "cupy" else 2048
    a, b, c = device.xp.ones((3, n, n), dtype)
    product = Trial(lambda: device.xp.matmul(a, b, out=c), device.to_host, device.synchronize)
    return 2e-9 * n**3 / repeat(product, 0.6)[0]


def gflops(case: Case, timing: Timing) -> float | None:
    """The rate of a first-order step, counting the products that any implementation must do."""
    if case.job != "step" or case.optimizer not in RULES:
        return None
    flops = case.batch * gradient_flops(*network(case.network, case.input_shape))
    return 1e-6 * flops / timing.milliseconds
