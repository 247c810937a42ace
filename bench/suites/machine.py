"""Suites that time the kernels on other machines: an older CPU, or a busy one."""

import os
import platform
import subprocess
import sys

from minidl.bench.harness.case import Case
from minidl.bench.harness.process import isolated
from minidl.bench.harness.suite import Options, Skipped
from minidl.bench.harness.timing import gflops, measure, peak_gflops
from minidl.tasks.reports.table import Row, Table

CASES = [Case("cifar10", 1000), Case("mnist", 64), Case("mnist-small", 64)]

# Numba keeps the host's features unless they are named too. OpenBLAS is held to the same instructions.
TARGETS = {
    "native": {},
    "AVX2": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma", "OPENBLAS_CORETYPE": "Haswell"},
    "generic": {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "OPENBLAS_CORETYPE": "Nehalem"},
}


def cpus(options: Options) -> Table:
    if platform.machine().lower() not in ("x86_64", "amd64"):
        raise Skipped("the targets are x86 ones")
    rows: dict[str, Row] = {}
    for target, env in TARGETS.items():
        peak = isolated(peak_gflops, "numpy", "float32", env=env)
        for case, timing in measure("numba", options.select(CASES), options, env).items():
            rate = gflops(case, timing)
            rows[f"{case}: {target}"] = {
                "ms": timing.milliseconds,
                "GFLOP/s": rate,
                "peak GFLOP/s": peak,
                "% of peak": rate and 100 * rate / peak,
                "error": timing.error,
            }
    return Table("Other CPUs", rows, "Each target has its own peak.", plot="% of peak")


def busy(options: Options) -> Table:
    cases = options.select([*CASES, Case("cartpole", 32), Case("mnist-small", 64, "lm")])
    contenders = ["numba", *["PyTorch"] * options.peers]
    idle = {contender: measure(contender, cases, options) for contender in contenders}
    spin = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10**6))"  # ends with this process
    with subprocess.Popen([sys.executable, "-c", spin]) as spinner:
        try:
            crowded = {contender: measure(contender, cases, options) for contender in contenders}
        finally:
            spinner.kill()
    rows: dict[str, Row] = {
        f"{case}: {contender}": {
            "idle ms": idle[contender][case].mean_milliseconds,
            "busy ms": timing.mean_milliseconds,
            "slowdown": timing.mean_milliseconds / idle[contender][case].mean_milliseconds,
            "settings when busy": timing.describe_settings(),
        }
        for contender in contenders
        for case, timing in crowded[contender].items()
    }
    return Table("One core busy", rows, "These times are means, so every stall counts.", plot="slowdown")
